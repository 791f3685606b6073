"""A published plugin's form: what it holds, and the job that this asks for."""

import os
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from werkzeug.datastructures import FileStorage, MultiDict

from cartwheel.client.inputs.listing import InputLister, NoSuchInput
from cartwheel.client.inputs.web_uploads import WebUpload
from cartwheel.client.outputs.destination import choose_output, divided_output, without_file_scheme
from cartwheel.client.packaging.side_listing import list_all
from cartwheel.client.request.keywords import SubmitKeywords
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.plan import Description
from cartwheel.model.job.formats import FILES, OUTPUT_FORMATS, one_of
from cartwheel.model.job.inputs import is_url
from cartwheel.model.job.options import OPTIONS, JobOptions
from cartwheel.model.job.request import JobRequest
from cartwheel.model.limits import LIMITS
from cartwheel.model.redaction import Secrets
from cartwheel.web.option_fields import OptionField, check_is_whole_url
from cartwheel.web.uploads import DAYS_KEPT, Uploads

PRESELECTED_FORMAT = "csv"
FORMATS = {
    name: f"{format.title}: {format.caveat}" if format.caveat else format.title
    for name, format in OUTPUT_FORMATS.items()
}
JOB_FIELDS = {name: spec for name, spec in OPTIONS.items() if spec.form}


