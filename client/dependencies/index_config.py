"""The user's package indexes. uv reads its own settings but not pip's, so those are translated."""

import configparser
import os
import sys
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from cartwheel.client.dependencies.lock_files import setting

_UV_DEFAULT_INDEX = ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
_UV_INDEX_SETTINGS = ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_CONFIG_FILE")


@dataclass(frozen=True)
class Indexes:
    """For uv. Addresses go in `env`, since they may hold passwords and arguments are public.

    `settings` changes whenever the settings do, and `folders` are the local ones to watch.
    """

    env: dict[str, str]
    arguments: list[str]
    settings: str
    folders: list[Path]


def local_path(location: str, base: Path) -> Path | None:
    """The path that a path or URL names, unless it is remote."""
    parts = urlsplit(location)
    if parts.scheme == "file":
        return Path(unquote(parts.path))
    return None if parts.scheme else base / os.path.expanduser(location)


def indexes_for(folder: Path, *, names_own_index: bool = False) -> Indexes:
    """pip's settings apply unless uv's, or the plugin itself, name a default index."""
    uv_files = list(_uv_settings(folder))
    has_default = names_own_index or any(map(os.environ.get, _UV_DEFAULT_INDEX))
    pip = {} if has_default or any(names_default(s) for _, s in uv_files) else _pip_settings()

    def present(name: str) -> list[str]:
        """pip passes over a folder that is not there, and uv does not."""
        paths = {place: local_path(place, Path.cwd()) for place in pip.get(name, "").split()}
        return [p.as_uri() if p else place for place, p in paths.items() if not p or p.exists()]

    def joined(name: str, separator: str, more: list[str]) -> str:
        return separator.join(filter(None, [os.environ.get(name), *more]))

    extras = present("extra-index-url")
    env = {
        "UV_DEFAULT_INDEX": pip.get("index-url"),
        "UV_EXTRA_INDEX_URL": joined("UV_EXTRA_INDEX_URL", " ", extras),
        "UV_FIND_LINKS": joined("UV_FIND_LINKS", ",", present("find-links")),
        "UV_INSECURE_HOST": joined("UV_INSECURE_HOST", " ", pip.get("trusted-host", "").split()),
        # Like pip, look further when an extra index lacks a version. Unlike pip, prefer that index.
        "UV_INDEX_STRATEGY": os.environ.get("UV_INDEX_STRATEGY", extras and "unsafe-first-match"),
        "SSL_CERT_FILE": os.environ.get("SSL_CERT_FILE", pip.get("cert")),
    }
    chosen = {name: str(value) for name, value in env.items() if value}
    arguments = ["--no-index"] * (pip.get("no-index", "").lower() in ("1", "true", "yes", "on"))
    links = [(Path.cwd(), place) for place in chosen.get("UV_FIND_LINKS", "").split(",")]
    links += [
        (base, place)
        for base, s in uv_files
        for place in map(str, setting(s, "find-links", list[str]()))
    ]
    folders = [path for base, place in links if place and (path := local_path(place, base))]
    from_env = [os.environ.get(name) for name in (*_UV_DEFAULT_INDEX, *_UV_INDEX_SETTINGS)]
    return Indexes(chosen, arguments, repr((chosen, arguments, from_env, uv_files)), folders)


def _config_folders() -> list[Path]:
    """The system's, then the user's."""
    system = os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep)
    return [*map(Path, system), Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")]


def _uv_settings(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    files = [
        up / name for up in (folder, *folder.parents) for name in ("uv.toml", "pyproject.toml")
    ]
    files += [config / "uv" / "uv.toml" for config in (*_config_folders(), Path("/etc"))]
    files += map(Path, filter(None, [os.environ.get("UV_CONFIG_FILE")]))
    for file in files:
        with suppress(OSError, ValueError):  # uv reports a file that it cannot read
            settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
            if file.name == "pyproject.toml":
                settings = setting(settings, "tool.uv", {})
            yield file.parent, settings | setting(settings, "pip", {})


def names_default(settings: dict[str, Any]) -> bool:
    indexes: list[Any] = setting(settings, "index", [])
    listed = any(isinstance(index, dict) and index.get("default") for index in indexes)
    return listed or bool(settings.get("index-url") or settings.get("no-index"))


def _pip_settings() -> dict[str, str]:
    *system, user = (config / "pip" / "pip.conf" for config in _config_folders())
    files = [
        *(*system, Path("/etc/pip.conf"), Path.home() / ".pip" / "pip.conf", user),
        Path.home() / "Library" / "Application Support" / "pip" / "pip.conf",
        Path(sys.prefix, "pip.conf"),
        named := Path(os.environ.get("PIP_CONFIG_FILE", "")),
    ]
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error, UnicodeError):  # then pip does not work either
        parser.read([] if named == Path(os.devnull) else files)
    settings = [
        item for part in ("global", "install") if part in parser for item in parser.items(part)
    ]
    settings += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in settings}
