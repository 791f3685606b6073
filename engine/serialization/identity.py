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
from typing import Any

from cartwheel.engine.serialization import notebook, reachability
from cartwheel.engine.serialization.hashing import HashingPickler
from cartwheel.model.job.environment import JobEnvironment
from cartwheel.model.job.request import SIDE_FILES

_METADATA = ("METADATA", "entry_points.txt")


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
        others = dict(_installed_in(root))
        if others.pop(str(path.relative_to(root)), None) is None:
            return None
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
            # The installer's own notes and scripts have the venv's path in them.
            is_note = file.startswith(record.parent.name) and Path(file).name not in _METADATA
            if digest and not (is_note or file.startswith(("../../../bin/", SIDE_FILES))):
                yield file, digest
