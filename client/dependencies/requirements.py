"""Reads the dependencies that a plugin declares, in a header, a project or a requirements file."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomli_w
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cartwheel.client.dependencies.lock_files import LOCK_NAMES, Pins, pins_in, sha256s_in
from cartwheel.client.dependencies.toml import Table, read_pyproject, setting
from cartwheel.client.dependencies.uv import linked_folders, local_path, names_default
from cartwheel.client.wheels.reader import WheelContents
from cartwheel.model.errors import InvalidRequest

_HEADER = re.compile(r"(?m)^# /// script[ \t]*\n((?:#(?: .*)?\n)*?)# ///[ \t]*$")
_HEADER_BEGINS = re.compile(r"(?mi)^#\s*///\s*script")
_OPTION_WITH_PATH = re.compile(r"(-[rcf]|--requirements?|--constraints?|--find-links)[ =]*(\S+)")
_NAMES_INDEX = re.compile(r"(?m)^\s*(-i|--index-url|--no-index)\b")

_IN_HEADER = 'at the top of the plugin:\n\n# /// script\n# dependencies = ["NAME"]\n# ///'
_IN_PYPROJECT = 'in pyproject.toml:\n\n[project]\ndependencies = ["NAME"]'
_IN_REQUIREMENTS = "in a requirements.txt in the plugin's folder:\n\nNAME"
IN_CALL = 'in the call:\n\ncartwheel.Plugin(..., requirements=["NAME"])'


@dataclass(frozen=True)
class Declaration:
    """The dependencies that a plugin declares. Its repr is part of a resolution's cache key."""

    folder: Path
    # Tells the plugin's author how to add a dependency.
    hint: str
    # What uv reads: a file of the user's, or the text of a pyproject.toml. None needs nothing.
    source: Path | str | None = None
    requires_python: str = ""
    pins: Pins = field(default_factory=Pins)
    # What the user's files held, if `source` is one, so that an edit changes the cache key
    contents: object = None
    # Local folders of wheels, a change to which calls for a new resolution
    watched: tuple[Path, ...] = ()
    has_uv_settings: bool = False
    names_index: bool = False


def listed(
    requirements: Iterable[str],
    folder: Path,
    hint: str = _IN_PYPROJECT,
    requires_python: str = "",
    pins: Pins | None = None,
    uv_settings: Table | None = None,
) -> Declaration:
    needed = [text for text in requirements if _is_needed(text)]
    project = {"name": "cartwheel-plugin", "version": "0", "dependencies": needed}
    uv_settings = uv_settings or {}
    source = tomli_w.dumps({"project": project, "tool": {"uv": uv_settings}})
    return Declaration(
        folder,
        hint,
        source if needed else None,
        requires_python,
        pins or Pins(),
        watched=tuple(linked_folders(uv_settings, folder)),
        has_uv_settings=bool(uv_settings),
        names_index=names_default(uv_settings),
    )


def parse_requirement(text: str) -> Requirement:
    try:
        return Requirement(text)
    except (InvalidRequirement, TypeError) as error:
        raise InvalidRequest(
            f"{text!r} is not a requirement. Write one like numpy>=2:\n{error}"
        ) from None


def _is_needed(text: str) -> bool:
    """Pass over Cartwheel, which the worker provides, and extras, which a job never asks for."""
    requirement = parse_requirement(text)
    is_optional = re.search(r"(^|and )extra == \S+$", str(requirement.marker))
    return canonicalize_name(requirement.name) != "cartwheel" and not is_optional


def of_script(script: Path) -> Declaration:
    """Read a PEP 723 header. uv can too, but would take a path dependency from an index."""
    text = script.read_text(encoding="utf-8-sig", errors="replace")
    folder = script.resolve().parent
    headers = _HEADER.findall(text)
    if len(headers) != len(_HEADER_BEGINS.findall(text)) or len(headers) > 1:
        raise InvalidRequest(
            f"{script} must have one header: `# /// script`, lines that begin `# `, then `# ///`"
        )
    try:
        header = tomllib.loads(re.sub(r"(?m)^# ?", "", "".join(headers)))
    except tomllib.TOMLDecodeError as error:
        raise InvalidRequest(
            f"the header of {script} is not valid TOML ({error}). Fix it"
        ) from None
    if unknown := header.keys() - {"dependencies", "requires-python", "tool"}:
        raise InvalidRequest(
            f"the header of {script} has {min(unknown)!r}. Use dependencies or requires-python"
        )
    lock = script.with_name(f"{script.name}.lock")
    return listed(
        setting(header, "dependencies", list[str]()),
        folder,
        _IN_HEADER,
        setting(header, "requires-python", ""),
        pins_in(lock) if lock.exists() else None,
        _with_absolute_paths(setting(header, "tool.uv", {}), folder),
    )


