"""The formats that have a record on each line."""

import itertools
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cartwheel.engine.readers.base import ReadContext
from cartwheel.engine.readers.file_kinds import check_written_as
from cartwheel.engine.readers.text import TextFormat, TextReader, not_valid
from cartwheel.model.job.inputs import InputFile

# json.loads spends a third of its time around this call.
_scan_json = json.JSONDecoder().scan_once  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Lines(TextFormat):
    """Each line of text is a record, without its LF, CRLF or CR."""

    def read(self, context: ReadContext) -> None:
        for first, lines in _numbered_lines(context):
            context.emit(lines, first.__add__)


@dataclass(frozen=True)
class JsonLines(TextFormat):
    """Each line holds one JSON value, which is a record. Blank lines are skipped."""

    def check(self, file: InputFile) -> None:
        super().check(file)
        check_written_as(file, "JsonLines()", "jsonl", "txt")

    def read(self, context: ReadContext) -> None:
        for first, lines in _numbered_lines(context):
            if values := _parsed_if_all_are_plain(lines):
                context.emit(values, first.__add__, text_at=_by_number(lines, first))
                continue
            for number, line in enumerate(lines, first):
                if line.strip():
                    _emit_json(context, number, line)


def _numbered_lines(context: ReadContext) -> Iterator[tuple[int, list[str]]]:
    """Yield batches of valid lines, each with the number of its first."""
    text = TextReader(context)
    file_range = context.file_range
    context.origin = start = text.line_start(file_range.start, horizon=file_range.end)
    if start >= file_range.end:
        return
    for lines in text.lines(start, text.line_start(file_range.end)):
        first = text.lines_read - len(lines) + 1
        context.last_line = text.lines_read
        if not text.may_be_invalid:
            yield first, lines
            continue
        for is_invalid, group in itertools.groupby(lines, text.is_invalid):
            batch = list(group)
            if is_invalid:
                for number, line in enumerate(batch, first):
                    context.reject(number, not_valid(context.encoding), line)
            else:
                yield first, batch
            first += len(batch)


def _by_number(lines: list[str], first: int) -> Callable[[int], str]:
    return lambda number: lines[number - first]


def _parsed_if_all_are_plain(lines: list[str]) -> list[Any] | None:
    with suppress(ValueError, RecursionError):
        # A line with no value raises StopIteration, which shortens the lists.
        values, ends = zip(*map(_scan_json, lines, itertools.repeat(0)), strict=True)
        if ends == tuple(map(len, lines)):
            return list(values)
    return None


def _emit_json(context: ReadContext, number: int, line: str) -> None:
    try:
        value = json.loads(line.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at character {error.colno}"
    except RecursionError:
        cause = "it is nested too deeply"
    except ValueError:
        cause = "a number has too many digits"
    else:
        context.emit([value], number.__add__, text_at=lambda _: line)
        return
    remedy = "Each line must hold one whole value; for a file that is one value, use WholeFiles"
    context.reject(number, f"is not valid JSON ({cause}). {remedy}", line)
