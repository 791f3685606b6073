"""A published plugin's form: its fields, and what was filled in."""

import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from werkzeug.datastructures import FileStorage, MultiDict

from cartwheel.client.console.text import printable
from cartwheel.client.inputs.listing import InputLister
from cartwheel.client.outputs.destination import without_file_scheme
from cartwheel.client.request.checks import Options
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.plan import Description, Option
from cartwheel.model.job.inputs import is_url
from cartwheel.model.job.options import JobOptions
from cartwheel.model.limits import LIMITS

FORMATS = {"csv": "CSV", "tsv": "TSV", "jsonl": "JSON Lines", "parquet": "Parquet", "txt": "Text"}
_NUMBERS: dict[str, tuple[Callable[[str], object], str]] = {
    "int": (int, "a whole number"),
    "float": (float, "a number, such as 2.5"),
}


@dataclass
class Filled:
    """`errors` are by field. Uploads are saved in `folder`."""

    values: MultiDict[str, str]
    uploads: MultiDict[str, FileStorage]
    folder: Path
    errors: dict[str, str] = field(default_factory=dict)

    def inputs(self, description: Description) -> dict[str, list[str]]:
        found = {name: self._files(f"input:{name}") for name in description.inputs}
        for name, paths in found.items():
            try:
                if not paths:
                    raise InvalidRequest("Choose a file, or give a path")
                InputLister(self.folder, str(self.folder)).files_of(paths)
            except InvalidRequest as refusal:
                self.errors[f"input:{name}"] = str(refusal)
        return found

    def options(self, description: Description) -> Options:
        params: dict[str, str | list[str] | None] = {}
        for option in description.options:
            try:
                params |= self._side_files(option) if option.takes_files else self._value(option)
            except InvalidRequest as refusal:
                self.errors[f"option:{option.name}"] = str(refusal)
        format, skip_bad = (
            self.values.get("format", "csv"),
            self.values.get("skip_bad", "").strip() or "0",
        )
        encoding = self.values.get("encoding", "").strip() or None
        if format not in FORMATS:
            self.errors["format"] = "Choose one of these"
        if (
            not re.fullmatch(r"\d{1,9}", skip_bad, re.ASCII)
            or int(skip_bad) > LIMITS.skipped_records
        ):
            self.errors["skip_bad"], skip_bad = (
                f"Give a number up to {LIMITS.skipped_records:,}",
                "0",
            )
        try:
            JobOptions().updated({"encoding": encoding})
        except InvalidRequest as refusal:
            self.errors["encoding"] = str(refusal)
        name = self.values.get("name", "").strip() or None
        return {
            "params": params,
            "format": format,
            "skip_bad": int(skip_bad),
            "encoding": encoding,
            "name": name,
        }

    def _value(self, option: Option) -> dict[str, str | None]:
        """Nothing leaves it at its default."""
        text = self.values.get(f"option:{option.name}", prefilled(option))
        if option.default is None and not text:
            raise InvalidRequest("This is required")
        if text == prefilled(option):
            return {}
        if option.is_optional and (not text or (text == "none" and option.choices)):
            return {option.name: None}
        if not text:
            return {option.name: ""} if option.is_list or option.scalar == "str" else {}
        text = {_shown(choice): choice for choice in option.choices}.get(text, text)
        if problem := _problem_with(text, option):
            raise InvalidRequest(problem)
        return {option.name: text}

    def _side_files(self, option: Option) -> dict[str, str | list[str]]:
        paths = [os.path.join(self.folder, path) for path in self._files(f"option:{option.name}")]
        for path in paths:
            if not (os.path.isfile(path) or os.path.isdir(path)):
                raise InvalidRequest(f"{path.removeprefix(f'{self.folder}/')} does not exist here")
        if len(paths) > 1 and not option.is_list:
            raise InvalidRequest("Give one file")
        if not paths and option.default is None:
            raise InvalidRequest("This is required")
        return {option.name: paths if option.is_list else paths[0]} if paths else {}

    def _files(self, key: str) -> list[str]:
        """Uploads are named from `folder`, so that a plugin's `source` is the file's own name."""
        lines = filter(None, map(str.strip, self.values.get(key, "").splitlines()))
        paths = [_from_here(without_file_scheme(line)) for line in lines]
        for upload in (upload for upload in self.uploads.getlist(key) if upload.filename):
            name = re.sub(r"[\x00-\x1f/\\]", "_", upload.filename or "")[-60:].lstrip(".-")
            if (self.folder / (name := name or "upload")).exists():
                name = f"{Path(tempfile.mkdtemp(prefix='', dir=self.folder)).name}/{name}"
            upload.save(self.folder / name)
            paths.append(name)
        return paths


def prefilled(option: Option) -> str:
    is_none = option.default == "none" and option.is_optional
    is_menu = option.choices and not option.is_list
    return "" if option.default is None or (is_none and not is_menu) else _shown(option.default)


def choices_of(option: Option) -> dict[str, str]:
    """A default need not be of the option's type, as with `flag: bool = None`."""
    extra = ["none"] * option.is_optional + [option.default or ""] * (option.default is not None)
    return {text: text for text in map(_shown, [*option.choices, *extra])}


def _shown(text: str) -> str:
    """Such that a browser sends it back unchanged."""
    return printable(text).replace("\n", "\\n").replace("\r", "\\r")


def _from_here(path: str) -> str:
    if path == "-" or is_url(path) or "\0" in path:
        return path
    return os.path.join(os.getcwd(), os.path.expanduser(path))


def _problem_with(text: str, option: Option) -> str | None:
    if option.is_optional and text.lower() == "none":
        return None
    for item in [part.strip() for part in text.split(",")] if option.is_list else [text]:
        if option.choices and item not in option.choices:
            return f"Choose from {', '.join(option.choices)}"
        if option.scalar in _NUMBERS:
            convert, wanted = _NUMBERS[option.scalar]
            try:
                convert(item)
            except ValueError:
                return f"{item!r} is not {wanted}"
    return None
