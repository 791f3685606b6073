"""Holds inputs that are a job's output to its manifest. Tasks check the checksums."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cartwheel.client.inputs.bookkeeping import folders_above, is_skipped
from cartwheel.common.commit.manifest import MANIFEST, PART_OF_A_JOB, Contents, contents_of
from cartwheel.common.storage import object_store
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.inputs import InputFile, is_url

_PART = re.compile(r"part-\d+\b.*")


class EarlierOutputs:
    """Paths are as the user gave them, on a disk or at URLs."""

    def __init__(self, skipped: list[str]) -> None:
        self._skipped = skipped
        self._contents: dict[str, Contents | None] = {}

    def checked_alone(self, file: InputFile) -> InputFile:
        """For a file that was named: the user has asked for no more than that one."""
        folder, name = os.path.split(file.source)
        with suppress(PermissionError):  # they may be allowed no more, either
            contents = self._contents_of(folder) if _PART.fullmatch(name) else None
            if contents and name in contents.parts:
                return _as_listed(file, name, contents)
        return file

    def checked(
        self,
        files: Iterable[InputFile],
        folders: Iterable[str],
        is_wanted: Callable[[str], bool] | None = None,
    ) -> list[InputFile]:
        """`folders` have a manifest, perhaps another tool's. `files` are all that are wanted."""
        outputs = self._deciding(sorted(folders))
        kept = [checked for file in files if (checked := self._checked(file, outputs))]
        present = {file.source for file in kept}
        for folder, contents in outputs.items():
            for path in (os.path.join(folder, name) for name in contents.parts):
                is_gone = path not in present and _output_above(path, outputs) == folder
                if is_gone and (is_wanted is None or is_wanted(path)):
                    raise InvalidRequest(
                        f"{path} is missing, though {os.path.join(folder, MANIFEST)} lists it. "
                        "Get a whole copy, or run its job again. "
                        f"If it was removed on purpose, remove {MANIFEST} too"
                    )
        return kept

    def _deciding(self, folders: list[str]) -> dict[str, Contents]:
        """The manifest above named outputs decides, except where another job has written since."""
        outputs: dict[str, Contents] = {}
        for folder, own in zip(folders, object_store.each(self._contents_of, folders), strict=True):
            above = _output_above(folder, outputs)
            if own and (above is None or _is_newer(own, outputs[above], folder)):
                outputs[folder] = own
        return outputs

    def _checked(self, file: InputFile, outputs: dict[str, Contents]) -> InputFile | None:
        is_published_by_manifest = is_url(file.path) and PART_OF_A_JOB.fullmatch(file.path)
        if (folder := _output_above(file.source, outputs)) is None:
            if is_published_by_manifest:
                raise InvalidRequest(
                    f"{os.path.dirname(file.source)} has a job's parts but no {MANIFEST}, so they "
                    "may not be whole. Wait for that job, or copy its manifest too, "
                    "or name the files"
                )
            return file
        name, contents = file.source[len(folder) :].lstrip("/"), outputs[folder]
        if name in contents.parts:
            return _as_listed(file, name, contents)
        if any(map(is_skipped, name.split("/"))):  # a pattern has asked for it
            return file
        if is_published_by_manifest and os.path.dirname(name) in ("", *contents.outputs):
            self._skipped.append(file.source)  # not published yet, or replaced
            return None
        raise InvalidRequest(
            f"{file.source} is in a job's output, but {os.path.join(folder, MANIFEST)} does not "
            f"list it. Move it away, or remove {MANIFEST} to read all that is there"
        )

    def _contents_of(self, folder: str) -> Contents | None:
        if folder not in self._contents:
            path, data = os.path.join(folder, MANIFEST), b""
            with suppress(FileNotFoundError, IsADirectoryError):
                data = object_store.read(path) if is_url(path) else Path(path).read_bytes()
            try:
                self._contents[folder] = contents_of(data)
            except ValueError as error:
                raise InvalidRequest(f"{path} {error}, so the parts cannot be checked") from None
        return self._contents[folder]


def _output_above(path: str, outputs: dict[str, Contents]) -> str | None:
    return next((f for f in folders_above(path) if f in outputs), None) if outputs else None


def _is_newer(inner: Contents, outer: Contents, folder: str) -> bool:
    """An object store gets the inner manifests last, so for a moment they are an earlier job's."""
    return inner.job > outer.job if is_url(folder) else inner.job != outer.job


def _as_listed(file: InputFile, name: str, contents: Contents) -> InputFile:
    size, checksum = contents.parts[name]
    if file.size != size:
        raise InvalidRequest(file.damaged(f"has {file.size:,} bytes, not the {size:,}"))
    return replace(file, checksum=checksum, written_as=contents.format)
