"""Reads the user's TOML, and refuses a setting of the wrong type by its name."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar, cast

from cartwheel.model.errors import InvalidRequest

_KINDS: dict[type, str] = {dict: "a table", list: "a list", str: "in quotes", bool: "true or false"}

T = TypeVar("T")
Table = dict[str, Any]


def read_toml(path: Path) -> Table:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InvalidRequest(f"{path} is not valid TOML ({error}). Fix it and run again") from None


def read_pyproject(folder: Path) -> Table:
    path = folder / "pyproject.toml"
    return read_toml(path) if path.is_file() else {}


def setting(table: Table, path: str, default: T) -> T:
    """Return the value at a dotted path. It must be of the default's type."""
    name, _, rest = path.partition(".")
    expected: type = dict if rest else type(default)
    if name not in table:
        return default
    if not isinstance(table[name], expected):
        raise InvalidRequest(
            f"the plugin's setting {name} must be {_KINDS[expected]}, not {table[name]!r}"
        )
    return setting(table[name], rest, default) if rest else cast(T, table[name])
