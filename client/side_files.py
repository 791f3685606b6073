"""The files that `Path` options name. They are copied at submit, into a wheel of their own."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from cartwheel.client.build import build_wheel
from cartwheel.client.files import FileChooser
from cartwheel.cluster.wheels import WheelShelf
from cartwheel.model.failures import Refused
from cartwheel.model.files import Destination
from cartwheel.model.request import SIDE_FILES, OptionValue
from cartwheel.model.software import Wheel


def paths_named(params: Mapping[str, OptionValue]) -> dict[str, list[str]]:
    """Each option's texts that name something on disk. Only the plugin knows which are meant to."""
    named = {}
    for name, value in params.items():
        texts = [
            item
            for item in (value if isinstance(value, tuple) else [value])
            if isinstance(item, str)
        ]
        listed = [part.strip() for text in texts if not _exists(text) for part in text.split(",")]
        if found := list(filter(_exists, texts + listed)):
            named[name] = found
    return named


def _exists(text: str) -> bool:
    return "\0" not in text and os.path.exists(os.path.expanduser(text))


def locate(given: Iterable[str], destination: Destination | None) -> dict[str, Path]:
    paths = {text: Path(text).expanduser().resolve() for text in given}
    for text, path in paths.items():
        if destination and path.is_relative_to(destination.path):
            raise Refused(f"the output would replace the side file {text}. Choose another output")
    return paths


def pack(paths: Mapping[str, Path], shelf: WheelShelf) -> tuple[Wheel, dict[str, str]]:
    """The wheel, and where a process of the job finds each file: the same on every worker."""
    places: dict[str, str] = {}
    files: dict[str, Path] = {}
    for number, (text, path) in enumerate(paths.items()):
        name = Path(os.path.abspath(text)).name or "root"
        places[text] = place = f"{SIDE_FILES}/{number}/{name}"
        files |= (
            FileChooser(lambda _: False).files_in(path, f"{place}/")
            if path.is_dir()
            else {place: path}
        )
    with shelf.drafts() as drafts:
        return shelf.add(build_wheel("side files", files, drafts)), places
