"""Tells whether a function still does what it did: by its code, and by all that the code names."""

import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Iterator
from operator import attrgetter, itemgetter
from types import CodeType, ModuleType
from typing import Any

_DEEPEST = 12


def fingerprint(item: object) -> str:
    """The same wherever in its file a function is."""
    return hashlib.sha256(ascii(_described(item, set(), 0)).encode()).hexdigest()[:16]


def _described(item: Any, seen: set[int], depth: int) -> object:
    if isinstance(item, str | bytes | int | float | range | itemgetter | attrgetter | None):
        return ascii(item)
    name = getattr(item, "__qualname__", type(item).__qualname__)
    if id(item) in seen or depth > _DEEPEST:
        return name
    seen.add(id(item))
    parts = [_described(part, seen, depth + 1) for part in list(_parts_of(item))]
    return name, sorted(parts, key=ascii) if isinstance(item, set | frozenset) else parts


def _parts_of(item: Any) -> Iterator[object]:
    if isinstance(item, dict):
        yield from (*item, *item.values())
    elif isinstance(item, list | tuple | set | frozenset):
        yield from item
    elif isinstance(item, CodeType):
        yield from (item.co_code, *item.co_names, *item.co_consts)
    elif isinstance(item, functools.partial):
        yield from (item.func, item.args, item.keywords)
    elif inspect.ismethod(item):
        yield from (item.__func__, item.__self__)
    elif isinstance(item, ModuleType) or _is_pythons_own(item):
        # Not what differs from one process to the next: an address, a path, the environment
        is_steady = not isinstance(item, ModuleType | type(os.environ)) and " at 0x" not in repr(
            item
        )
        yield repr(item) if is_steady else None
    elif inspect.isfunction(item := inspect.unwrap(item)):
        yield from (item.__code__, item.__defaults__, item.__kwdefaults__)
        yield from inspect.getclosurevars(item).nonlocals.values()
        yield from _named_by(item.__code__, item.__globals__)
    else:
        yield type(item)
        yield from (
            part
            for name, part in getattr(item, "__dict__", {}).items()
            if name[:2] != "__" or name == "__call__"
        )


def _named_by(code: CodeType, variables: dict[str, Any]) -> Iterator[object]:
    for value in [variables[name] for name in code.co_names if name in variables]:
        yield value
        if isinstance(value, ModuleType):
            yield from (vars(value)[name] for name in code.co_names if name in vars(value))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _named_by(inner, variables)


def _is_pythons_own(item: Any) -> bool:
    owner = item if inspect.isfunction(item) or isinstance(item, type) else type(item)
    is_cached = hasattr(item, "__wrapped__")
    return str(owner.__module__).partition(".")[0] in sys.stdlib_module_names and not is_cached
