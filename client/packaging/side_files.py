"""Copies the files that `Path` options name, at submit, into a wheel of their own."""

import os
import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from cartwheel.client.wheels.build_cache import Notify
from cartwheel.client.wheels.writer import UndatedWheel
from cartwheel.common.wheels.cache import WheelCache
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.plan import Option
from cartwheel.model.job.environment import Wheel
from cartwheel.model.job.outputs import Destination
from cartwheel.model.job.request import SIDE_FILES, OptionValue
from cartwheel.model.job.side_files import SIDE_FILES_WHEEL, member_for
from cartwheel.model.limits import LIMITS, MiB

_KEYWORD_ONLY = re.compile(rb"\*\w*\s*[,:]")


def paths_named(params: Mapping[str, OptionValue]) -> dict[str, list[str]]:
    """Return each option's values that exist on disk. Only the plugin knows which are paths."""
    named = {}
    for name, value in params.items():
        items = value if isinstance(value, tuple) else (value,)
        texts = [item for item in items if isinstance(item, str)]
        listed = [part.strip() for text in texts if not _exists(text) for part in text.split(",")]
        if found := list(filter(_exists, texts + listed)):
            named[name] = found
    return named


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
    """Return the paths to copy: those given, and relative defaults, which no worker has."""
    named = paths_named(params)
    wanted: list[str] = []
    for option in (option for option in options if option.takes_files):
        wanted += named.get(option.name, ())
        if option.name not in params and option.default not in (None, "none"):
            for text in paths_named({option.name: option.default}).get(option.name, ()):
                # Nobody who leaves an option at "." means to send all that they have there.
                if not (os.path.isabs(text) or Path.cwd().is_relative_to(Path(text).resolve())):
                    notify(f"  copying {text}, the default of the option {option.name}")
                    wanted.append(text)
    return wanted


def _exists(text: str) -> bool:
    return "\0" not in text and os.path.exists(os.path.expanduser(text))


def locate(given: Iterable[str], destination: Destination | None) -> dict[str, Path]:
    paths = {text: Path(text).expanduser().resolve() for text in given}
    for text, path in paths.items():
        if destination and path.is_relative_to(destination.path):
            raise InvalidRequest(
                f"the output would replace the side file {text}. Choose another output"
            )
    return paths


def pack(paths: Mapping[str, Path], cache: WheelCache) -> tuple[Wheel, dict[str, str]]:
    """Return the side files' wheel, and the path at which the job finds each, on any worker."""
    places = _places(paths)
    with _reading(), cache.drafts() as drafts:
        contents = _contents(paths, places)
        _check_size(contents)
        with UndatedWheel(drafts / SIDE_FILES_WHEEL, "w") as wheel:
            for place, path in contents.items():
                if path.is_dir():
                    wheel.writestr(f"{member_for(place)}/", b"")
                else:
                    wheel.add_file(member_for(place), path)
            wheel.add_metadata()
        return cache.add(drafts / SIDE_FILES_WHEEL), places


def copy(originals: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Copy the side files for a job in this process, and return where each is now."""
    paths = {text: Path(original) for text, original in originals.items()}
    places = _places(paths)
    with _reading():
        for place, path in _contents(paths, places).items():
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                (folder / place).mkdir()
            else:
                shutil.copy(path, folder / place)
    return {text: str(folder / place) for text, place in places.items()}


def _places(paths: Mapping[str, Path]) -> dict[str, str]:
    return {
        text: f"{SIDE_FILES}/{number}/{Path(os.path.abspath(text)).name or 'root'}"
        for number, text in enumerate(paths)
    }


def _contents(paths: Mapping[str, Path], places: Mapping[str, str]) -> dict[str, Path]:
    """Return each file and folder by its place. A link stands for what it leads to."""
    contents = {}
    for text, top in paths.items():
        pending = [(places[text], top, frozenset[Path]())]
        while pending:
            place, path, above = pending.pop()
            contents[place] = path
            if len(contents) > LIMITS.input_files:
                raise InvalidRequest(
                    f"a job may have {LIMITS.input_files:,} side files, and {text} has more"
                )
            if path.is_dir():
                above |= {path.resolve()}
                for entry in sorted(path.iterdir(), reverse=True):
                    if problem := _problem_with(entry, above):
                        shown = os.path.join(text, entry.relative_to(top))
                        raise InvalidRequest(
                            f"the side file {shown} {problem}. Remove it, or mend it"
                        )
                    pending.append((f"{place}/{entry.name}", entry, above))
    return contents


def _problem_with(entry: Path, above: frozenset[Path]) -> str | None:
    if entry.is_symlink():
        if not entry.exists():
            return f"is a link to {entry.readlink()}, which leads nowhere"
        target = entry.resolve()
        if any(folder.is_relative_to(target) for folder in above):
            return "is a link to a folder that holds it, and so has no end"
    return None if entry.is_dir() or entry.is_file() else "is a socket, a pipe or a device"


def _check_size(contents: Mapping[str, Path]) -> None:
    sizes = {path: path.stat().st_size for path in contents.values()}
    if sum(sizes[path] for path in contents.values()) > LIMITS.plugin_bytes:
        largest = max(sizes, key=sizes.__getitem__)
        raise InvalidRequest(
            f"a job's side files may take {LIMITS.plugin_bytes // MiB} MiB in all. "
            f"The largest is {largest} ({sizes[largest] // MiB} MiB)"
        )


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidRequest(f"a side file cannot be copied: {error}") from None