def _with_absolute_paths(item: Any, folder: Path, name: str = "") -> Any:
    if isinstance(item, dict):
        return {key: _with_absolute_paths(value, folder, key) for key, value in item.items()}
    if isinstance(item, list):
        return [_with_absolute_paths(part, folder, name) for part in item]
    is_place = name in ("path", "find-links") and isinstance(item, str)
    return str(local_path(item, folder) or item) if is_place else item


def of_folder(folder: Path, built: WheelContents | None = None) -> Declaration:
    """Read a folder's declaration. If a backend has `built` it, the wheel's metadata counts."""
    settings = read_pyproject(folder)
    project: Table = setting(settings, "project", {})
    requires = setting(project, "dependencies", list[str]())
    python = setting(project, "requires-python", "")
    if built:
        requires = built.requires
        python = built.requires_python
    pins = _pins_of(folder)
    if not any(map(_is_needed, requires)) and (folder / "requirements.txt").exists():
        return _of_requirements_file(folder / "requirements.txt", python, pins)
    hint = _IN_PYPROJECT if project or built else _IN_REQUIREMENTS
    declaration = listed(requires, folder, hint, python, pins)
    if declaration.source and ("dependencies" in project or setting(settings, "tool.poetry", {})):
        # uv reads the file in place, where its sources and relative paths mean what they should.
        return replace(declaration, source=folder / "pyproject.toml", contents=settings)
    return declaration


def computes_requirements(folder: str) -> bool:
    """Return whether only the project's backend knows what the project requires."""
    project = read_pyproject(Path(folder)).get("project")
    return not project or "dependencies" in project.get("dynamic", ())


def _pins_of(folder: Path) -> Pins:
    locks = [folder / name for name in LOCK_NAMES]
    for parent in folder.parents:
        pyproject = parent / "pyproject.toml"
        if pyproject.is_file() and b"tool.uv.workspace" in pyproject.read_bytes():
            locks.append(parent / "uv.lock")
    return next((pins_in(lock) for lock in locks if lock.is_file()), Pins())


def _of_requirements_file(path: Path, requires_python: str, pins: Pins) -> Declaration:
    texts: dict[Path, str] = {}
    folders: list[Path] = []
    unread = [path]
    while unread:
        file = unread.pop().resolve()
        if file in texts or not file.is_file():
            continue  # uv reports one that is missing
        texts[file] = file.read_text(encoding="utf-8-sig", errors="replace")
        for line in _lines(texts[file]):
            if option := _OPTION_WITH_PATH.match(line):
                place = local_path(option[2], file.parent)
                if place and option[1] in ("-f", "--find-links"):
                    folders.append(place)
                elif place:
                    unread.append(place)
            elif (hashes := sha256s_in(line)) and (name := re.match(r"[\w.-]+", line)):
                pins.hashes.setdefault(canonicalize_name(name[0]), []).extend(hashes)
    is_empty = all(
        re.fullmatch(r"cartwheel([ <>=~!].*)?", line) for line in _lines(texts[path.resolve()])
    )
    return Declaration(
        path.parent,
        _IN_REQUIREMENTS,
        None if is_empty else path,
        requires_python,
        pins,
        contents=[(str(file), file.read_bytes()) for file in texts],
        watched=tuple(folders),
        names_index=any(map(_NAMES_INDEX.search, texts.values())),
    )


def _lines(text: str) -> Iterator[str]:
    """Yield the lines of a requirements file, joined where they continue, without comments."""
    lines = text.replace("\\\n", " ").split("\n")
    return filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in lines))
