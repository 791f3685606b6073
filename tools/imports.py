"""The import table: which folder may use which."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

_SHARED = {"cartwheel.model", "cartwheel.proto", "cartwheel.common"}
MAY_IMPORT = {
    "model": set(),
    "engine": {"cartwheel.model", "cloudpickle"},
    "common": {"cartwheel.model", "cartwheel.proto"},
    "master": _SHARED,
    "worker": _SHARED | {"cartwheel.engine.shuffle.run_file"},
    "client": _SHARED | {"cartwheel.engine.shuffle.run_file"},
    "plugins": set(),
}
# These run in a job's venv, where no other library is installed.
NO_OTHER_LIBRARIES = {"model", "engine"}
IMPORT_RAY = "cartwheel/clusters/ray/"


def _imports(path: Path) -> Iterator[tuple[int, str]]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = "cartwheel.relative" if node.level else node.module
            yield from ((node.lineno, f"{origin}.{alias.name}") for alias in node.names)


def _is_allowed(folder: str, name: str) -> bool:
    top, *rest = name.split(".")
    allowed = {f"cartwheel.{folder}", *MAY_IMPORT[folder]}
    if top in sys.stdlib_module_names or any(f"{name}.".startswith(f"{ok}.") for ok in allowed):
        return True
    if top != "cartwheel":
        return folder not in NO_OTHER_LIBRARIES
    return folder == "plugins" and len(rest) <= 1 and not {*rest} & {*MAY_IMPORT, "proto"}


def violations(root: Path) -> list[str]:
    importing_ray = [
        f"{path.relative_to(root)}:{line}: only {IMPORT_RAY} may import {name}"
        for folder in ("cartwheel", *MAY_IMPORT)
        for path in sorted((root / folder).rglob("*.py"))
        for line, name in _imports(path)
        if name.partition(".")[0] == "ray" and IMPORT_RAY not in path.as_posix()
    ]
    return importing_ray + [
        f"{path.relative_to(root)}:{line}: {folder}/ may not import {name}"
        for folder in MAY_IMPORT
        for path in sorted((root / folder).rglob("*.py"))
        for line, name in _imports(path)
        if not _is_allowed(folder, name)
    ]
