"""The files of a plugin that has no build backend: a script, a plain folder or a package."""

import keyword
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from cartwheel.client.packaging.file_filter import FileChooser
from cartwheel.client.packaging.static_analysis import imported_names
from cartwheel.model.errors import InvalidRequest

# Each path in the wheel, and the file that goes there
Files = dict[str, Path]

# The worker brings its own.
_PROVIDED = "cartwheel"


def top_name(path: str) -> str:
    return re.split(r"[/.]", path)[0]


def module_name(name: str) -> str:
    """A name that can be imported, and that nothing in a job's venv has already."""
    name = re.sub(r"\W", "_", name)
    taken = name in sys.stdlib_module_names or name == _PROVIDED or name.startswith("__")
    return f"plugin_{name}" if taken or keyword.iskeyword(name) or not name.isidentifier() else name


def with_siblings(
    files: Files, folder: Path, chooser: FileChooser, also: Iterable[str] = ()
) -> Files:
    """These files, and all that they, or `also`, would import from `folder` if run there."""
    files, seen = dict(files), {_PROVIDED, *map(top_name, files)}
    wanted = set(also) | _imported_by(files)
    while wanted:
        wanted.remove(dotted := min(wanted))
        if (name := top_name(dotted)) in seen or not (sibling := _sibling(folder, dotted, chooser)):
            continue
        seen.add(name)
        # A script called random.py that imports random means the real one.
        if not (name in sys.stdlib_module_names and set(sibling.values()) <= set(files.values())):
            files |= sibling
            wanted |= _imported_by(sibling)
    return files


def folder_files(folder: Path, package: str | None, chooser: FileChooser) -> Files:
    """All its files, importable as they are when it is the working directory or, too, a package."""
    files = chooser.files_in(folder)
    loose = {n: f for n, f in files.items() if top_name(n) not in (_PROVIDED, "__init__")}
    if package is None:
        return loose
    packaged = {f"{package}/{name}": file for name, file in files.items()}
    own_names = {top_name(name) for name in loose if name.endswith(".py")} - {package}
    if (own_names - sys.stdlib_module_names).intersection(map(top_name, _imported_by(files))):
        return {n: f for n, f in loose.items() if top_name(n) != package} | packaged
    return packaged


def refuse_hiding_the_standard_library(files: Files) -> None:
    """Beside a script such a module wins, but in a venv it loses: the job would run other code."""
    hiding = {
        n for n in sys.stdlib_module_names if f"{n}.py" in files or f"{n}/__init__.py" in files
    }
    if hiding and (clash := hiding.intersection(map(top_name, _imported_by(files)))):
        raise InvalidRequest(
            f"the plugin's module {min(clash)!r} has the name of one in Python's standard "
            "library, which a job would import instead. Rename it"
        )


def _imported_by(files: Files) -> set[str]:
    return {
        name for file in files.values() if file.suffix == ".py" for name in imported_names(file)
    }


def _sibling(folder: Path, dotted: str, chooser: FileChooser) -> Files:
    """What importing it would find there, in Python's order of preference."""
    name, inner, *_ = (*dotted.split("."), "")
    package, module = folder / name, folder / f"{name}.py"
    if not (package / "__init__.py").is_file():
        if module.is_file():
            return {module.name: module.resolve()}
        # `import datasets` means a library, not the folder of that name, unless it reaches into it.
        reaches_in = inner and (
            (package / f"{inner}.py").is_file() or any((package / inner).glob("*.py"))
        )
        if not reaches_in or name in sys.stdlib_module_names:
            return {}
    return chooser.files_in(package, f"{name}/")
