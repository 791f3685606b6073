"""The formats that have a record on each line."""

import functools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from cartwheel.engine.errors import PluginError, brief, may_be_of_one_record
from cartwheel.engine.kernel import JsonParser
from cartwheel.engine.readers.base import ReadContext
from cartwheel.engine.readers.file_kinds import check_written_as
from cartwheel.engine.readers.partitions import add_partition, partition_as_json
from cartwheel.engine.readers.text import TextFormat, numbered_lines
from cartwheel.model.job.inputs import InputFile

# How a file begins that is one array or object over many lines
_OPENS_A_DOCUMENT = re.compile(r"\[|\[?\s*\{|\[\s*\{.*\},")
_FOR_A_DOCUMENT = (
    "Read a file that is one array by json.load, as in Input = json.load, which makes each item "
    "a record, and any other by WholeFiles()"
)


@dataclass(frozen=True)
class Lines(TextFormat):
    """Each line of text is a record, without its LF, CRLF or CR."""

    def read(self, context: ReadContext) -> None:
        for first, lines in numbered_lines(context):
            context.emit(lines, first.__add__)


@dataclass(frozen=True, kw_only=True)
class JsonLines(TextFormat):
    """Each line holds one JSON value, which is a record. Blank lines are skipped.

    `parse_float` is given the text of each number with a point or an exponent, as in `json.loads`.
    `Decimal` keeps money exact.
    """

    parse_float: Callable[[str], Any] | None = None

    def __post_init__(self) -> None:
        if self.parse_float is not None and not callable(self.parse_float):
            raise PluginError(
                "JsonLines's parse_float must be a class or function that takes a number's text, "
                f"such as Decimal, not {brief(self.parse_float)}"
            )

    def check(self, file: InputFile) -> None:
        super().check(file)
        check_written_as(file, "JsonLines()", "jsonl", "txt")

    def read(self, context: ReadContext) -> None:
        partition = partition_as_json(context.file, self.parse_float)
        parser = JsonParser(self.parse_float)
        for first, lines in numbered_lines(context):
            text_at = _by_number(lines, first)
            for number, values in self._runs_of_values(context, parser, first, lines):
                add_partition(values, partition)
                context.emit(values, number.__add__, text_at=text_at)

    def _runs_of_values(
        self, context: ReadContext, parser: JsonParser, first: int, lines: list[str]
    ) -> Iterator[tuple[int, list[Any]]]:
        """Yield the values of neighbouring lines, each list with the number of its first line."""
        index = 0
        while index < len(lines):
            if values := parser.leading_values(lines, index):
                yield first + index, values
                index += len(values)
            is_unusual = index < len(lines) and lines[index].strip()
            if is_unusual and (values := self._parse_unusual(context, first + index, lines[index])):
                yield first + index, values
            index += 1

    def _parse_unusual(self, context: ReadContext, number: int, line: str) -> list[Any]:
        """Return the line's value in a list, which is empty if the line is rejected."""
        parse_float = self.parse_float and functools.partial(_parse_float_by, self.parse_float)
        try:
            return [json.loads(line.removeprefix("\ufeff"), parse_float=parse_float)]
        except _RefusedNumber as error:
            problem = str(error)
        except json.JSONDecodeError as error:
            if (context.origin, number) == (0, 1) and _OPENS_A_DOCUMENT.fullmatch(line.strip()):
                # Not a bad record: --skip-bad would keep the few lines that happen to be values.
                problem = "begins a JSON value of many lines, so this is not JSON Lines"
                raise context.error(number, f"{problem}. {_FOR_A_DOCUMENT}") from None
            problem = _not_json(f"{error.msg.removesuffix(' at')} at character {error.colno}")
        except RecursionError:
            problem = _not_json("it is nested too deeply")
        except ValueError:
            problem = _not_json("a number has too many digits")
        context.reject(number, problem, line)
        return []


class _RefusedNumber(Exception):
    """The user's `parse_float` raised an error, which must not be taken for one of json's."""


def _by_number(lines: list[str], first: int) -> Callable[[int], str]:
    return lambda number: lines[number - first]


def _parse_float_by(parse_float: Callable[[str], Any], text: str) -> Any:
    try:
        return parse_float(text)
    except Exception as error:
        if not may_be_of_one_record(error):
            raise
        raised = f"{type(error).__name__}: {error}"
        raise _RefusedNumber(f"has {brief(text)}, for which parse_float raised {raised}") from None


def _not_json(cause: str) -> str:
    return f"is not valid JSON ({cause}). Each line must hold one whole value. {_FOR_A_DOCUMENT}"
