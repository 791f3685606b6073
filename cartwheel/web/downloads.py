"""A finished job's output, for as long as it is still what the job wrote."""

import csv
import io
import itertools
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, NamedTuple
from zlib import crc32

from cartwheel.common.commit.manifest import MANIFEST
from cartwheel.common.storage import object_store
from cartwheel.engine.compression import decompressing
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.inputs import is_url
from cartwheel.model.limits import LIMITS, KiB, MiB
from cartwheel.model.reporting.queries import JobView

PREVIEW_ROWS = 20
_PREVIEW_BYTES = 256 * KiB
_PREVIEW_COLUMNS, _PREVIEW_CHARS = 30, 200
# Parts that begin this early are checked before any is shown. At later ones, a download breaks off.
_CHECKED_FIRST_BYTES = 32 * MiB
_LARGEST_CHECKED_PART = 512 * MiB


class _Stretch(NamedTuple):
    """What was one part."""

    place: str
    start: int
    size: int
    checksum: int


@dataclass(frozen=True)
class Preview:
    columns: list[str]
    rows: list[list[str]]


class Result:
    """Raises Refused if it is not here, or has changed."""

    def __init__(self, view: JobView, output: str) -> None:
        self._request, destination = view.history.request, view.history.request.destination
        named = {each.name: each for each in view.report.outputs}
        if destination is None or output not in named:
            raise InvalidRequest(
                "this job kept no such output. Rows that went to its client are not stored"
            )
        self._columns, self._is_folder = list(named[output].columns), destination.is_folder
        self._gone = InvalidRequest(
            f"{view.report.output} has been changed or removed, or cannot be seen from this machine"
        )
        try:
            self._stretches = (
                self._listed(os.path.join(destination.path, output).rstrip("/"))
                if destination.is_folder
                else _joined(destination.path, view.history.parts)
            )
            ends = {stretch.place: stretch.start + stretch.size for stretch in self._stretches}
            if list(ends.values()) != object_store.each(_size_of, ends):
                raise self._gone
            self.size = sum(ends.values())
            self._checked = list(self._first_stretches())
            for stretch in self._checked:
                sum(1 for _ in self._read(stretch))
        except (OSError, ValueError, KeyError, TypeError):
            raise self._gone from None

    @property
    def suffix(self) -> str:
        return "zip" if self._needs_archive else self._request.suffix

    def chunks(self) -> Iterator[bytes]:
        """As one file."""
        if self._needs_archive:
            yield from self._archive()
            return
        has_headers = self._is_folder and self._request.format == "csv"
        header = self._csv_header() if has_headers else 0
        for number, stretch in enumerate(self._stretches):
            skip = header if number else 0
            for data in self._read(stretch):
                yield data[skip:]
                skip = max(skip - len(data), 0)

    def preview(self) -> Preview | None:
        rows: list[list[Any]] = []
        columns = self._columns
        for place in itertools.islice(dict.fromkeys(s.place for s in self._checked if s.size), 100):
            try:
                names, more = self._first_rows(place)
            except Exception:  # no pyarrow, or a value that Python cannot hold: it downloads still
                return None
            columns, rows = names or columns, rows + more
            if len(rows) >= PREVIEW_ROWS:
                break
        cut = [[_shortened(cell) for cell in row[:_PREVIEW_COLUMNS]] for row in rows[:PREVIEW_ROWS]]
        return Preview(columns[:_PREVIEW_COLUMNS], cut)

    @property
    def _needs_archive(self) -> bool:
        format, is_packed = self._request.format, self._request.compression is not None
        is_joinable = format != "parquet" and not (format == "csv" and is_packed)
        return self._is_folder and len(self._stretches) > 1 and not is_joinable

    def _first_stretches(self) -> Iterator[_Stretch]:
        before = 0
        for stretch in self._stretches:
            if before > _CHECKED_FIRST_BYTES or stretch.size > _LARGEST_CHECKED_PART:
                return
            before += stretch.size
            yield stretch

    def _listed(self, folder: str) -> list[_Stretch]:
        with _opened(f"{folder}/{MANIFEST}") as file:
            manifest = json.loads(file.read(LIMITS.message_bytes))
        if manifest["job_id"] != self._request.id or any(
            "/" in p["name"] for p in manifest["parts"]
        ):
            raise self._gone
        return [
            _Stretch(f"{folder}/{p['name']}", 0, p["bytes"], p["crc32"]) for p in manifest["parts"]
        ]

    def _read(self, stretch: _Stretch) -> Iterator[bytes]:
        checksum = 0
        with _opened(stretch.place) as file:
            file.seek(stretch.start)
            for at in range(0, stretch.size, MiB):
                checksum = crc32(data := file.read(min(MiB, stretch.size - at)), checksum)
                if at + MiB >= stretch.size and checksum != stretch.checksum:
                    raise self._gone
                yield data

    def _csv_header(self) -> int:
        """Its size, which is the same in every part."""
        header = b""
        with _opened(self._stretches[0].place) as file:
            while not header or header.count(b'"') % 2:
                header += file.readline() or b'"'
        return len(header)

    def _archive(self) -> Iterator[bytes]:
        pipe = _Pipe()
        with zipfile.ZipFile(pipe, "w") as archive:
            for stretch in self._stretches:
                with archive.open(os.path.basename(stretch.place), "w", force_zip64=True) as member:
                    for data in self._read(stretch):
                        member.write(data)
                        yield pipe.take()
        yield pipe.take()

    def _first_rows(self, place: str) -> tuple[list[str], list[list[Any]]]:
        format, compression = self._request.format, self._request.compression
        with _opened(place) as file:
            if format == "parquet":
                import pyarrow.parquet

                batches = (table := pyarrow.parquet.ParquetFile(file)).iter_batches(PREVIEW_ROWS)
                records = [
                    row for batch in itertools.islice(batches, 1) for row in batch.to_pylist()
                ]
                return table.schema_arrow.names, [list(row.values()) for row in records]
            data = (decompressing(file, compression) if compression else file).read(_PREVIEW_BYTES)
        text = data.decode(errors="replace")
        if format == "csv":
            rows: list[list[Any]] = []
            with suppress(csv.Error):  # a cell that is too long to show
                rows.extend(
                    itertools.islice(csv.reader(io.StringIO(text, newline="")), PREVIEW_ROWS + 1)
                )
            return rows[0] if rows else [], rows[1:]
        lines = text.removesuffix("\n").split("\n", PREVIEW_ROWS)[:PREVIEW_ROWS] if text else []
        return [], [line.split("\t") if format == "tsv" else [line] for line in lines]


class _Pipe(io.RawIOBase):
    def __init__(self) -> None:
        self._written: list[bytes] = []

    def write(self, data: Any) -> int:
        self._written.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        taken, self._written = b"".join(self._written), []
        return taken


def _joined(place: str, parts: tuple[tuple[int, int], ...]) -> list[_Stretch]:
    starts = itertools.accumulate((size for size, _ in parts), initial=0)
    return [_Stretch(place, start, *part) for start, part in zip(starts, parts, strict=False)]


def _size_of(place: str) -> int | None:
    if is_url(place):
        return entry.size if (entry := object_store.stat(place)) else None
    return os.path.getsize(place)


def _opened(place: str) -> IO[bytes]:
    if is_url(place):
        return object_store.open_for_reading(place)
    if os.path.realpath(place) != place or not os.path.isfile(place):  # a job leaves no links
        raise FileNotFoundError(place)
    return open(place, "rb")


def _shortened(cell: object) -> str:
    text = "" if cell is None else str(cell)
    return text if len(text) <= _PREVIEW_CHARS else f"{text[:_PREVIEW_CHARS]}…"