class LaunchForm:
    """Has, by field, the `values` that are typed or chosen, the uploads that are `kept`, and any
    `errors`. A field that is not in `values` is as it starts.
    """

    def __init__(self, description: Description, uploads: Uploads) -> None:
        self.inputs = {name: f"input:{name}" for name in description.inputs}
        self.options = [OptionField(option) for option in description.options]
        self.values: MultiDict[str, str] = MultiDict()
        self.kept: dict[str, list[WebUpload]] = {key: [] for key in self.inputs.values()}
        self.kept |= {field.key: [] for field in self.options if field.option.takes_files}
        self.errors: dict[str, str] = {}
        self.uploads = uploads
        self.has_lost_files = False

    def texts_of(self, field: OptionField) -> list[str]:
        return self.values.getlist(field.key) if field.key in self.values else field.start

    @property
    def has_more_settings(self) -> bool:
        return any(self.values.get(name) or name in self.errors for name in JOB_FIELDS)

    # Filling it in

    def fill_from_post(
        self, values: MultiDict[str, str], files: MultiDict[str, FileStorage]
    ) -> None:
        self.values = values
        takes_one = {field.key for field in self.options if not field.option.is_list}
        removed = set(values.getlist("remove"))
        for key in self.kept:
            texts = (text for text in values.getlist(f"kept:{key}") if text not in removed)
            self.kept[key] = list(filter(None, map(WebUpload.parse, dict.fromkeys(texts))))
            with self._checking(key):
                new = [self._saved(file) for file in files.getlist(key) if file.filename]
                if new and key in takes_one:
                    self.kept[key] = []
                self._add_uploads(key, new)
        self._renew_uploads()
        self.uploads.remove_expired()

    def fill_from_job(self, request: JobRequest) -> None:
        """Take what a past job of any version of the plugin was given."""
        for name, key in self.inputs.items():
            self._fill_files(key, request.origin.inputs.get(name, ()))
        for field in (field for field in self.options if field.option.name in request.params):
            value = request.params[field.option.name]
            if field.option.takes_files:
                self._fill_files(field.key, value if isinstance(value, tuple) else (value,))
            else:
                self.values.setlist(field.key, field.texts_of(value) or [""])
                with self._checking(field.key):
                    field.params_of(self.texts_of(field))
        self.values["format"] = request.format
        plain = JobOptions(name=request.origin.plugin)
        for name in JOB_FIELDS:
            was = getattr(request.options, name)
            if was and was != getattr(plain, name):
                self.values[name] = ", ".join(was) if isinstance(was, tuple) else str(was)
        self._renew_uploads()

    def moved_to(self, description: Description) -> "LaunchForm":
        """Return another version's form, with what its fields of the same names hold here."""
        other = LaunchForm(description, self.uploads)
        other.values = self.values.copy()
        for field in self.options:
            if self.texts_of(field) == field.start:
                other.values.poplist(field.key)
        other.kept = {key: self.kept.get(key, []) for key in other.kept}
        return other

    def _fill_files(self, key: str, given: tuple[object, ...]) -> None:
        found = [(str(text), self.uploads.named_by(str(text))) for text in given if text]
        self.values[key] = "\n".join(text for text, upload in found if not upload)
        self.kept[key] = [upload for _, upload in found if upload]
        with self._checking(key):
            self._check_files(key)

    def _saved(self, file: FileStorage) -> WebUpload:
        try:
            return self.uploads.save(file)
        except OSError as error:
            self.has_lost_files = True
            raise InvalidRequest(
                f"The computer that serves this page could not keep “{file.filename}” "
                f"({error.strerror}). Choose the new files again once that is mended."
            ) from None

    def _add_uploads(self, key: str, new: list[WebUpload]) -> None:
        """A new file takes the place of a kept one that has its name."""
        kept = self.kept[key]
        places = {upload.name: place for place, upload in enumerate(kept)}
        counts = Counter(upload.name for upload in kept)
        for upload in new:
            if counts[upload.name] == 1 and upload.name in places:
                kept[places.pop(upload.name)] = upload
            else:
                kept.append(upload)
        if doubtful := [upload.name for upload in new if counts[upload.name] > 1]:
            raise InvalidRequest(
                f"Several files are called “{doubtful[0]}”, and the last is the new one. "
                "Remove any that it replaces."
            )

    def _renew_uploads(self) -> None:
        self.uploads.renew(upload for kept in self.kept.values() for upload in kept)

    # Reading it

    def job(self) -> tuple[dict[str, list[str]], SubmitKeywords]:
        """Return the job's inputs and keywords, which are of use only if this notes no errors."""
        if (count := sum(map(len, self.kept.values()))) > LIMITS.upload_files:
            self.errors[max(self.kept, key=lambda key: len(self.kept[key]))] = (
                f"That is {count:,} files, and a job may have {LIMITS.upload_files:,} uploads. "
                "Remove some, or start again with all of them in one zip file."
            )
        inputs = {}
        for name, key in self.inputs.items():
            with self._checking(key):
                inputs[name] = self._input(key)
        params: dict[str, object] = {}
        for field in self.options:
            with self._checking(field.key):
                params |= (
                    self._side_files(field)
                    if field.option.takes_files
                    else field.params_of(self.texts_of(field))
                )
        return inputs, cast(SubmitKeywords, {"params": params, **self._job_options()})

    @contextmanager
    def _checking(self, key: str) -> Iterator[None]:
        try:
            yield
        except InvalidRequest as refusal:
            self.errors.setdefault(key, str(refusal))

    def _job_options(self) -> dict[str, object]:
        given: dict[str, object] = {"format": self.values.get("format", PRESELECTED_FORMAT)}
        for name, spec in JOB_FIELDS.items():
            assert spec.form is not None
            text = self.values.get(name, "").strip()
            try:
                given[name] = spec.check(name, spec.type(text)) if text else None
            except (ValueError, InvalidRequest):
                self.errors[name] = spec.form.error
        if given["format"] in FORMATS:
            self._check_division(JobOptions().updated(given))
        else:
            self.errors["format"] = "Choose one of these."
        return given

    def _check_division(self, options: JobOptions) -> None:
        format = OUTPUT_FORMATS[options.format or PRESELECTED_FORMAT]
        if options.partition_by and not format.has_partitions:
            able = one_of(one.title for one in OUTPUT_FORMATS.values() if one.has_partitions)
            self.errors["partition_by"] = f"For this, the result's format must be {able}."
        elif options.part_rows and format is FILES:
            self.errors["part_rows"] = f"“{FILES.title}” has no rows. Leave this empty."
        else:
            with self._checking("partition_by"), _led_by("The result cannot be divided so"):
                divided_output(choose_output("", "result/", format.name, False), options)

    def _input(self, key: str) -> list[str]:
        self._check_files(key)
        typed = self._typed_paths(key)
        if not (typed or self.kept[key]):
            raise InvalidRequest("Choose a file, or give a path.")
        paths = list(map(_absolute, typed))
        try:
            InputLister(self.uploads.folder, str(self.uploads.folder)).files_of(paths)
        except NoSuchInput as missing:
            as_typed = dict(zip(paths, typed, strict=True)).get(missing.given, missing.given)
            raise _no_such_path(as_typed) from None
        except InvalidRequest as refusal:
            raise InvalidRequest(f"This cannot be used: {refusal}.") from None
        return [*paths, *map(str, self.kept[key])]

    def _side_files(self, field: OptionField) -> dict[str, str | list[str]]:
        self._check_files(field.key)
        paths = []
        for text in self._typed_paths(field.key):
            path = _absolute(text)
            if not (is_url(path) or os.path.isfile(path) or os.path.isdir(path)):
                raise _no_such_path(text)
            with _led_by("This cannot be used"):
                list_all({Secrets.hide_in_urls(text): path})
            paths.append(path)
        paths += map(self.uploads.path_of, self.kept[field.key])
        if len(paths) > 1 and not field.option.is_list:
            raise InvalidRequest(f"This takes one file, and has {len(paths)}. Remove the others.")
        if not paths and (field.is_required or field.lacks_its_default_file):
            raise InvalidRequest("This is required. Choose a file, or give a path.")
        return {field.option.name: paths if field.option.is_list else paths[0]} if paths else {}

    def _typed_paths(self, key: str) -> list[str]:
        return list(filter(None, map(str.strip, self.values.get(key, "").splitlines())))

    def _check_files(self, key: str) -> None:
        check_is_whole_url(self.values.get(key, ""))
        for upload in self.kept[key]:
            if self.uploads.size_of(upload) is None:
                raise InvalidRequest(
                    f"“{upload.name}” has been deleted, since an upload is kept for {DAYS_KEPT} "
                    "days after its last use. Choose it again, or remove it."
                )


@contextmanager
def _led_by(lead: str) -> Iterator[None]:
    """Make a sentence of a refusal that was worded for the command line."""
    try:
        yield
    except InvalidRequest as refusal:
        raise InvalidRequest(f"{lead}: {refusal}.") from None


def _absolute(text: str) -> str:
    path = without_file_scheme(text)
    if path == "-" or is_url(path) or "\0" in path:
        return path
    return os.path.join(os.getcwd(), os.path.expanduser(path))


def _no_such_path(text: str) -> InvalidRequest:
    is_relative = not without_file_scheme(text).startswith(("/", "~"))
    start = f", where a path that does not begin with / starts in {os.getcwd()}" * is_relative
    return InvalidRequest(
        f"“{text}” does not exist on {socket.gethostname()}, the computer that serves this "
        f"page{start}. If the file is on your own computer, choose it with the button."
    )
