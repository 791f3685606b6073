"""Checks the import table, and that there is no import cycle.

Imports inside functions and under TYPE_CHECKING count too.
"""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import NamedTuple

# Stands for every library but Ray.
LIBRARIES = "libraries"
_SHARED = {"cartwheel.model", "cartwheel.proto", "cartwheel.common", LIBRARIES}
# What each folder may import, besides itself and the standard library. A file follows the rule
# of its deepest folder here.
MAY_IMPORT = {
    # These two run in a job's venv, which has none of our libraries.
    "model": set(),
    "engine": {"cartwheel.model", "cloudpickle"},
    "common": _SHARED,
    "master": _SHARED,
    "master/scheduler": {"cartwheel.model"},
    "worker": _SHARED | {"cartwheel.engine.shuffle.run_file"},
    "client": _SHARED | {"cartwheel.engine.shuffle.run_file"},
    # It reads back what the engine wrote, and is imported only when a table is asked for.
    "client/tables": _SHARED | {"cartwheel.client", "cartwheel.engine"},
    "cartwheel": {LIBRARIES},
    "cartwheel/clusters/ray": {"cartwheel", "ray", LIBRARIES},
    "plugins": {LIBRARIES},
}
# The scheduler does no I/O and reads no clock, so it gets only these of the standard library.
_PURE_MODULES = {
    *("bisect", "collections", "contextlib", "dataclasses", "enum", "fractions", "functools"),
    *("heapq", "itertools", "json", "math", "operator", "statistics", "typing"),
}


class _Import(NamedTuple):
    path: Path
    line: int
    # For `from a import b`, this is "a.b".
    name: str


def violations(root: Path) -> list[str]:
    paths = sorted(
        {path.relative_to(root) for top in MAY_IMPORT for path in (root / top).rglob("*.py")}
    )
    imports = [found for path in paths for found in _imports_in(root, path)]
    forbidden = [
        f"{path}:{line}: {_rule_for(path)}/ may not import {name}"
        for path, line, name in imports
        if not _is_allowed(_rule_for(path), name)
    ]
    return forbidden + _cycles(paths, imports)


def _imports_in(root: Path, path: Path) -> Iterator[_Import]:
    for node in ast.walk(ast.parse((root / path).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (_Import(path, node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = "." * node.level + (node.module or "")
            yield from (_Import(path, node.lineno, f"{origin}.{each.name}") for each in node.names)


def _rule_for(path: Path) -> str:
    return next(folder.as_posix() for folder in path.parents if folder.as_posix() in MAY_IMPORT)


def _installed_name(path: Path) -> str:
    """Return the dotted name of a file or folder: master/service.py is cartwheel.master.service."""
    parts = [part for part in path.with_suffix("").parts if part != "__init__"]
    return ".".join(parts if parts[0] == "cartwheel" else ["cartwheel", *parts])


def _is_allowed(folder: str, name: str) -> bool:
    top, *rest = name.split(".")
    allowed = {_installed_name(Path(folder)), *MAY_IMPORT[folder]}
    if folder == "master/scheduler" and name.startswith("cartwheel.model.clock"):
        return False
    if top in sys.stdlib_module_names:
        return folder != "master/scheduler" or top in _PURE_MODULES
    if any(f"{name}.".startswith(f"{package}.") for package in allowed):
        return True
    if top == "cartwheel":
        is_public = len(rest) <= 1 and not {*rest} & {*MAY_IMPORT, "proto"}
        return folder == "plugins" and is_public
    return LIBRARIES in allowed and top not in ("ray", "")


def _cycles(paths: list[Path], imports: list[_Import]) -> list[str]:
    """Describe the cycles among modules, and those among sibling folders."""
    files = {_installed_name(path): path for path in paths}
    modules: dict[str, set[str]] = defaultdict(set)
    folders: dict[str, set[str]] = defaultdict(set)
    for path, _, name in imports:
        imported = files.get(name) or files.get(name.rpartition(".")[0])
        if imported is None:
            continue
        modules[str(path)].add(str(imported))
        for ours, theirs in zip(path.parents[::-1], imported.parents[::-1], strict=False):
            if ours != theirs:
                folders[f"{ours}/"].add(f"{theirs}/")
                break
    cycles = [*_cycles_in(modules), *_cycles_in(folders)]
    return [f"an import cycle: {' -> '.join(cycle)}" for cycle in cycles]


def _cycles_in(graph: dict[str, set[str]]) -> Iterator[list[str]]:
    """Yield cycles, and cut one edge of each, until none is left."""
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            cycle = error.args[1][::-1]
            graph[cycle[0]].remove(cycle[1])
            yield cycle


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path())) or None)
