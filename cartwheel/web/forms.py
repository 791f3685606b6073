"""A published plugin's form: its fields, and what was filled in."""

import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from werkzeug.datastructures import FileStorage, MultiDict

from cartwheel.client.console.text import printable
from cartwheel.client.inputs.listing import InputLister
from cartwheel.client.outputs.destination import without_file_scheme
from cartwheel.client.request.keywords import SubmitKeywords
from cartwheel.engine.api.plugin_options import TEXT_TYPES
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.plan import Description, Option
from cartwheel.model.job.formats import OUTPUT_FORMATS
from cartwheel.model.job.inputs import is_url
from cartwheel.model.job.options import OPTIONS

FORMATS = {name: format.title for name, format in OUTPUT_FORMATS.items()}
PRESELECTED_FORMAT = "csv"
JOB_FIELDS = {name: spec for name, spec in OPTIONS.items() if spec.form}


@dataclass
class FilledForm:
    """A posted form. Reading it saves its uploads in `folder`, and notes `errors` by field."""

    values: MultiDict[str, str]
    uploads: MultiDict[str, FileStorage]
    folder: Path
    errors: dict[str, str]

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

    def keywords(self, description: Description) -> SubmitKeywords:
        params: dict[str, str | list[str] | None] = {}
        for option in description.options:
            try:
                params |= self._side_files(option) if option.takes_files else self._value(option)
            except InvalidRequest as refusal:
                self.errors[f"option:{option.name}"] = str(refusal)
        format = self.values.get("format", PRESELECTED_FORMAT)
        if format not in FORMATS:
            self.errors["format"] = "Choose one of these"
        return cast(SubmitKeywords, {"params": params, "format": format, **self._job_options()})

    def _job_options(self) -> dict[str, object]:
        given = {}
        for name, spec in JOB_FIELDS.items():
            assert spec.form is not None
            text = self.values.get(name, "").strip()
            try:
                given[name] = spec.check(name, spec.type(text)) if text else None
            except (ValueError, InvalidRequest) as error:
                self.errors[name] = spec.form.error or str(error)
        return given

    def _value(self, option: Option) -> dict[str, str | None]:
        """Return the option's name and value, or nothing if it keeps its default."""
        text = self.values.get(f"option:{option.name}", prefilled(option))
        if option.default is None and not text:
            raise InvalidRequest("This is required")
        # A default such as date.today() is no longer what it was when the plugin was published.
        is_a_moment = option.scalar in ("date", "datetime") and not _problem_with(text, option)
        if text == prefilled(option) and not is_a_moment:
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
        given = self._files(f"option:{option.name}")
        paths = [path if is_url(path) else os.path.join(self.folder, path) for path in given]
        for path in paths:
            if not (is_url(path) or os.path.isfile(path) or os.path.isdir(path)):
                raise InvalidRequest(f"{path.removeprefix(f'{self.folder}/')} does not exist here")
        if len(paths) > 1 and not option.is_list:
            raise InvalidRequest("Give one file")
        if not paths and option.default is None:
            raise InvalidRequest("This is required")
        return {option.name: paths if option.is_list else paths[0]} if paths else {}

    def _files(self, key: str) -> list[str]:
        """Return the field's paths, and save its uploads.

        An upload's path is relative to `folder`, so that a plugin gets its own name as `source`.
        """
        lines = filter(None, map(str.strip, self.values.get(key, "").splitlines()))
        paths = [_absolute(without_file_scheme(line)) for line in lines]
        for upload in (upload for upload in self.uploads.getlist(key) if upload.filename):
            name = re.sub(r"[\x00-\x1f/\\]", "_", upload.filename or "")[-60:].lstrip(".-")
            name = name or "upload"
            if (self.folder / name).exists():
                name = f"{Path(tempfile.mkdtemp(prefix='', dir=self.folder)).name}/{name}"
            upload.save(self.folder / name)
            paths.append(name)
        return paths


def prefilled(option: Option) -> str:
    """Return the text that the option's field starts with."""
    is_none = option.default == "none" and option.is_optional
    is_menu = option.choices and not option.is_list
    return "" if option.default is None or (is_none and not is_menu) else _shown(option.default)


def hint_for(option: Option) -> str:
    """Say how to write the option's value, if its field does not show that."""
    is_typed = option.scalar == "datetime" or (option.scalar == "date" and option.is_list)
    return f"Write {TEXT_TYPES[option.scalar].description}." if is_typed else ""


def choices_of(option: Option) -> dict[str, str]:
    """Return the entries of the option's menu, each with its label."""
    choices = list(option.choices)
    if option.is_optional:
        choices.append("none")
    if option.default is not None:  # It need not be of the option's type: `flag: bool = None`.
        choices.append(option.default)
    return {text: text for text in map(_shown, choices)}


def _shown(text: str) -> str:
    """Escape the characters that a browser would not send back unchanged."""
    return printable(text).replace("\n", "\\n").replace("\r", "\\r")


def _absolute(path: str) -> str:
    if path == "-" or is_url(path) or "\0" in path:
        return path
    return os.path.join(os.getcwd(), os.path.expanduser(path))


def _problem_with(text: str, option: Option) -> str | None:
    if option.is_optional and text.lower() == "none":
        return None
    for item in [part.strip() for part in text.split(",")] if option.is_list else [text]:
        if option.choices and item not in option.choices:
            return f"Choose from {', '.join(option.choices)}"
        if option.scalar in TEXT_TYPES:
            convert, wanted = TEXT_TYPES[option.scalar]
            try:
                convert(item)
            except ValueError:
                return f"{item!r} is not {wanted}"
    return None
