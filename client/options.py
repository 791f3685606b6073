"""Checks what the user asked for."""

import codecs
import enum
import math
import os
import re
from collections.abc import Iterable, Mapping
from typing import TypedDict

from cartwheel.client.inputs.listing import InputLister
from cartwheel.client.outputs.destination import written_for
from cartwheel.common.sizes import parse_size
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.outputs import Destination
from cartwheel.model.job.request import (
    SOLE_INPUT,
    Arguments,
    OptionValue,
    Scalar,
)
from cartwheel.model.limits import LIMITS, GiB, MiB

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]
Inputs = Paths | Mapping[str, Paths]
Env = Mapping[str, str | None] | Iterable[str]

_RESERVED_VARIABLES = {"PYTHONHASHSEED", "PYTHONHOME", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE"}


class ResumeOptions(TypedDict, total=False):
    """The keyword arguments of `resume`. Each is the flag of the same name."""

    env: Env | None
    overwrite: bool
    skip_bad: int | None
    task_timeout: float | None
    detach: bool
    report: StrPath | None


class Options(ResumeOptions, total=False):
    """Those of `submit`."""

    output: StrPath | None
    params: Mapping[str, object] | None
    name: str | None
    maps: int | None
    reducers: int | None
    max_tasks: int | None
    memory: int | str | None
    encoding: str | None
    format: str | None
    dry_run: bool


def check_arguments(
    job: str, inputs: Mapping[str, Iterable[str]], options: Options, lister: InputLister
) -> Arguments:
    output, overwrite = options.get("output"), bool(options.get("overwrite"))
    output = None if output is None else os.fspath(output)
    written = written_for(job, output, options.get("format"), overwrite)
    skip_bad, task_timeout, is_detached = check_tolerance(options, written.destination)
    return Arguments(
        skip_bad=skip_bad,
        task_timeout=task_timeout,
        is_detached=is_detached,
        params=_params(options.get("params") or {}),
        destination=written.destination,
        format=written.format,
        compression=written.compression,
        encoding=check_encoding(options.get("encoding")),
        maps=_count("maps", options.get("maps")),
        reducers=_count("reducers", options.get("reducers")),
        max_tasks=_count("max_tasks", options.get("max_tasks")),
        memory=_memory(options.get("memory")),
        inputs={name: lister.files_of(paths) for name, paths in inputs.items()},
        local_files=lister.local_files(),
    )


def check_tolerance(
    options: Options, destination: Destination | None
) -> tuple[int, float | None, bool]:
    """Of bad records, of slow tasks, and of the client's going."""
    skip_bad, timeout = options.get("skip_bad") or 0, options.get("task_timeout")
    if not (type(skip_bad) is int and 0 <= skip_bad <= LIMITS.skipped_records):
        raise InvalidRequest(
            f"skip_bad must be from 0 to {LIMITS.skipped_records:,}, not {skip_bad!r}"
        )
    if timeout is not None and not (isinstance(timeout, int | float) and 1 <= timeout < math.inf):
        raise InvalidRequest(
            f"task_timeout must be a number of seconds, at least 1, not {timeout!r}"
        )
    is_detached = bool(options.get("detach")) and not options.get("dry_run")
    if is_detached and destination is None:
        raise InvalidRequest(
            "a detached job has no client to give its rows to. Name an output with -o"
        )
    return skip_bad, timeout, is_detached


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


def _count(name: str, value: int | None) -> int | None:
    if value is not None and not (type(value) is int and 1 <= value <= LIMITS.tasks_per_stage):
        raise InvalidRequest(f"{name} must be from 1 to {LIMITS.tasks_per_stage:,}, not {value!r}")
    return value


def _memory(value: int | str | None) -> int:
    if value is None:
        return LIMITS.default_memory_bytes
    size = parse_size(str(value)) or 0
    if not LIMITS.least_memory_bytes <= size <= LIMITS.most_memory_bytes:
        raise InvalidRequest(
            f"memory must be a size from {LIMITS.least_memory_bytes // MiB}M to "
            f"{LIMITS.most_memory_bytes // GiB}G, such as 256M, not {value!r}"
        )
    return size


def check_encoding(name: str | None) -> str:
    try:
        "".encode(name or "utf-8")  # unlike lookup, this refuses codecs such as hex
    except (LookupError, ValueError):
        raise InvalidRequest(f"there is no text encoding {name!r}. Try cp1252 or utf-16") from None
    return codecs.lookup(name or "utf-8").name.removesuffix("-sig")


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
