"""Tells whether a format or a grouping is still the same, so that old and new tasks may be mixed.

Its identity is the values that it holds and, if it has the user's code in it, all source that this
code could reach, the packages and the environment. Equal identities mean equal behaviour. Different
ones may mean nothing, and then only cost time.
"""

import ast
import csv
import dataclasses
import functools
import hashlib
import importlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cartwheel.engine.serialization import notebook, reachability
from cartwheel.engine.serialization.hashing import HashingPickler
from cartwheel.model.job.environment import JobEnvironment
from cartwheel.model.job.request import SIDE_FILES

_METADATA = ("METADATA", "entry_points.txt")


class _JobModule(NamedTuple):
    tree: ast.Module
    is_package: bool
    # A digest of the other shipped files
    other_files: str
    others_load_by_name: bool


class Identities:
    def __init__(self, environment: JobEnvironment) -> None:
        self._environment = environment
        self._source_for = functools.cache(self._reachable_source)

    def of(self, item: object, *, by_values: bool = False) -> str:
        """Return the item's identity.

        `by_values` leaves the source out, if the item's functions and values are all that it uses.
        """
        environment = self._environment
        values = HashingPickler(self._environment.plugin.packages)
        try:
            parts: list[object] = [values.digest(item)]
            if values.has_functions or values.has_users_code:
                parts.append(environment.env_edits)
            if values.has_users_code and not (by_values and values.covers_all_user_code):
                parts += [environment.dependencies, self._source_for(frozenset(values.names))]
        except Exception:  # in doubt, so it is the same only while nothing at all has changed
            return digest_of(environment.identity)
        return digest_of(*parts)

    def of_source(self, names: frozenset[str]) -> str:
        """Return the identity of what runs on import, and of all that these names lead to."""
        try:
            return self._source_for(names)
        except Exception:  # such as a module that is compiled
            return digest_of(self._environment.user_wheels)

    def _reachable_source(self, names: frozenset[str]) -> str:
        module = self._module
        if module and (
            module.others_load_by_name
            or any(map(reachability.loads_by_name, reachability.within_reach(module.tree, names)))
        ):
            names |= reachability.loadable_functions(module.tree)
        if module is None or self._is_open(module, names):
            return digest_of(self._environment.user_wheels)
        reached = reachability.within_reach(module.tree, names)
        return digest_of(module.other_files, [*map(ast.dump, reached)])

    def _is_open(self, module: _JobModule, names: frozenset[str]) -> bool:
        """Return whether these names may lead to any of the module's functions."""
        name = self._environment.plugin.module
        if name == notebook.MODULE:
            return not reachability.LOOKUPS.isdisjoint(names)
        # Flow may hand on what it has looked up.
        used = reachability.within_reach(module.tree, names | {"Flow"})
        return reachability.looks_up_dynamically(used) or any(
            reachability.may_use(part, name, is_package=module.is_package) for part in used
        )

    @functools.cached_property
    def _module(self) -> _JobModule | None:
        """None if in doubt, as when another file may use the module's functions."""
        name = self._environment.plugin.module
        path = Path(str(importlib.import_module(name).__file__))
        is_package = path.stem == "__init__"
        root = path.parents[name.count(".") + is_package]
        others = dict(_installed_in(root))
        if others.pop(str(path.relative_to(root)), None) is None:
            return None
        if name == notebook.MODULE:  # its functions are values, and have no source
            others[notebook.PICKLE] = digest_of(notebook.settings_in(root / notebook.PICKLE))
        tree = reachability.as_imported(path.read_bytes() if name != notebook.MODULE else b"")
        load_by_name = False
        for file in (root / file for file in others if file.endswith(".py")):
            code = reachability.as_imported(file.read_bytes())
            if reachability.may_use(code, name, is_package=is_package):
                return None
            load_by_name |= reachability.loads_by_name(code)
        return _JobModule(tree, is_package, digest_of(sorted(others.items())), load_by_name)


def digest_of(*parts: object) -> str:
    """Hash plain data. A dataclass counts by its values alone, so that it may be renamed."""
    return hashlib.sha256(json.dumps(parts, default=_as_json).encode()).hexdigest()[:32]


def _as_json(part: Any) -> object:
    return dataclasses.astuple(part) if dataclasses.is_dataclass(type(part)) else ascii(part)


def _installed_in(root: Path) -> Iterator[tuple[str, str]]:
    """Yield the user's files and their hashes, except side files, which a resume cannot change."""
    for record in root.glob("*.dist-info/RECORD"):
        for file, digest, _ in csv.reader(record.read_text("utf-8").splitlines()):
            # The installer's own notes and scripts have the venv's path in them.
            is_note = file.startswith(record.parent.name) and Path(file).name not in _METADATA
            if digest and not (is_note or file.startswith(("../../../bin/", SIDE_FILES))):
                yield file, digest
