"""Turns the values that a file stores for enums into their members."""

import typing
from collections.abc import Callable, Mapping, Sequence
from enum import EnumType
from types import UnionType
from typing import Any

from cartwheel.engine.tables.declared import fields_of

Maker = Callable[[Any], Any]

_WRAPPERS = typing.Union, UnionType, typing.Annotated, typing.Required, typing.NotRequired


def member_maker(hint: Any) -> Maker | None:
    """Return a function of a value of this type, or None if there is no enum in the type."""
    maker = _of_present(hint)
    return None if maker is None else lambda value: None if value is None else maker(value)


def _of_present(hint: Any) -> Maker | None:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(hint, EnumType):
        return hint
    if origin in _WRAPPERS:
        return next(filter(None, map(member_maker, arguments)), None)
    if origin in (list, tuple, Sequence) and arguments and (item := member_maker(arguments[0])):
        return lambda items: list(map(item, items))
    if origin in (dict, Mapping) and any(makers := list(map(member_maker, arguments))):
        key, value = (maker or _itself for maker in makers)
        return lambda pairs: {key(k): value(v) for k, v in pairs.items()}
    if isinstance(hint, Mapping):
        return _of_fields(hint)
    if isinstance(hint, type) and (fields := fields_of(hint)):
        hints = typing.get_type_hints(hint)
        return _of_fields({name: hints.get(name) for name in fields})
    return None


def _of_fields(hints: Mapping[str, Any]) -> Maker | None:
    makers = {name: maker for name, hint in hints.items() if (maker := member_maker(hint))}

    def with_members(row: dict[str, Any]) -> dict[str, Any]:
        for name, maker in makers.items():
            try:
                row[name] = maker(row[name])
            except ValueError as error:
                raise ValueError(f"in {name!r}, {error}") from None
        return row

    return with_members if makers else None


def _itself(value: Any) -> Any:
    return value
