"""Finds where a CSV record begins, from any offset, without reading the file from its start.

A line begins either outside a quoted cell or inside one. Parsing the lines before it on both
assumptions soon ends in the same state, and that is then the true one. Where they hold no quote
that would close a cell, it is enough to look back by the limit for a record.
"""

import re

from cartwheel.engine.readers.csv.dialect import Dialect
from cartwheel.engine.readers.text import CHUNK_BYTES, TextReader
from cartwheel.model.job.inputs import InputFile
from cartwheel.model.limits import LIMITS

_BYTE_ORDER_MARK = "\ufeff".encode()
_latest: dict[tuple[InputFile, Dialect], int] = {}


class RecordBoundaries:
    """Finds where records begin. Its patterns must end a cell just where `parse` does."""

    def __init__(self, text: TextReader, file: InputFile, dialect: Dialect) -> None:
        self._text = text
        self._size = file.size
        self._key = (file, dialect)
        separator = re.escape(dialect.delimiter.encode())
        closing = dialect.inside_quotes.encode() + b'"'
        bare = rb"[^%b\r\n]*+" % separator
        cell = rb' *+(?:"%b|(?!"))%b' % (closing, bare)
        self._closing = re.compile(closing + bare)
        self._cells = re.compile(rb"%b(?:[%b\r\n]%b)*+" % (cell, separator, cell))
        self._rest_of_record = re.compile(rb"(?:%b%b)*+" % (separator, cell))

    def remember(self, record_start: int) -> None:
        """Note a known start, so that this process's next range need look back no further."""
        _latest.clear()
        _latest[self._key] = record_start

    def record_start(self, line_start: int) -> int:
        return self.end_of_open_record(line_start) if self._is_inside(line_start) else line_start

    def end_of_open_record(self, line_start: int) -> int:
        """Return the end of the record whose quoted cell is open here. It stops at the limit."""
        start = line_start
        while start < min(self._size, line_start + LIMITS.record_bytes + 1):
            end = self._text.line_start(start + CHUNK_BYTES)
            data = self._text.bytes_at(start, end)
            if closed := self._closing.match(data):
                rest = self._rest_of_record.match(data, closed.end())
                if rest and data[rest.end() : rest.end() + 1] in b"\r\n":
                    return self._text.line_start(start + rest.end() + 1)
            start = end
        return start

    def _is_inside(self, line_start: int) -> bool:
        # The state at `line_start`, if that at `end` is outside, and if it is inside
        outcomes = False, True
        end = back = unclosed_until = line_start
        known = _latest.get(self._key, 0)
        floor = known if known <= line_start else 0
        while end > floor and outcomes[0] != outcomes[1]:
            if unclosed_until - end > LIMITS.record_bytes:
                break  # a cell that is open here is too long, and fails the task that has its start
            back = max(back - CHUNK_BYTES, floor)
            start = self._text.line_start(back, horizon=min(back + CHUNK_BYTES + 1, end))
            if back > floor and start >= min(back + CHUNK_BYTES + 1, end):
                if end - back > LIMITS.record_bytes:
                    break
                continue
            data = self._text.bytes_at(start, end)
            if b'"' in data:
                data = data if start else data.removeprefix(_BYTE_ORDER_MARK)
                closed = self._closing.match(data)
                if_inside = not closed or self._ends_inside(data, closed.end() + 1)
                outcomes = outcomes[self._ends_inside(data, 0)], outcomes[if_inside]
                unclosed_until = start if closed else unclosed_until
            end = start
        return outcomes[0]

    def _ends_inside(self, data: bytes, cell_start: int) -> bool:
        return cell_start < len(data) and not self._cells.fullmatch(data, cell_start)
