"""Plain named tuples, which carry a key's field names to where its own class cannot be imported."""

import functools
import keyword
from collections import namedtuple
from typing import Any


def fields_of(kind: type) -> tuple[str, ...] | None:
    """Return the field names of a named tuple's class, or None for any other class."""
    fields = getattr(kind, "_fields", None) if issubclass(kind, tuple) else None
    is_valid = isinstance(fields, tuple) and all(type(field) is str for field in fields)
    return fields if is_valid else None


def plain_class_of(kind: type) -> type | None:
    """Return the plain class with a named tuple's name and fields, or None for any other class."""
    fields = fields_of(kind)
    return None if fields is None else plain_class(kind.__name__, fields)


@functools.lru_cache(1024)
def plain_class(name: str, fields: tuple[str, ...]) -> type:
    is_valid = name.isidentifier() and not keyword.iskeyword(name)
    make: Any = namedtuple  # mypy wants its arguments to be literals
    kind: type = make(name if is_valid else "Key", fields, rename=True)
    kind.__reduce__ = _reduce  # type: ignore[method-assign, assignment]
    return kind


def is_plain_class(kind: type) -> bool:
    return vars(kind).get("__reduce__") is _reduce


def _reduce(self: Any) -> tuple[Any, ...]:
    return named_tuple, (type(self).__name__, self._fields, tuple(self))


def named_tuple(name: str, fields: tuple[str, ...], items: tuple[Any, ...]) -> Any:
    return tuple.__new__(plain_class(name, fields), items)
