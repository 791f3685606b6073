"""Finds the files of a plugin that has no build backend: a script, a plain folder or a package."""

import keyword
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from cartwheel.client.packaging.file_filter import FileFilter
from cartwheel.client.packaging.static_analysis import imported_names
from cartwheel.model.errors import InvalidRequest

# Each path in the wheel, and the file that goes there
SourceFiles = dict[str, Path]

# The worker provides this package, so it never ships.
_PROVIDED = "cartwheel"
_STANDARD_LIBRARY = Path(os.__file__).parent


def top_name(path: str) -> str:
    return re.split(r"[/.]", path)[0]


def importable_name(name: str) -> str:
    """Turn a name into one that can be imported, and that nothing in a job's venv has already."""
    name = re.sub(r"\W", "_", name)
    taken = name in sys.stdlib_module_names or name == _PROVIDED or name.startswith("__")
    return f"plugin_{name}" if taken or keyword.iskeyword(name) or not name.isidentifier() else name


def is_user_code(path: Path) -> bool:
    """Return whether a module at this path is neither installed nor part of Python."""
    if "site-packages" in path.parts or "dist-packages" in path.parts:
        return False
    return not path.is_relative_to(_STANDARD_LIBRARY) and path.exists()


def import_root(module: ModuleType) -> Path | None:
    """Return the folder that the module was imported from, if it is the user's code."""
    file = getattr(module, "__file__", None)
    if not file or module.__name__.partition(".")[0] == _PROVIDED or not is_user_code(Path(file)):
        return None
    depth = len(module.__package__.split(".")) if module.__package__ else 0
    return Path(file).absolute().parents[depth]


def with_siblings(
    files: SourceFiles, folder: Path, file_filter: FileFilter, also: Iterable[str] = ()
) -> SourceFiles:
    """Add the modules named in `also`, and all that the files would import from `folder`."""
    files = dict(files)
    seen = {_PROVIDED, *map(top_name, files)}
    wanted = set(also) | _imported_by(files)
    while wanted:
        dotted = min(wanted)
        wanted.remove(dotted)
        name = top_name(dotted)
        sibling = {} if name in seen else _sibling(folder, dotted, file_filter)
        if not sibling:
            continue
        seen.add(name)
        # A script called random.py that imports random means the real one.
        if not (name in sys.stdlib_module_names and set(sibling.values()) <= set(files.values())):
            files |= sibling
            wanted |= _imported_by(sibling)
    return files


def folder_files(folder: Path, file_filter: FileFilter) -> SourceFiles:
    """Lay out a folder's files so that imports work as when it is the working directory.

    A folder with an __init__.py ships as a package. If it also imports its own modules by their
    bare names, it ships both ways.
    """
    files = file_filter.files_in(folder)
    loose = {n: f for n, f in files.items() if top_name(n) not in (_PROVIDED, "__init__")}
    if not (folder / "__init__.py").is_file():
        return loose
    package = importable_name(folder.name)
    packaged = {f"{package}/{name}": file for name, file in files.items()}
    bare_names = {top_name(name) for name in loose if name.endswith(".py")} - {package}
    if (bare_names - sys.stdlib_module_names).intersection(map(top_name, _imported_by(files))):
        return {n: f for n, f in loose.items() if top_name(n) != package} | packaged
    return packaged


def refuse_hiding_the_standard_library(files: SourceFiles) -> None:
    """Refuse a module with a standard name: it wins beside a script, but loses in a venv."""
    hiding = {
        n for n in sys.stdlib_module_names if f"{n}.py" in files or f"{n}/__init__.py" in files
    }
    if hiding and (clash := hiding.intersection(map(top_name, _imported_by(files)))):
        raise InvalidRequest(
            f"the plugin's module {min(clash)!r} has the name of one in Python's standard "
            "library, which a job would import instead. Rename it"
        )


def _imported_by(files: SourceFiles) -> set[str]:
    sources = (file.read_bytes() for file in files.values() if file.suffix == ".py")
    return {name for source in sources for name in imported_names(source)}


def _sibling(folder: Path, dotted: str, file_filter: FileFilter) -> SourceFiles:
    """Return the files that importing the name would find in the folder, as Python looks."""
    name, _, rest = dotted.partition(".")
    inner = top_name(rest)
    package = folder / name
    module = folder / f"{name}.py"
    if not (package / "__init__.py").is_file():
        if module.is_file():
            return {module.name: module.resolve()}
        # `import datasets` means a library, not the folder of that name, unless it reaches into it.
        reaches_in = inner and (
            (package / f"{inner}.py").is_file() or any((package / inner).glob("*.py"))
        )
        if not reaches_in or name in sys.stdlib_module_names:
            return {}
    return file_filter.files_in(package, f"{name}/")
