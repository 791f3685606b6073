"""Checks what the user asked for."""

import enum
import os
import re
from collections.abc import Iterable, Mapping

from cartwheel.client.inputs.listing import InputLister
from cartwheel.client.outputs.destination import written_for
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.options import FixedKeywords, JobOptions, ResumableKeywords
from cartwheel.model.job.outputs import Destination
from cartwheel.model.job.request import (
    SOLE_INPUT,
    Arguments,
    OptionValue,
    Scalar,
)

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]
Inputs = Paths | Mapping[str, Paths]
Env = Mapping[str, str | None] | Iterable[str]

_RESERVED_VARIABLES = {"PYTHONHASHSEED", "PYTHONHOME", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE"}


class ResumeOptions(ResumableKeywords, total=False):
    """The keyword arguments of `resume`. Each is the flag of the same name."""

    env: Env | None
    overwrite: bool
    detach: bool
    report: StrPath | None


class Options(ResumeOptions, FixedKeywords, total=False):
    """The keyword arguments of `submit`."""

    output: StrPath | None
    params: Mapping[str, object] | None
    dry_run: bool


def check_arguments(
    job: str, inputs: Mapping[str, Iterable[str]], options: Options, lister: InputLister
) -> Arguments:
    output, overwrite = options.get("output"), bool(options.get("overwrite"))
    output = None if output is None else os.fspath(output)
    checked = JobOptions().updated(options)
    written = written_for(job, output, checked.format, overwrite)
    return Arguments(
        options=checked,
        **{k: v for k, v in vars(checked).items() if k not in ("name", "format")},
        is_detached=check_detach(options, written.destination),
        params=_params(options.get("params") or {}),
        destination=written.destination,
        format=written.format,
        compression=written.compression,
        inputs={name: lister.files_of(paths) for name, paths in inputs.items()},
        local_files=lister.local_files(),
    )


def check_detach(options: Options, destination: Destination | None) -> bool:
    is_detached = bool(options.get("detach")) and not options.get("dry_run")
    if is_detached and destination is None:
        raise InvalidRequest(
            "a detached job has no client to give its rows to. Name an output with -o"
        )
    return is_detached


def check_env(given: Env | None) -> dict[str, str]:
    """A name without a value takes the client's. No message here may show a value."""
    if isinstance(given, str):
        given = [given]
    if not isinstance(given, Mapping):
        given = {text.partition("=")[0]: (*text.split("=", 1), None)[1] for text in given or ()}
    env = {}
    for name, value in given.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InvalidRequest(
                "--env takes NAME or NAME=VALUE, where NAME is letters, digits and _"
            )
        if name in _RESERVED_VARIABLES:
            raise InvalidRequest(f"{name} is set by Cartwheel, for the same answer on every worker")
        if value is None and (value := os.environ.get(name)) is None:
            raise InvalidRequest(f"--env {name} passes on your own {name}, which is not set")
        if not isinstance(value, str) or "\0" in value:
            raise InvalidRequest(f"the value of the environment variable {name} must be text")
        env[name] = value
    return env


def by_name(inputs: Inputs) -> dict[str, tuple[str, ...]]:
    named = {}
    for name, paths in (inputs if isinstance(inputs, Mapping) else {SOLE_INPUT: inputs}).items():
        listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        if isinstance(paths, set | frozenset):  # whose own order differs from run to run
            listed.sort(key=os.fspath)
        if listed:
            named[name] = tuple(os.fspath(path) for path in listed)
    return named


def _params(params: Mapping[str, object]) -> dict[str, OptionValue]:
    def scalar(name: str, value: object) -> Scalar:
        if isinstance(value, enum.Enum):
            return value.name
        if isinstance(value, os.PathLike):
            return os.fsdecode(value)
        value = value.item() if getattr(value, "shape", None) == () else value  # type: ignore[attr-defined]
        if not isinstance(value, Scalar):
            raise InvalidRequest(
                f"the option {name!r} must be a str, number, bool, enum or path, "
                f"or a list of these, not a {type(value).__name__}"
            )
        return value

    return {
        name: tuple(scalar(name, item) for item in value)
        if isinstance(value, list | tuple)
        else scalar(name, value)
        for name, value in params.items()
    }
