"""Tells `--reuse` whether a function is the same as in an earlier job.

A task gets a pickle and a wheel, so its behaviour follows from those. A fingerprint covers the
pickle, and has the names from which the wheel's source is reached. It also covers what the user's
modules have computed on import, such as today's date, as far as that can be pickled.
"""

import hashlib
import inspect
import os
from collections.abc import Iterable
from contextlib import suppress
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, TypeVar

from cartwheel.engine import own_cloudpickle as cloudpickle
from cartwheel.engine.serialization import notebook, reachability
from cartwheel.engine.serialization.hashing import HashingPickler
from cartwheel.engine.serialization.pickler import Pickler, package_of

# How far to look into a value that cannot be pickled whole
_DEEPEST_SEARCH = 6
_OWN_VARIABLES = ("PATH", "TMPDIR")


class Fingerprint(NamedTuple):
    # The code alone is only for saying what has changed.
    code: str
    whole: str
    names: frozenset[str]


def fingerprint_of(item: object, packages: tuple[str, ...]) -> Fingerprint | None:
    """Return None if in doubt. `packages` are the top-level names of the user's code."""
    with suppress(Exception):
        return _FingerprintPickler(packages).fingerprint(item)
    return None


class _FingerprintPickler(HashingPickler):
    """Also goes into the user's classes and modules, which a pickle only names."""

    def __init__(self, packages: tuple[str, ...]) -> None:
        super().__init__(packages)
        self._code = hashlib.sha256()
        self._modules: list[ModuleType] = []
        self._classes: set[str] = set()
        # The order of a notebook's sets differs with each start of its process.
        self._set_types = (set, frozenset) if notebook.MODULE in packages else ()
        self._sorted_sets: dict[int, object] = {}
        # So that no other set gets the id of one of those
        self._held: list[object] = []

    def fingerprint(self, item: object) -> Fingerprint:
        whole = self.digest(item)
        seen: set[tuple[str, str]] = set()
        while variables := {
            (module.__name__, name): vars(module)[name]
            for module in self._modules
            for name in sorted(self.names & vars(module).keys())
            if (module.__name__, name) not in seen and not name.startswith("__")
        }:
            seen.update(variables)
            whole = self.digest(
                {place: self._picklable_part(one) for place, one in variables.items()}
            )
        return Fingerprint(self._code.hexdigest(), whole, frozenset(self.names))

    def persistent_id(self, item: Any) -> object:
        kind = type(item)
        if kind in self._set_types:
            if id(item) not in self._sorted_sets:
                self._sorted_sets[id(item)] = kind, sorted(item, key=repr)
                self._held.append(item)
            return self._sorted_sets[id(item)]
        if kind is str and ":" in item:  # pydantic refers to a class by its name and address
            name, _, address = item.partition(":")
            if name in self._classes and address.isdigit():
                return name
        return super().persistent_id(item)

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, type) and hasattr(item, "__pydantic_core_schema__"):
            self._classes.add(f"{item.__module__}.{item.__qualname__}")
        if isinstance(item, TypeVar):  # whose pickle has a random id
            return object, (), (item.__name__, item.__bound__, item.__constraints__)
        if isinstance(item, CodeType):
            texts = [constant for constant in item.co_consts if isinstance(constant, str)]
            self._code.update(item.co_code + ascii(item.co_names).encode())
            # A function's first constant is its docstring, if it has one.
            self.names.update(reachability.words_in(t for t in texts if t is not item.co_consts[0]))
        elif package_of(item) in self._packages and (parts := self._inside(item)) is not None:
            self.names.add(name := getattr(item, "__qualname__", item.__name__))
            return object, (), (getattr(item, "__module__", ""), name, parts)
        return super().reducer_override(item)

    def _inside(self, item: Any) -> list[object] | None:
        """Return what a module, class or wrapped function holds, if a pickle would only name it."""
        if isinstance(item, ModuleType):
            self._modules.append(item)
            return []
        if inspect.isfunction(item) or not (isinstance(item, type) or inspect.isroutine(item)):
            return None
        if inspect.ismethod(item) or not cloudpickle._lookup_module_and_qualname(item):
            return None
        held = {
            name: self._picklable_part(part)
            for name, part in getattr(item, "__dict__", {}).items()
            # Libraries keep their own data under such names, and some of it has addresses in it.
            if not name.startswith("__") or inspect.isroutine(part)
        }
        return [getattr(item, "__bases__", ()), held]

    def _contents_of(self, function: Any) -> list[Any]:
        contents = super()._contents_of(function)
        # What goes by value has been pickled already.
        if cloudpickle._lookup_module_and_qualname(function):
            contents = [
                {name: self._picklable_part(one) for name, one in part.items()}
                if isinstance(part, dict)
                else self._picklable_part(part)
                for part in contents
            ]
        else:  # it may have no source that counts
            contents.append(self._picklable_part(function.__annotations__))
        return [function.__qualname__, *contents]

    def _picklable_part(self, value: Any, depth: int = _DEEPEST_SEARCH) -> object:
        """Leave out a lock or a connection. A task makes its own, from source that does count."""
        if value is os.environ:  # whose paths differ from job to job
            return sorted(pair for pair in value.items() if pair[0] not in _OWN_VARIABLES)
        with suppress(Exception):
            Pickler(SimpleNamespace(write=id), protocol=5).dump(value)
            return value
        with suppress(Exception):
            if depth:
                return [self._picklable_part(part, depth - 1) for part in self._parts_of(value)]
        return None

    def _parts_of(self, value: Any) -> Iterable[object]:
        """A library's own objects are not entered, since a connection differs each time."""
        if isinstance(value, dict):
            return [*value, *value.values()]
        if isinstance(value, list | tuple):
            return value
        if package_of(type(value)) in (*self._packages, "builtins", "functools", "types"):
            return tuple(value.__reduce_ex__(5)[1:3])
        return ()
