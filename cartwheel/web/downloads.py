"""A finished job's output, for as long as it is still what the job wrote."""

import csv
import io
import itertools
import os
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, NamedTuple
from zlib import crc32

from cartwheel.common.commit.manifest import MANIFEST, parse_manifest
from cartwheel.common.storage import object_store
from cartwheel.engine.compression import decompressing
from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel.text_cells import cell_text
from cartwheel.engine.readers.partitions import partition_in
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.file_names import problem_with_name
from cartwheel.model.job.formats import FILES, output_format
from cartwheel.model.job.inputs import is_url
from cartwheel.model.limits import LIMITS, KiB, MiB
from cartwheel.model.reporting.queries import JobView

PREVIEW_ROWS = 20
_PREVIEW_BYTES = 256 * KiB
_PREVIEW_COLUMNS = 30
_PREVIEW_CHARS = 200
# Parts that begin this early are checked before any is shown. At later ones, a download breaks off.
_CHECKED_FIRST_BYTES = 32 * MiB
_LARGEST_CHECKED_PART = 512 * MiB

# The names of a file's columns, if it has any, and its first rows
_Head = tuple[list[str], list[list[Any]]]


class _StoredPart(NamedTuple):
    """Where one part lies: it is a file of the folder, or a range of the joined file."""

    place: str
    start: int
    size: int
    checksum: int


@dataclass(frozen=True)
class Preview:
    columns: list[str]
    rows: list[list[str]]


class Result:
    """One of a job's outputs. Raises InvalidRequest if it is not here, or has changed."""

    def __init__(self, view: JobView, output: str) -> None:
        self._request = view.history.request
        self._format = output_format(self._request.format)
        destination = self._request.destination
        named = {each.name: each for each in view.report.outputs}
        if destination is None or output not in named:
            raise InvalidRequest(
                "this job kept no such output. Rows that went to its client are not stored"
            )
        self._columns = list(named[output].columns)
        self._is_folder = destination.is_folder
        self._partitions = named[output].partitions
        self._gone = InvalidRequest(
            f"{view.report.output} has been changed or removed, or cannot be seen from this machine"
        )
        self._folder = os.path.join(destination.path, output).rstrip("/")
        try:
            self._parts = (
                self._listed(self._folder)
                if destination.is_folder
                else _joined(destination.path, view.history.parts)
            )
            # A page cannot wait for each of a million files to be looked at.
            first = self._parts[:PREVIEW_ROWS] if self._has_own_names else self._parts
            ends = {part.place: part.start + part.size for part in first}
            if list(ends.values()) != object_store.each(_size_of, ends):
                raise self._gone
            self.size = sum(part.size for part in self._parts)
            self._checked = list(_early_among(first))
            for part in self._checked:
                sum(1 for _ in self._read(part))
        except (OSError, ValueError):
            raise self._gone from None

    @property
    def suffix(self) -> str:
        return "zip" if self._needs_archive else self._request.suffix

    def chunks(self) -> Iterator[bytes]:
        """Yield the output as one file."""
        if self._needs_archive:
            yield from self._archive()
            return
        header = self._header_size() if self._is_folder and self._format.has_header else 0
        for number, part in enumerate(self._parts):
            skip = header if number else 0
            for data in self._read(part):
                yield data[skip:]
                skip = max(skip - len(data), 0)

    def preview(self) -> Preview | None:
        if self._format is FILES:
            first = self._parts[:PREVIEW_ROWS]
            listed = [[_shortened(self._name_of(file)), f"{file.size:,}"] for file in first]
            return Preview(["File", "Bytes"], listed)
        if not (self._format.is_text or self._format.name in _HEAD_READERS):
            return None
        read_head = _HEAD_READERS.get(self._format.name, _text_head)
        rows: list[list[Any]] = []
        columns = self._columns
        folders: dict[str, str | None] = {}
        compression = self._request.compression
        for place in itertools.islice(dict.fromkeys(s.place for s in self._checked if s.size), 100):
            try:
                with _opened(place) as file:
                    names, more = read_head(
                        decompressing(file, compression) if compression else file
                    )
            except Exception:  # no library for it, or a value that Python cannot hold
                return None
            columns = names or columns
            folders = partition_in(place[len(self._folder) :].split("/")[:-1])
            rows += [[*folders.values(), *row] for row in more]
            if len(rows) >= PREVIEW_ROWS:
                break
        cut = [[_shortened(cell) for cell in row[:_PREVIEW_COLUMNS]] for row in rows[:PREVIEW_ROWS]]
        if folders:
            columns = [*folders, *(["row"] if self._format.name == "jsonl" else columns)]
        return Preview(columns[:_PREVIEW_COLUMNS], cut)

    @property
    def _has_own_names(self) -> bool:
        """Whether the paths of its files are part of the result."""
        return self._format is FILES or self._partitions is not None

    @property
    def _needs_archive(self) -> bool:
        if self._has_own_names:
            return True
        # A header cannot be cut off a compressed part.
        has_fixed_header = self._format.has_header and self._request.compression is not None
        is_joinable = self._format.parts_join and not has_fixed_header
        return self._is_folder and len(self._parts) > 1 and not is_joinable

    def _name_of(self, part: _StoredPart) -> str:
        return part.place[len(self._folder) + 1 :]

    def _listed(self, folder: str) -> list[_StoredPart]:
        with _opened(f"{folder}/{MANIFEST}") as file:
            manifest = parse_manifest(file.read(LIMITS.message_bytes))
        if not manifest or not manifest.has_all_of(self._request.id, self._partitions):
            raise self._gone
        parts = manifest.parts_of(self._request.id)
        if any(map(problem_with_name, parts)):  # it might lead out of the folder
            raise self._gone
        if manifest.partition_by:
            self._columns = list(manifest.columns)
        return [_StoredPart(f"{folder}/{name}", 0, *part) for name, part in parts.items()]

    def _read(self, part: _StoredPart) -> Iterator[bytes]:
        checksum = 0
        with _opened(part.place) as file:
            file.seek(part.start)
            for at in range(0, part.size, MiB):
                data = file.read(min(MiB, part.size - at))
                checksum = crc32(data, checksum)
                if at + MiB >= part.size and checksum != part.checksum:
                    raise self._gone
                yield data

    def _header_size(self) -> int:
        """Return the size of the header, which is the same in every part."""
        header = b""
        with _opened(self._parts[0].place) as file:
            while not header or header.count(b'"') % 2:
                header += file.readline() or b'"'
        return len(header)

    def _archive(self) -> Iterator[bytes]:
        pipe = _Pipe()
        with zipfile.ZipFile(pipe, "w") as archive:
            for part in self._parts:
                with archive.open(self._name_of(part), "w", force_zip64=True) as member:
                    for data in self._read(part):
                        member.write(data)
                        yield pipe.take()
        yield pipe.take()


