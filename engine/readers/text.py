"""A file's lines, from any offset."""

import codecs
import io
import itertools
import re
from collections.abc import Iterator
from typing import BinaryIO

from cartwheel.engine.kernel import split_after_ends, split_lines
from cartwheel.engine.readers.base import TOO_LONG, UNDECODED, InputFormat, ReadContext
from cartwheel.engine.readers.file_kinds import archive_kind, check_is_text
from cartwheel.engine.readers.input_stream import content_of
from cartwheel.model.job.inputs import InputFile
from cartwheel.model.limits import LIMITS, KiB

CHUNK_BYTES = 64 * KiB

_LINE_END = re.compile(rb"\r\n?|\n")
# In these, a byte below 128 is always that ASCII character.
_SEEKABLE_ENCODINGS = re.compile(r"utf-8|ascii|iso8859-\d+|cp(125\d|437|850|866)|koi8-.|mac-roman")
codecs.register_error("cartwheel-mark", lambda error: (UNDECODED, error.end))


class TextFormat(InputFormat):
    """A format whose records begin where lines do."""

    def check(self, file: InputFile) -> None:
        if not archive_kind(file):
            check_is_text(file)

    def reads_members_of(self, file: InputFile) -> bool:
        return archive_kind(file) is not None

    def is_splittable(self, file: InputFile, encoding: str) -> bool:
        if kind := archive_kind(file):
            return kind == "zip"  # by member. A tar has no list of them.
        return file.compression is None and _SEEKABLE_ENCODINGS.fullmatch(encoding) is not None


def not_valid(encoding: str) -> str:
    return (
        f"is not valid {encoding.upper()}. Save the file as UTF-8 or, if all the inputs have "
        "another encoding, name it, as in --encoding cp1252 or --encoding utf-16"
    )


def numbered_lines(context: ReadContext, lines_above: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Yield batches of the range's valid lines, each with the number of its first.

    The file's first `lines_above` are left out.
    """
    text = TextReader(context)
    file_range = context.file_range
    body, start, end = 0, file_range.start, file_range.end
    if (start, end) != (0, context.file.size):
        for _ in range(lines_above):
            body = text.line_start(body + 1)
        start = max(text.line_start(start, horizon=end), body)
        end = text.line_start(end) if start < end else start
    if start >= end:
        return
    if start > body:
        context.origin = start
        lines_above = 0
    elif start:
        text.lines_read = lines_above
    for batch in text.lines(start, end):
        context.last_line = text.lines_read
        first = text.lines_read - len(batch) + 1
        lines = batch[lines_above + 1 - first :] if first <= lines_above else batch
        first += len(batch) - len(lines)
        if lines and not text.may_be_invalid:
            yield first, lines
            continue
        for is_invalid, group in itertools.groupby(lines, text.is_invalid):
            alike = list(group)
            if is_invalid:
                for number, line in enumerate(alike, first):
                    context.reject(number, not_valid(context.encoding), line)
            else:
                yield first, alike
            first += len(alike)


class TextReader:
    """Decodes a file. `lines_read` counts the lines of all the batches that it has yielded."""

    def __init__(self, context: ReadContext, raw: BinaryIO | None = None) -> None:
        self._context = context
        self._file = context.file
        self._raw = raw or context.raw
        self.lines_read = 0
        self.may_be_invalid = self.has_mark = False

    def is_invalid(self, text: str) -> bool:
        return self.may_be_invalid and UNDECODED in text

    def bytes_at(self, start: int, end: int) -> bytes:
        self._raw.seek(start)
        return self._raw.read(end - start)

    def line_start(self, offset: int, horizon: int | None = None) -> int:
        """Return where the first line at or after `offset` begins, looking as far as `horizon`."""
        if horizon is None:  # a line that runs past this is over the limit, whatever its characters
            horizon = offset + 4 * (LIMITS.record_bytes + 2)
        horizon = min(horizon, self._file.size)
        if offset == 0 or offset >= horizon:
            return min(offset, horizon)
        for at in range(offset - 1, horizon, CHUNK_BYTES):
            # One byte more, to see a CRLF whole.
            found = _LINE_END.search(self.bytes_at(at, at + CHUNK_BYTES + 1))
            if found and found.start() < CHUNK_BYTES:
                return at + found.end()
        return horizon

    def lines(self, start: int, end: int, *, keep_ends: bool = False) -> Iterator[list[str]]:
        """Yield batches of lines. Both offsets must be where lines begin."""
        unfinished: list[str] = []
        length = 0
        for text in self.decoded(start, end, keep_ends=keep_ends):
            lines = split_after_ends(text) if keep_ends else split_lines(text)
            length += len(lines[0])
            if length > LIMITS.record_bytes:
                raise self._context.error(self.lines_read + 1, f"{TOO_LONG}. Is this a text file?")
            unfinished.append(lines[0])
            if len(lines) > 1:
                lines[0] = "".join(unfinished)
                unfinished = [lines.pop()]
                length = len(unfinished[0])
                self.lines_read += len(lines)
                yield lines
        if length:
            self.lines_read += 1
            yield ["".join(unfinished) + ("\n" if keep_ends else "")]

    def decoded(self, start: int, end: int, *, keep_ends: bool = False) -> Iterator[str]:
        """Yield the text without a byte order mark, in chunks that never end inside a CRLF."""
        characters = codecs.getincrementaldecoder(self._context.encoding)()
        line_ends = io.IncrementalNewlineDecoder(None, translate=not keep_ends)
        # A job writes no mark, so in its TSV that character is part of a cell.
        mark = "\ufeff" if start == 0 and self._file.written_as != "tsv" else ""
        for chunk, is_last in self._chunks(start, end):
            if text := line_ends.decode(self._decode(characters, chunk, is_last), is_last):
                self.has_mark |= text[0] == mark
                yield text.removeprefix(mark)
                mark = ""

    def _decode(self, decoder: codecs.IncrementalDecoder, chunk: bytes, is_last: bool) -> str:
        state = decoder.getstate()
        try:
            return decoder.decode(chunk, is_last)
        except UnicodeError:
            if self.may_be_invalid and decoder.errors != "strict":
                problem = not_valid(self._context.encoding)
                raise self._context.error(self.lines_read + 1, problem, "encoding") from None
        decoder.setstate(state)
        decoder.errors = "cartwheel-mark"
        self.may_be_invalid = True
        return self._decode(decoder, chunk, is_last)

    def _chunks(self, start: int, end: int) -> Iterator[tuple[bytes, bool]]:
        """Yield the bytes in chunks, each with whether it is the last."""
        if self._file.compression is None:
            for at in range(start, end, CHUNK_BYTES):
                yield self.bytes_at(at, min(at + CHUNK_BYTES, end)), at + CHUNK_BYTES >= end
        else:
            with content_of(self._file, self._raw) as stream:
                while chunk := stream.read(CHUNK_BYTES):
                    yield chunk, False
            yield b"", True
