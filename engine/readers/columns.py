"""The `columns` that a format is asked for, and their values from the text that a job writes."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time
from enum import Enum, EnumType, Flag
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, NewType, Union, get_args, get_origin, get_type_hints

from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.kernel.cells import record_fields
from cartwheel.engine.kernel.text_cells import cell_text
from cartwheel.engine.readers.cell_parsers import (
    ODD_FRACTION,
    SCALARS,
    Parser,
    scalar_parser,
    text_parser,
)

if TYPE_CHECKING:
    from cartwheel.engine.tables.column_types import ColumnType

# Classes that can be called, but would not give the value that they declare
_ONLY_TYPES = {"typing.Any", "builtins.object", "numpy.bool", "numpy.bool_"}
_ONLY_TYPES |= {"pydantic.types.AwareDatetime", "pydantic.types.NaiveDatetime"}


class BadCell(Exception):
    """A cell cannot be converted. The message follows the cell's text."""


@dataclass(frozen=True)
class Column:
    name: str
    kind: Any  # a type, or a function of the text
    is_optional: bool
    # Where `kind` is an annotation that cannot parse a cell by itself
    declared: "ColumnType | None" = None
    is_only_named: bool = False

    @classmethod
    def of(cls, name: str, annotation: Any, reader: str) -> "Column":
        kind, is_optional = _without_none(annotation)
        if not isinstance(name, str):
            raise PluginError(f"{reader}'s columns must be named by strings, not by {brief(name)}")
        if _is_a_function(kind):
            return cls(name, kind, is_optional)
        # A job whose columns have plain types does not wait for this.
        from cartwheel.engine.tables.declared import column_type

        try:
            return cls.of_type(name, column_type(annotation, (name,)), annotation)
        except PluginError as error:
            raise PluginError(
                f"in {reader}'s columns, {error}. A column may also have a function of its text"
            ) from None

    @classmethod
    def of_type(cls, name: str, declared: "ColumnType", annotation: Any) -> "Column":
        from cartwheel.engine.readers.enums import member_maker

        kind, _ = _without_none(annotation)
        if isinstance(kind, EnumType):
            return cls(name, kind, declared.nullable)
        if declared.parts or declared.unit == "ns" or member_maker(annotation):
            return cls(name, kind, declared.nullable, declared)
        return cls(name, SCALARS.get(declared.kind, str), declared.nullable)

    @property
    def kind_name(self) -> str:
        return str(self.declared) if self.declared else getattr(self.kind, "__name__", "value")

    def parser(self) -> Parser:
        """Return the inverse of `cell_text`, which raises one of PARSE_ERRORS."""
        if isinstance(self.kind, EnumType):
            return members_of(self.kind).__getitem__
        if self.declared is None:
            return scalar_parser(self.kind)
        from cartwheel.engine.readers.enums import member_maker

        parse, with_members = text_parser(self.declared), member_maker(self.kind)
        return (lambda text: with_members(parse(text))) if with_members else parse

    def values(self, cells: Sequence[str]) -> Sequence[Any]:
        """Convert cells, or raise one of PARSE_ERRORS. In an optional column, "" is None."""
        is_a_moment = self.kind in (datetime, time) and self.declared is None
        if is_a_moment and ODD_FRACTION.search(" ".join(cells)):
            raise ValueError
        if self.is_optional and "" in cells:
            filled = iter(self.values(list(filter(None, cells))))
            return [next(filled) if cell else None for cell in cells]
        return cells if self.kind is str else list(map(self.parser(), cells))


def columns_of(columns: Any, reader: str, *, are_in_order: bool) -> list[Column]:
    """Check a format's `columns`: a list of names, or a schema, whose types may be functions."""
    if columns is None:
        return []
    if isinstance(columns, Mapping) and columns:
        return [Column.of(name, kind, reader) for name, kind in columns.items()]
    if not isinstance(columns, list | tuple | Mapping):
        from cartwheel.engine.tables.declared import fields_of

        if fields := fields_of(columns):
            hints = get_type_hints(columns) if isinstance(columns, type) else {}
            return [Column.of_type(name, one, hints.get(name)) for name, one in fields.items()]
    is_a_list = isinstance(columns, Iterable) and not isinstance(columns, str | type)
    names = list(columns) if is_a_list else []
    if not names or not all(isinstance(name, str) for name in names):
        raise PluginError(
            f"{reader}'s columns must be a list or a dict of names, or a schema: {brief(columns)}"
        )
    if are_in_order and len(set(names)) < len(names):
        raise PluginError(f"{reader}'s columns must have different names: {brief(names)}")
    return [Column(name, str, False, is_only_named=True) for name in dict.fromkeys(names)]


def _is_a_function(kind: Any) -> bool:
    """Whether it is called on a cell's text, or is a plain type, and so needs no ColumnType."""
    if not isinstance(kind, type):
        return callable(kind) and not get_origin(kind) and not isinstance(kind, NewType)
    is_a_container = kind in (list, tuple, dict, Sequence, Mapping) or record_fields(kind)
    has_fields = hasattr(kind, "_fields") or hasattr(kind, "__optional_keys__")
    return not (is_a_container or has_fields or f"{kind.__module__}.{kind.__name__}" in _ONLY_TYPES)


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
