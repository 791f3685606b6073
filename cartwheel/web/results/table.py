"""A result as one table, whatever its format, its compression and its folders."""

import math
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from cartwheel.client.tables.cells import flat_parser
from cartwheel.client.tables.rows import ROW_READERS
from cartwheel.engine.compression import decompressing
from cartwheel.engine.kernel.rows import Row
from cartwheel.engine.readers.partitions import partition_in
from cartwheel.model.limits import LIMITS, KiB
from cartwheel.model.reporting.column_types import unmasked
from cartwheel.model.reporting.report import OutputStats
from cartwheel.web.results.stored import Result, StoredFile
from cartwheel.web.results.streams import as_stream

# JSON is written in UTF-8, so only half of a pair has such an escape.
_ESCAPED_SURROGATE = re.compile(rb"\\ud[89a-f]")


class TooMuchText(Exception):
    """The files hold more text than their reader was to take."""


def types_of(stats: OutputStats) -> dict[str, str]:
    """Return the columns' types, or nothing if the report lacks them or has hidden a secret."""
    return unmasked(stats.types, {})


class Table:
    """`names` begins with the columns that the report has, and gains any that reading finds."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self._types = types_of(result.stats)
        self._listed = (
            [] if result.format.name == "txt" else list(self._types or result.stats.columns)
        )
        self.names = dict.fromkeys(self._listed)
        self._is_json = result.format.name in ("jsonl", "json")
        self._bytes_left = math.inf

    @property
    def has_all_names(self) -> bool:
        """Whether `names` is whole before any row is read. A report lists only so many."""
        return 0 < len(self._types) < LIMITS.columns

    def may_have_invalid_text(self) -> bool:
        """Only JSON can hold a lone surrogate. This looks for one without parsing any row."""
        self._bytes_left = math.inf
        for file in self.result.files if self._is_json else ():
            with self._opened(file) as lines:
                if any(map(_ESCAPED_SURROGATE.search, lines)):
                    return True
        return False

    def rows(
        self, files: Iterable[StoredFile], most_bytes: float = math.inf
    ) -> Generator[Row, None, None]:
        """Yield the rows, with numbers, bools and times as such, and any other cell as text."""
        format, is_json = self.result.format, self._is_json
        # The other formats have types of their own, but not for the columns in folders' names.
        parsed = self._types.keys() if format.is_text else self.result.partition_by
        parsers = {n: flat_parser(self._types.get(n, "Any"), is_json=is_json) for n in parsed}
        untyped = flat_parser("Any", is_json=is_json) if format.is_text else lambda cell: cell
        for row in self.unparsed_rows(files, most_bytes):
            yield {name: parsers.get(name, untyped)(cell) for name, cell in row.items()}

    def unparsed_rows(self, files: Iterable[StoredFile], most_bytes: float) -> Iterator[Row]:
        """Raises TooMuchText once it has read `most_bytes` of a text format."""
        self._bytes_left = most_bytes
        read = ROW_READERS[self.result.format.name]
        for file in files:
            if not file.size:
                continue
            partition = partition_in(file.name.split("/")[:-1])
            with self._opened(file) as stream:
                header, rows = read(stream, list(self.result.columns_in_files) or self._listed)
                self.names |= dict.fromkeys([*partition, *header])
                for row in rows:
                    if not row.keys() <= self.names.keys():
                        self.names |= dict.fromkeys(row)
                    yield partition | row if partition else row

    @contextmanager
    def _opened(self, file: StoredFile) -> Iterator[IO[bytes]]:
        with self.result.opened(file) as stream:
            yield as_stream(self._text_in(stream)) if self.result.format.is_text else stream

    def _text_in(self, stream: IO[bytes]) -> Iterator[bytes]:
        compression = self.result.compression
        text = decompressing(stream, compression) if compression else stream
        while data := text.read(64 * KiB):
            self._bytes_left -= len(data)
            if self._bytes_left < 0:
                raise TooMuchText
            yield data
