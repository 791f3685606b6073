"""Pickles functions and values into a digest, which does not depend on where their code stands."""

import dis
import hashlib
import inspect
import os
import sys
from pathlib import PurePath
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

from cartwheel.engine import own_cloudpickle as cloudpickle
from cartwheel.engine.serialization import reachability
from cartwheel.engine.serialization.pickler import Pickler, package_of
from cartwheel.engine.stable_names import reduce_by_stable_name

# What a code object does, without where in its file it is
_BEHAVIOUR = (
    *("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags", "co_exceptiontable"),
)
_PATHS = (str, PurePath)


class HashingPickler(Pickler):
    """Pickles into a hash, and goes into the plugin's functions where a pickle would name them."""

    def __init__(self, packages: tuple[str, ...]) -> None:
        self._packages = packages
        self._hash = hashlib.sha256()
        super().__init__(SimpleNamespace(write=self._hash.update), protocol=5)
        self.has_functions = self.has_users_code = False
        self.names: set[str] = set()
        self._names_users_code = False
        self._venv = sys.prefix + os.sep

    @property
    def covers_all_user_code(self) -> bool:
        """Whether the digest covers all of the user's code and files that the item can reach."""
        return not self._names_users_code and reachability.LOOKUPS.isdisjoint(self.names)

    def digest(self, item: object) -> str:
        self.dump(item)
        return self._hash.hexdigest()[:32]

    def persistent_id(self, item: Any) -> object:
        """Make a path in the venv relative, since `__file__` differs from venv to venv."""
        if isinstance(item, _PATHS) and str(item).startswith(self._venv):
            self.has_users_code = self._names_users_code = True
            return str(item).removeprefix(sys.prefix)
        return None

    def reducer_override(self, item: Any) -> Any:
        if stable := reduce_by_stable_name(item):
            return stable
        if isinstance(item, CodeType):
            self.names.update(item.co_names)
            self._names_users_code |= dis.opmap["IMPORT_NAME"] in item.co_code[::2]
            return object, (), [getattr(item, name) for name in _BEHAVIOUR]
        is_named = isinstance(item, type | ModuleType) or inspect.isroutine(item)
        package = package_of(item if is_named else type(item))
        is_users = package != "cartwheel" and package not in sys.stdlib_module_names
        self.has_functions |= package != "cartwheel" and is_named and not isinstance(item, type)
        self.has_users_code |= is_users
        if is_named and package != "cartwheel":
            self.names.add(getattr(item, "__qualname__", ""))
        if inspect.isfunction(item) and (
            package in self._packages or not cloudpickle._lookup_module_and_qualname(item)
        ):
            self.has_users_code |= package != "cartwheel"
            return object, (), self._contents_of(item)
        self._names_users_code |= is_users
        reduced = super().reducer_override(item)
        if isinstance(item, type) and isinstance(reduced, tuple) and len(reduced) > 2:
            # A class that goes by value, whose last two arguments only tell copies apart
            return object, (), (reduced[1][:-2], reduced[2])
        return reduced

    def _contents_of(self, function: Any) -> list[Any]:
        used = sorted(cloudpickle._extract_code_globals(function.__code__))
        return [
            function.__code__,
            function.__defaults__,
            function.__kwdefaults__,
            vars(function),
            [cloudpickle._get_cell_contents(cell) for cell in function.__closure__ or ()],
            {name: function.__globals__[name] for name in used if name in function.__globals__},
        ]