def _parquet_head(file: IO[bytes]) -> _Head:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(file)
    batches = itertools.islice(table.iter_batches(PREVIEW_ROWS), 1)
    rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict"))
    return table.schema_arrow.names, [list(row.values()) for row in rows]


def _xlsx_head(file: IO[bytes]) -> _Head:
    import openpyxl

    sheet = openpyxl.load_workbook(file, read_only=True).active
    names, *rows = itertools.islice(sheet.iter_rows(), PREVIEW_ROWS + 1)
    return [cell.value for cell in names], [list(map(_sheet_value, row)) for row in rows]


def _sheet_value(cell: Any) -> Any:
    """openpyxl gives a date as its midnight."""
    return cell.value.date() if cell.number_format == "yyyy-mm-dd" else cell.value


def _json_head(file: IO[bytes]) -> _Head:
    lines = _text_head(file, PREVIEW_ROWS + 1)[1]
    return [], [[line.removesuffix(",")] for (line,) in lines if line.startswith("{")]


def _csv_head(file: IO[bytes]) -> _Head:
    text = io.StringIO(file.read(_PREVIEW_BYTES).decode(errors="replace"), newline="")
    rows: list[list[Any]] = []
    with suppress(csv.Error):  # a cell that is too long to show
        rows.extend(itertools.islice(csv.reader(text), PREVIEW_ROWS + 1))
    return rows[0] if rows else [], rows[1:]


def _tsv_head(file: IO[bytes]) -> _Head:
    return [], [line.split("\t") for (line,) in _text_head(file)[1]]


def _text_head(file: IO[bytes], most: int = PREVIEW_ROWS) -> _Head:
    text = file.read(_PREVIEW_BYTES).decode(errors="replace")
    lines = text.removesuffix("\n").split("\n", most)[:most] if text else []
    return [], [[line] for line in lines]


# Any other text is shown by lines.
_HEAD_READERS = {
    "tsv": _tsv_head,
    "csv": _csv_head,
    "json": _json_head,
    "parquet": _parquet_head,
    "xlsx": _xlsx_head,
}


class _Pipe(io.RawIOBase):
    """Holds what a ZipFile writes, until it is sent."""

    def __init__(self) -> None:
        self._written: list[bytes] = []

    def write(self, data: Any) -> int:
        self._written.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        taken = b"".join(self._written)
        self._written.clear()
        return taken


def _early_among(parts: list[_StoredPart]) -> Iterator[_StoredPart]:
    before = 0
    for part in parts:
        if before > _CHECKED_FIRST_BYTES or part.size > _LARGEST_CHECKED_PART:
            return
        before += part.size
        yield part


def _joined(place: str, parts: tuple[tuple[int, int], ...]) -> list[_StoredPart]:
    starts = itertools.accumulate((size for size, _ in parts), initial=0)
    return [_StoredPart(place, start, *part) for start, part in zip(starts, parts, strict=False)]


def _size_of(place: str) -> int | None:
    if is_url(place):
        entry = object_store.stat(place)
        return entry.size if entry else None
    return os.path.getsize(place)


def _opened(place: str) -> IO[bytes]:
    if is_url(place):
        return object_store.open_for_reading(place)
    if os.path.realpath(place) != place or not os.path.isfile(place):  # a job leaves no links
        raise FileNotFoundError(place)
    return open(place, "rb")


def _shortened(cell: object) -> str:
    try:
        text = cell_text(cell)
    except PluginError:  # such as an infinity in a list
        text = str(cell)
    return text if len(text) <= _PREVIEW_CHARS else f"{text[:_PREVIEW_CHARS]}…"
