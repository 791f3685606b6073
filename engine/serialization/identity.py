"""Tells whether a format or a grouping is still the same, so that old and new tasks may be mixed.

Its identity is the values that it holds and, if it has the user's code in it, all source that this
code could reach, the packages and the environment. Equal identities mean equal behaviour. Different
ones may mean nothing, and then only cost time.
"""

import ast
import csv
import dataclasses
import dis
import functools
import hashlib
import importlib
import inspect
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

from cartwheel.engine import own_cloudpickle as cloudpickle
from cartwheel.engine.serialization import notebook, reachability
from cartwheel.engine.serialization.pickler import Pickler, package_of
from cartwheel.engine.stable_names import reduce_by_stable_name
from cartwheel.model.job.environment import JobEnvironment
from cartwheel.model.job.request import SIDE_FILES

# What a code object does, without where in its file it is
_BEHAVIOUR = (
    *("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags", "co_exceptiontable"),
)


class Identities:
    def __init__(self, environment: JobEnvironment) -> None:
        self._environment = environment
        self._source_for = functools.cache(self._reachable_source)

    def of(self, item: object, *, by_values: bool = False) -> str:
        """Return the item's identity.

        `by_values` leaves the source out, if the item's functions and values are all that it uses.
        """
        environment = self._environment
        values = _HashingPickler(self._environment.plugin.packages)
        try:
            parts: list[object] = [values.digest(item)]
            if values.has_functions or values.has_users_code:
                parts.append(environment.env_edits)
            if values.has_users_code and not (by_values and values.covers_all_user_code):
                parts += [environment.dependencies, self._source_for(frozenset(values.names))]
        except Exception:  # in doubt, so it is the same only while nothing at all has changed
            return digest_of(environment.identity)
        return digest_of(*parts)

    def _reachable_source(self, names: frozenset[str]) -> str:
        if self._module is None or not reachability.LOOKUPS.isdisjoint(names):
            return digest_of(self._environment.user_wheels)
        others, tree = self._module
        return digest_of(others, [*map(ast.dump, reachability.within_reach(tree, names))])

    @functools.cached_property
    def _module(self) -> tuple[str, ast.Module] | None:
        """A digest of the other shipped files and the job's parsed module, or None if in doubt."""
        name = self._environment.plugin.module
        path = Path(str(importlib.import_module(name).__file__))
        is_package = path.stem == "__init__"
        root = path.parents[name.count(".") + is_package]
        others = {file: digest for file, digest in _installed_in(root) if root / file != path}
        if name == notebook.MODULE:  # its functions are values, and have no source
            others[notebook.PICKLE] = digest_of(notebook.settings_in(root / notebook.PICKLE))
        tree = ast.parse(path.read_bytes() if name != notebook.MODULE else "")
        code = (ast.parse((root / file).read_bytes()) for file in others if file.endswith(".py"))
        is_open = reachability.looks_up_dynamically(tree) or any(
            reachability.may_use(module, name, is_package=is_package) for module in (tree, *code)
        )
        return None if is_open else (digest_of(sorted(others.items())), tree)


def digest_of(*parts: object) -> str:
    """Hash plain data. A dataclass counts by its values alone, so that it may be renamed."""
    return hashlib.sha256(json.dumps(parts, default=_as_json).encode()).hexdigest()[:32]


def _as_json(part: Any) -> object:
    return dataclasses.astuple(part) if dataclasses.is_dataclass(type(part)) else ascii(part)


def _installed_in(root: Path) -> Iterator[tuple[str, str]]:
    """Yield the user's files and their hashes, except side files, which a resume cannot change."""
    for record in root.glob("*.dist-info/RECORD"):
        for file, digest, _ in csv.reader(record.read_text("utf-8").splitlines()):
            if digest and not file.startswith((record.parent.name, "..", SIDE_FILES)):
                yield file, digest


class _HashingPickler(Pickler):
    """Pickles into a hash, and goes into the plugin's functions where a pickle would name them."""

    def __init__(self, packages: tuple[str, ...]) -> None:
        self._packages = packages
        self._hash = hashlib.sha256()
        super().__init__(SimpleNamespace(write=self._hash.update), protocol=5)
        self.has_functions = self.has_users_code = False
        self.names: set[str] = set()
        self._names_users_code = False

    @property
    def covers_all_user_code(self) -> bool:
        """Whether the digest covers all of the user's code and files that the item can reach."""
        return not self._names_users_code and reachability.LOOKUPS.isdisjoint(self.names)

    def digest(self, item: object) -> str:
        self.dump(item)
        return self._hash.hexdigest()[:32]

    def persistent_id(self, item: object) -> str | None:
        """Make a path in the venv relative, since `__file__` differs from venv to venv."""
        if isinstance(item, str | PurePath) and str(item).startswith(sys.prefix + os.sep):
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
            return object, (), _contents_of(item)
        self._names_users_code |= is_users
        reduced = super().reducer_override(item)
        if isinstance(item, type) and isinstance(reduced, tuple) and len(reduced) > 2:
            # A class that goes by value, whose last two arguments only tell copies apart
            return object, (), (reduced[1][:-2], reduced[2])
        return reduced


def _contents_of(function: Any) -> list[object]:
    used = sorted(cloudpickle._extract_code_globals(function.__code__))
    return [
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        vars(function),
        [cloudpickle._get_cell_contents(cell) for cell in function.__closure__ or ()],
        {name: function.__globals__[name] for name in used if name in function.__globals__},
    ]
