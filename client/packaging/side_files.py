"""Finds the files and URLs that a job's `Path` options name, and gives each its place."""

import os
import re
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import unquote

from cartwheel.client.outputs.destination import without_file_scheme
from cartwheel.client.wheels.build_cache import Notify
from cartwheel.common.storage.object_store import canonical
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.plan import Option
from cartwheel.model.job.inputs import is_url, is_web, path_in
from cartwheel.model.job.outputs import Destination
from cartwheel.model.job.request import OptionValue
from cartwheel.model.redaction import Secrets

# Path("s3://bucket") has lost one of its slashes.
_URL_AS_PATH = re.compile(r"^([A-Za-z][\w+.-]+):/(?!/)")
_KEYWORD_ONLY = re.compile(rb"\*\w*\s*[,:]")


def paths_named(params: Mapping[str, OptionValue]) -> dict[str, list[str]]:
    """Return each option's values that are URLs or exist. Only the plugin knows which are files."""
    named = {}
    for name, value in params.items():
        items = value if isinstance(value, tuple) else (value,)
        if found := [text for item in items if isinstance(item, str) for text in _named_by(item)]:
            named[name] = found
    return named


def _named_by(text: str) -> list[str]:
    """Take the text as a list only if it is no file. A comma may also be part of a URL."""
    parts = [part.strip() for part in text.split(",")]
    named = [part for part in parts if _exists(_source_of(part)) or is_url(_source_of(part))]
    is_one = _exists(text) or (is_url(_source_of(text)) and named != parts)
    return [text] if is_one else named


def may_default_to_paths(wheel: Path) -> bool:
    """Return whether it is worth the wait to ask the plugin for its options' defaults."""
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        if any(b"pathlib" in archive.read(name) for name in names if name.endswith(".pickle")):
            return True
        source = b"\n".join(archive.read(name) for name in names if name.endswith(".py"))
    return b"pathlib" in source and _KEYWORD_ONLY.search(source) is not None


def wanted_by(
    options: Iterable[Option], params: Mapping[str, OptionValue], notify: Notify
) -> list[str]:
    """Return the paths to copy: those given, and defaults that are relative or URLs."""
    named = paths_named(params)
    wanted: list[str] = []
    for option in (option for option in options if option.takes_files):
        wanted += named.get(option.name, ())
        if option.name not in params and option.default not in (None, "none"):
            for text in paths_named({option.name: option.default}).get(option.name, ()):
                # Nobody who leaves an option at "." means to send all that they have there.
                if not (os.path.isabs(text) or Path.cwd().is_relative_to(Path(text).resolve())):
                    shown = Secrets.hide_in_urls(_source_of(text))
                    notify(f"  copying {shown}, the default of the option {option.name}")
                    wanted.append(text)
    return wanted


def locate(given: Iterable[str], destination: Destination | None) -> dict[str, str]:
    """Return the absolute path or the URL that each text names."""
    sources = {}
    for text in given:
        source = _source_of(text)
        sources[text] = source if is_url(source) else str(Path(source).expanduser().resolve())
        if destination and _comparable(sources[text]).is_relative_to(_comparable(destination.path)):
            raise InvalidRequest(
                f"the output would replace the side file {text}. Choose another output"
            )
    return sources


def places_of(given: Iterable[str]) -> dict[str, str]:
    """Give each side file a numbered folder, in which it keeps its name."""
    return {text: f"{number}/{_name_of(_source_of(text))}" for number, text in enumerate(given)}


def _exists(text: str) -> bool:
    return "\0" not in text and os.path.exists(os.path.expanduser(text))


def _source_of(text: str) -> str:
    return text if _exists(text) else without_file_scheme(_URL_AS_PATH.sub(r"\1://", text))


def _comparable(source: str) -> Path:
    return Path(canonical(source) if is_url(source) else source)


def _name_of(source: str) -> str:
    if is_url(source):
        # A URL's host and query may hold credentials, so only its path counts.
        path = path_in(source).partition("://")[2].partition("/")[2]
        source = "/" + (unquote(path).replace("\0", "") if is_web(source) else path)
    return os.path.basename(os.path.abspath(source)) or "root"
