"""The `columns` that a format is asked for, and their values from the text that a job writes."""

import binascii
import functools
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.kernel.text_cells import cell_text

Parser = Callable[[str], Any]

# What a parser raises for text that is not of its type
PARSE_ERRORS = ValueError, ArithmeticError, LookupError, TypeError, RecursionError
TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
TRUTH |= dict.fromkeys(("false", "f", "no", "n", "0"), False)

# fromisoformat would drop nanoseconds, and take 17.06 for 17:00:00.06.
_ODD_FRACTION = re.compile(r"[.,](?:\d{6}0*[1-9]|(?<!:\d\d:\d\d.))")
# The days are as Python, pandas and DuckDB write them.
_DURATION = re.compile(r"(?:(-?\d+) days?,? )?([-+]?)(\d+):([0-5]\d):([0-5]\d)(?:\.(\d{1,6})0*)?")


class BadCell(Exception):
    """A cell cannot be converted. The message follows the cell's text."""


@dataclass(frozen=True)
class Column:
    name: str
    kind: Any  # a type, or a function of the text
    is_optional: bool

    @classmethod
    def of(cls, name: str, annotation: Any, reader: str) -> "Column":
        kind, is_optional = _without_none(annotation)
        if not isinstance(name, str) or not callable(kind):
            raise PluginError(
                f"{reader}'s columns must map each name to one type, such as int or float | None, "
                f"or to a function. {brief(name)} has {brief(annotation)}"
            )
        parser_of(kind)  # refuses a list of what no cell can hold
        return cls(name, kind, is_optional)

    @property
    def kind_name(self) -> str:
        return str(getattr(self.kind, "__name__", "value"))

    def values(self, cells: Sequence[str]) -> Sequence[Any]:
        """Convert cells, or raise one of PARSE_ERRORS. In an optional column, "" is None."""
        if self.kind in (datetime, time) and _ODD_FRACTION.search(" ".join(cells)):
            raise ValueError
        if self.is_optional and "" in cells:
            filled = iter(self.values(list(filter(None, cells))))
            return [next(filled) if cell else None for cell in cells]
        return cells if self.kind is str else list(map(parser_of(self.kind), cells))


def columns_of(columns: Mapping[str, Any] | Sequence[str] | None, reader: str) -> list[Column]:
    """Check a format's `columns`: a list of names, or a dict from each name to its type."""
    if isinstance(columns, str) or not (columns is None or columns):
        raise PluginError(f"{reader}'s columns must be a list or a dict of names: {brief(columns)}")
    kinds = columns if isinstance(columns, Mapping) else dict.fromkeys(columns or (), str)
    return [Column.of(name, kind, reader) for name, kind in kinds.items()]


def spelling_of(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def places_of(name: str, header: Sequence[str]) -> list[int]:
    """Return where a header has the name: exactly, or else in another case and spacing."""
    spelling = str if name in header else spelling_of
    return [at for at, cell in enumerate(header) if spelling(cell) == spelling(name)]


@functools.lru_cache
def dict_maker(names: tuple[str, ...]) -> Callable[[Iterable[Any]], list[dict[str, Any]]]:
    """Return a function that makes a dict of each row.

    A dict display is twice as fast as dict(zip(...)). The names are not part of its source.
    """
    items = ", ".join(f"name{at}: row[{at}]" for at in range(len(names)))
    variables = {f"name{at}": name for at, name in enumerate(names)}
    return eval(f"lambda rows: [{{{items}}} for row in rows]", variables)  # type: ignore[no-any-return]


def parser_of(kind: Any) -> Parser:
    """Return the inverse of `cell_text` for a type. Any other function is its own parser."""
    is_a_type = isinstance(kind, type) or get_origin(kind) in (list, dict)
    return _parser_of_type(kind) if is_a_type else kind


@functools.lru_cache(maxsize=1024)
def _parser_of_type(kind: Any) -> Parser:
    if (get_origin(kind) or kind) in (list, dict):
        decoder = json.JSONDecoder(parse_float=Decimal if _has_decimals(kind) else float)
        convert = _json_converter(kind)
        return lambda text: convert(decoder.decode(text))
    if issubclass(kind, Enum):
        return members_of(kind).__getitem__
    return _PARSERS.get(kind, kind)


def _without_none(annotation: Any) -> tuple[Any, bool]:
    """Return the one type of `X` or `X | None`, or None if it has more, and if it is optional."""
    is_union = get_origin(annotation) in (Union, UnionType)
    kinds = get_args(annotation) if is_union else (annotation,)
    real = [kind for kind in kinds if kind is not NoneType]
    return real[0] if len(real) == 1 else None, len(real) < len(kinds)


class _Members(dict[str, Enum]):
    """An enum's members, by the text of their values."""

    def __init__(self, kind: type[Enum]) -> None:
        self._kind = kind
        for member in kind.__members__.values():
            with suppress(PluginError):  # its value cannot be written
                self.setdefault(cell_text(member.value), member)

    def __missing__(self, text: str) -> Enum:
        return self._kind(int(text) if issubclass(self._kind, Flag) and text.isdecimal() else text)


@functools.lru_cache(maxsize=1024)
def members_of(kind: type[Enum]) -> Mapping[str, Enum]:
    return _Members(kind)


class _Truth(dict[str, bool]):
    def __missing__(self, text: str) -> bool:
        return TRUTH[text.lower()]


def _duration(text: str) -> timedelta:
    if not (found := _DURATION.fullmatch(text)):
        raise ValueError
    days, sign, hours, minutes, seconds, fraction = found.groups("")
    clock = timedelta(
        seconds=int(hours) * 3600 + int(minutes) * 60 + int(seconds),
        microseconds=int(fraction.ljust(6, "0")),
    )
    return timedelta(int(days or 0)) + (-clock if sign == "-" else clock)


_PARSERS: dict[type, Parser] = {
    bool: _Truth(TRUTH).__getitem__,
    bytes: functools.partial(binascii.a2b_base64, strict_mode=True),
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
    time: time.fromisoformat,
    timedelta: _duration,
}


def _has_decimals(kind: Any) -> bool:
    return kind is Decimal or any(map(_has_decimals, get_args(kind)))


def _json_converter(annotation: Any) -> Callable[[Any], Any]:
    """Return a function that gives a parsed JSON value its declared type."""
    kind, is_optional = _without_none(annotation)
    if kind in (Any, object):
        return lambda value: value
    if is_optional:
        convert = _json_converter(kind)
        return lambda value: None if value is None else convert(value)
    if (base := get_origin(kind) or kind) is str or (base in (list, dict) and not get_args(kind)):
        return functools.partial(_checked, base)
    if base is list:
        item = _json_converter(get_args(kind)[0])
        return lambda value: list(map(item, _checked(list, value)))
    if base is dict:
        key, item = map(_json_converter, get_args(kind))
        return lambda value: {key(k): item(v) for k, v in _checked(dict, value).items()}
    if not callable(kind) or get_origin(kind) or kind in (tuple, set, frozenset):
        raise PluginError(
            f"a list or dict in a cell cannot hold {brief(annotation)}. "
            "Declare one type, a list or a dict for its items"
        )
    return functools.partial(_from_json_scalar, Column("", kind, False))


def _checked(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError
    return value


def _from_json_scalar(column: Column, value: Any) -> Any:
    if value is None and column.kind is float:
        value = "nan"  # which JSON has no other way to write
    if value is None or isinstance(value, list | dict):
        raise TypeError
    return column.values([cell_text(value) if isinstance(value, bool) else str(value)])[0]
