"""What a file is, by its suffix or by the manifest of the job that wrote it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from cartwheel.engine.errors import InputError
from cartwheel.engine.readers.input_stream import Member
from cartwheel.model.job.formats import OUTPUT_FORMATS
from cartwheel.model.job.inputs import COMPRESSIONS, SHORT_TARS, InputFile, path_in, suffix_of

UNPACK = "Unpack the archive, and name the files to read"

_OWN_READER = "Read it by a function of your own, or by WholeFiles(binary=True)"
_RECOMPRESS = "Unpack it, or have it written as .gz, .bz2, .xz or .zst"
_UNPACK = "Unpack it and name its files, or read it by a function of your own"
_MEMBERS = (
    "Read its members by Lines(), Csv(), Tsv() or JsonLines(), or itself by WholeFiles(binary=True)"
)
_SAVE_AS_CSV = "Save it as CSV"
_CONVERT = "Have it written as Parquet, or read it by a function of your own"
_NOT_TEXT = {
    suffix: (kind, remedy)
    for suffixes, kind, remedy in [
        ("snappy sz", "compressed with Snappy", _RECOMPRESS),
        ("lz4", "compressed with LZ4", _RECOMPRESS),
        ("lzo lzo_deflate", "compressed with LZO", _RECOMPRESS),
        ("deflate zlib zz", "compressed with deflate", _RECOMPRESS),
        ("lzma lz", "compressed with LZMA", _RECOMPRESS),
        ("br", "compressed with Brotli", _RECOMPRESS),
        ("z", "compressed with Unix compress", _RECOMPRESS),
        ("tar tgz tbz tbz2 txz tzst", "a tar archive", _MEMBERS),
        ("zip", "a zip archive", _MEMBERS),
        ("7z", "a 7-Zip archive", _UNPACK),
        ("rar", "a RAR archive", _UNPACK),
        ("xlsx xlsm xlsb xls", "an Excel workbook", _SAVE_AS_CSV),
        ("ods", "an OpenDocument spreadsheet", _SAVE_AS_CSV),
        ("parquet parq", "a Parquet file", "Read it by Parquet()"),
        ("orc", "an ORC file", _CONVERT),
        ("avro", "an Avro file", _CONVERT),
        ("arrow arrows feather", "an Arrow file", _CONVERT),
        ("sqlite sqlite3 duckdb", "a database", "Export its table as Parquet or CSV"),
        ("h5 hdf5", "an HDF5 file", _OWN_READER),
        ("npy npz", "a NumPy file", _OWN_READER),
        ("pkl pickle", "a pickle", _OWN_READER),
        ("pdf", "a PDF document", _OWN_READER),
        ("docx pptx odt", "an office document", _OWN_READER),
        ("png jpg jpeg gif webp tif tiff", "an image", _OWN_READER),
    ]
    for suffix in suffixes.split()
}


def content_suffix(file: InputFile) -> str:
    """Return the suffix that the file would have once decompressed."""
    suffix = suffix_of(file.source)
    return (
        suffix_of(os.path.splitext(path_in(file.source))[0]) if suffix in COMPRESSIONS else suffix
    )


def archive_kind(file: InputFile) -> Literal["zip", "tar"] | None:
    suffix = suffix_of(file.source)
    if suffix in SHORT_TARS or content_suffix(file) == "tar":
        return "tar"
    return "zip" if suffix == "zip" else None


@contextmanager
def blaming(member: Member) -> Iterator[None]:
    """Add to an error about a member that it may be no data at all, as a README is not."""
    try:
        yield
    except InputError as error:
        if UNPACK not in str(error):
            error.args = (f"{error}\nIs {member.name} not one of the inputs? {UNPACK}",)
        raise


def check_is_not_json(file: InputFile, reader: str) -> None:
    if (suffix := content_suffix(file)) in ("json", "jsonl", "ndjson"):
        raise InputError(
            f"{file.source} is JSON, by its suffix .{suffix}, which {reader} would misread. "
            "Read it by JsonLines(), or by WholeFiles() if it is one value"
        )


def check_is_text(file: InputFile) -> None:
    if known := _NOT_TEXT.get(suffix := content_suffix(file)):
        kind, remedy = known
        if isinstance(file, Member):
            remedy = UNPACK
        elif remedy is _MEMBERS and not archive_kind(file):  # it is compressed once more
            remedy = _UNPACK
        raise InputError(
            f"is {kind}, by its suffix .{suffix}, and not text. {remedy}",
            file.source,
            "workbook" if remedy is _SAVE_AS_CSV else "unreadable",
        )


def remedy_if_not_parquet(file: InputFile) -> str:
    suffix = content_suffix(file)
    if suffix in ("csv", "tsv", "json", "jsonl", "ndjson", "txt"):
        return (
            f"By its suffix .{suffix} it is text: read it by Csv(), Tsv(), JsonLines() or Lines()"
        )
    if suffix in _NOT_TEXT and suffix not in ("parquet", "parq"):
        kind, remedy = _NOT_TEXT[suffix]
        return f"By its suffix .{suffix} it is {kind}. {UNPACK if remedy is _MEMBERS else remedy}"
    return "Check that it is a whole copy"


def check_written_as(file: InputFile, reader: str, *formats: str) -> None:
    """Refuse a part of a job's output that is in none of these formats."""
    written = OUTPUT_FORMATS.get(file.written_as)
    if written and written.name not in formats:
        raise InputError(
            f"{file.source} is a job's output in {written.description}, which {reader} would "
            f"misread. Read it by {written.read_by}"
        )
