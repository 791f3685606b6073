"""What a plugin says that it needs, wherever it says so."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomli_w
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cartwheel.client.dependencies.index_config import local_path, names_default
from cartwheel.client.dependencies.lock_files import (
    LOCK_NAMES,
    Pins,
    pins_in,
    read_toml,
    setting,
    sha256s_in,
)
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
class Declared:
    """uv reads `source`: a file of the user's, or the text of a pyproject.toml. None needs nothing.

    `identity` and the `watched` files change whenever a resolution could.
    """

    folder: Path
    declaring: str
    source: Path | str | None = None
    requires_python: str = ""
    pins: Pins = field(default_factory=Pins)
    identity: object = None
    watched: tuple[Path, ...] = ()
    has_uv_settings: bool = False
    names_own_index: bool = False


def listed(
    requirements: Iterable[str],
    folder: Path,
    declaring: str = _IN_PYPROJECT,
    requires_python: str = "",
    pins: Pins | None = None,
    uv_settings: dict[str, Any] | None = None,
) -> Declared:
    needed = [text for text in requirements if _is_needed(text)]
    project = {"name": "cartwheel-plugin", "version": "0", "dependencies": needed}
    uv_settings = uv_settings or {}
    source = tomli_w.dumps({"project": project, "tool": {"uv": uv_settings}})
    links = (
        local_path(str(place), folder) for place in setting(uv_settings, "find-links", list[str]())
    )
    return Declared(
        folder,
        declaring,
        source if needed else None,
        requires_python,
        pins or Pins(),
        watched=tuple(filter(None, links)),
        has_uv_settings=bool(uv_settings),
        names_own_index=names_default(uv_settings),
    )


def parse_requirement(text: str) -> Requirement:
    try:
        return Requirement(text)
    except (InvalidRequirement, TypeError) as error:
        raise InvalidRequest(
            f"{text!r} is not a requirement. Write one like numpy>=2:\n{error}"
        ) from None


def _is_needed(text: str) -> bool:
    """The worker's own runtime meets any requirement on Cartwheel, and a job asks for no extras."""
    requirement = parse_requirement(text)
    is_optional = re.search(r"(^|and )extra == \S+$", str(requirement.marker))
    return canonicalize_name(requirement.name) != "cartwheel" and not is_optional


def of_script(script: Path) -> Declared:
    """By PEP 723. uv reads it too, but would take a path dependency from an index."""
    text, folder = script.read_text(encoding="utf-8-sig", errors="replace"), script.resolve().parent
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


def of_folder(folder: Path, *, built: tuple[list[str], str] | None = None) -> Declared:
    """`built` is the requirements and the Python of its wheel, if a backend has built one."""
    pyproject, requirements = folder / "pyproject.toml", folder / "requirements.txt"
    settings = read_toml(pyproject) if pyproject.exists() else {}
    project: dict[str, Any] = setting(settings, "project", {})
    static = setting(project, "dependencies", list[str]()), setting(project, "requires-python", "")
    (requires, python), pins = built or static, _pins_of(folder)
    if not any(map(_is_needed, requires)) and requirements.exists():
        return _of_requirements_file(requirements, python, pins)
    declaring = _IN_PYPROJECT if project or built else _IN_REQUIREMENTS
    declared = listed(requires, folder, declaring, python, pins)
    if declared.source and ("dependencies" in project or setting(settings, "tool.poetry", {})):
        # In place, where its sources and paths mean what they should.
        return replace(declared, source=pyproject, identity=settings)
    return declared


def _pins_of(folder: Path) -> Pins:
    locks = [folder / name for name in LOCK_NAMES]
    for parent in folder.parents:
        pyproject = parent / "pyproject.toml"
        if pyproject.is_file() and b"tool.uv.workspace" in pyproject.read_bytes():
            locks.append(parent / "uv.lock")
    return next((pins_in(lock) for lock in locks if lock.is_file()), Pins())


def _of_requirements_file(path: Path, requires_python: str, pins: Pins) -> Declared:
    texts: dict[Path, str] = {}
    folders: list[Path] = []
    unread = [path]
    while unread:
        if (file := unread.pop().resolve()) in texts or not file.is_file():
            continue  # uv reports one that is missing
        texts[file] = file.read_text(encoding="utf-8-sig", errors="replace")
        for line in _lines(texts[file]):
            if option := _OPTION_WITH_PATH.match(line):
                places = filter(None, [local_path(option[2], file.parent)])
                (folders if option[1] in ("-f", "--find-links") else unread).extend(places)
            elif (hashes := sha256s_in(line)) and (name := re.match(r"[\w.-]+", line)):
                pins.hashes.setdefault(canonicalize_name(name[0]), []).extend(hashes)
    is_empty = all(
        re.fullmatch(r"cartwheel([ <>=~!].*)?", line) for line in _lines(texts[path.resolve()])
    )
    return Declared(
        path.parent,
        _IN_REQUIREMENTS,
        None if is_empty else path,
        requires_python,
        pins,
        identity=[(str(file), file.read_bytes()) for file in texts],
        watched=tuple(folders),
        names_own_index=any(map(_NAMES_INDEX.search, texts.values())),
    )


def _lines(text: str) -> Iterator[str]:
    lines = (
        re.sub(r"(^|\s)#.*", "", line).strip() for line in text.replace("\\\n", " ").split("\n")
    )
    return filter(None, lines)
