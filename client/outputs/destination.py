"""What `-o` and `--format` mean."""

import os
import sys
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.inputs import COMPRESSIONS, Compression, is_url, is_web
from cartwheel.model.job.outputs import STAGING_PREFIX, Destination, Format

STDOUT = "-"

_FORMATS: dict[str, Format] = {
    "tsv": "tsv",
    "txt": "txt",
    "csv": "csv",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "parquet": "parquet",
}


class Written(NamedTuple):
    destination: Destination | None
    format: Format
    compression: Compression | None


def without_file_scheme(given: str) -> str:
    if not given.lower().startswith("file://"):
        return given
    plain = given[len("file://") :].removeprefix("localhost")
    return plain if os.path.lexists(plain) else unquote(plain)


def written_for(job: str, output: str | None, named: str | None, overwrite: bool) -> Written:
    format, compression = _suffixes(f".{named}")
    if named is not None and (not format or named.count(".") > bool(compression)):
        raise InvalidRequest(
            f"there is no output format {named!r}. Choose tsv, csv, jsonl, parquet or txt; "
            "all but parquet may add .gz, .bz2, .xz or .zst"
        )
    if output is None:
        if format:
            raise InvalidRequest(
                "a format needs an output. Without one, results() gives Python objects"
            )
        return Written(None, "pairs", None)
    destination = None
    if output == STDOUT:
        _check_stdout(is_binary=bool(compression) or format == "parquet")
    else:
        own_format, own_compression = _suffixes(os.path.basename(output.rstrip("/")))
        is_folder = output.endswith("/") or not (own_format or own_compression)
        if not is_folder and compression not in (None, own_compression):
            raise InvalidRequest(
                f"the format is {named}, so the output's name must end in .{compression}"
            )
        format, compression = format or own_format, compression or own_compression
        path, staging = _places(without_file_scheme(output), STAGING_PREFIX + job)
        destination = Destination(path, is_folder, overwrite, staging)
    if format == "parquet" and compression:
        raise InvalidRequest(f"Parquet is compressed already. Leave out the .{compression}")
    return Written(destination, format or "tsv", compression)


def _suffixes(name: str) -> tuple[Format | None, Compression | None]:
    stem, dot, suffix = name.lower().rpartition(".")
    if compression := dot and COMPRESSIONS.get(suffix):
        stem, dot, suffix = stem.rpartition(".")
    return _FORMATS.get(suffix) if dot else None, compression or None


def _check_stdout(*, is_binary: bool) -> None:
    if sys.stdout is None:
        raise InvalidRequest("stdout is closed. Name an output with -o")
    if is_binary and (sys.stdout.isatty() or not hasattr(sys.stdout, "buffer")):
        raise InvalidRequest("that format is not text. Name an output with -o, or redirect stdout")


def _places(output: str, staging_name: str) -> tuple[str, str]:
    if not output or is_web(output):
        raise InvalidRequest(
            "the output must be a file or a folder: on a disk, or at a URL such as s3://"
        )
    if is_url(output):
        if "/" not in (url := output.rstrip("/")).partition("://")[2]:  # a whole bucket
            return url, f"{url}/{staging_name}"
        return url, f"{url.rpartition('/')[0]}/{staging_name}"
    path = Path(os.path.realpath(os.path.expanduser(output)))
    nearest = next((parent for parent in path.parents if os.path.exists(parent)), path)
    return str(path), str(nearest / staging_name)
