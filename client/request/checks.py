"""Checks what the user asked for, as far as that can be done without the plugin or a cluster."""

import enum
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from types import ModuleType

from cartwheel.client.inputs.items import AnyItems, NamedItems
from cartwheel.client.inputs.job_results import Given, ResultLister, input_name
from cartwheel.client.inputs.listing import InputLister
from cartwheel.client.outputs.destination import choose_output, divided_output
from cartwheel.client.packaging.plugin_forms import AnyPlugin, name_of
from cartwheel.client.request.keywords import Env, Inputs, StrPath, SubmitKeywords
from cartwheel.client.request.reuse import prepared_for_reuse
from cartwheel.client.summary import Summary
from cartwheel.common.commit import committer_for
from cartwheel.common.commit.committer import DestinationState
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.options import JobOptions
from cartwheel.model.job.outputs import Destination
from cartwheel.model.job.request import (
    SOLE_INPUT,
    Arguments,
    JobRequest,
    OptionValue,
    Origin,
    Scalar,
    new_job_id,
)
from cartwheel.model.reporting.registry import PluginVersion

_RESERVED_VARIABLES = {"PYTHONHASHSEED", "PYTHONHOME", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE"}


@dataclass(frozen=True, kw_only=True)
class CheckedJob:
    """A job that has passed the checks, and whose plugin is yet to be built."""

    plugin: AnyPlugin | PluginVersion
    arguments: Arguments
    env: dict[str, str]
    report_path: StrPath | None
    # The files in its input folders that are not read
    skipped: tuple[str, ...]
    # What its destination already holds
    earlier_outputs: DestinationState
    # For a resume, the request that the job had before
    earlier: JobRequest | None = None


def check_new_job(
    plugin: AnyPlugin | PluginVersion,
    inputs: Inputs,
    keywords: SubmitKeywords,
    scratch: Path,
    folder: str | None = None,
) -> CheckedJob:
    """Check a submission, and list its inputs. `scratch` and `folder` are as for InputLister."""
    job_id = new_job_id()
    env = check_env(keywords.get("env"))
    options = JobOptions().updated(keywords)
    output = keywords.get("output")
    written = choose_output(
        job_id,
        None if output is None else os.fspath(output),
        options.format,
        bool(keywords.get("overwrite")),
    )
    written = divided_output(written, options)
    named = _by_name(inputs)
    names = {name: tuple(map(input_name, given)) for name, given in named.items()}
    origin = origin_of(plugin, folder or os.getcwd(), names)
    lister = InputLister(scratch, folder)
    with_results = ResultLister(lister)
    arguments = Arguments(
        id=job_id,
        name=options.name or name_of(plugin),
        origin=origin,
        options=options,
        is_detached=check_detach(keywords, written.destination),
        params=_check_params(keywords.get("params") or {}),
        destination=written.destination,
        format=written.format,
        compression=written.compression,
        inputs={name: with_results.files_of(given) for name, given in named.items()},
        local_files=lister.local_files(),
    )
    return CheckedJob(
        plugin=plugin,
        env=env,
        report_path=keywords.get("report"),
        skipped=tuple(dict.fromkeys(lister.skipped)),
        earlier_outputs=check_destination(arguments),
        arguments=prepared_for_reuse(arguments),  # last, since it may have to read the inputs
    )


def origin_of(
    plugin: AnyPlugin | PluginVersion, folder: str, inputs: dict[str, tuple[str, ...]]
) -> Origin:
    if isinstance(plugin, PluginVersion):
        return Origin(folder, plugin.name, inputs, plugin.version)
    if isinstance(plugin, str | os.PathLike):
        return Origin(folder, os.fspath(plugin), inputs)
    is_script = isinstance(plugin, ModuleType) and not plugin.__package__
    return Origin(folder, getattr(plugin, "__file__", None) if is_script else None, inputs)


def check_destination(arguments: Arguments) -> DestinationState:
    """Check that the job may write its output, and return what is there."""
    committer = committer_for(arguments.id, arguments.destination, arguments.suffix)
    return committer.check(arguments.files()) if committer else DestinationState()


def check_detach(keywords: SubmitKeywords, destination: Destination | None) -> bool:
    is_detached = bool(keywords.get("detach")) and not keywords.get("dry_run")
    if is_detached and destination is None:
        raise InvalidRequest(
            "a detached job has no client to give its rows to. Name an output with -o"
        )
    return is_detached


def check_env(given: Env | None) -> dict[str, str]:
    """Return the tasks' variables. A name without a value takes the client's own.

    Values may be secrets, so no message here shows one.
    """
    env = {}
    for name, stated in _as_mapping(given or ()).items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InvalidRequest(
                "--env takes NAME or NAME=VALUE, where NAME is letters, digits and _"
            )
        if name in _RESERVED_VARIABLES:
            raise InvalidRequest(f"{name} is set by Cartwheel, for the same answer on every worker")
        value = os.environ.get(name) if stated is None else stated
        if value is None:
            raise InvalidRequest(f"--env {name} passes on your own {name}, which is not set")
        if not isinstance(value, str) or "\0" in value:
            raise InvalidRequest(f"the value of the environment variable {name} must be text")
        env[name] = value
    return env


def _as_mapping(env: Env) -> Mapping[str, str | None]:
    if isinstance(env, Mapping):
        return env
    texts = [env] if isinstance(env, str) else env
    parts = (text.partition("=") for text in texts)
    return {name: value if equals else None for name, equals, value in parts}


def _by_name(inputs: Inputs) -> dict[str, list[Given]]:
    named = {}
    for name, given in (inputs if isinstance(inputs, Mapping) else {SOLE_INPUT: inputs}).items():
        each = [given] if isinstance(given, str | os.PathLike | Summary | AnyItems) else given
        listed = [_as_input(name, one) for one in each]
        if isinstance(given, set | frozenset):  # A set's order differs from run to run.
            listed.sort(key=input_name)
        if listed:
            named[name] = listed
    return named


def _as_input(name: str, given: object) -> Given:
    if isinstance(given, str | os.PathLike):
        return os.fspath(given)
    if isinstance(given, Summary):
        return given._as_input()
    if isinstance(given, AnyItems):
        return NamedItems(f"Items ({name})" if name else "Items", given)
    raise InvalidRequest(
        f"an input is a path, a URL or a Summary, not a {type(given).__name__}. "
        "To map over Python values, wrap them in cartwheel.Items"
    )


def _check_params(params: Mapping[str, object]) -> dict[str, OptionValue]:
    return {
        name: tuple(_as_scalar(name, item) for item in value)
        if isinstance(value, list | tuple)
        else _as_scalar(name, value)
        for name, value in params.items()
    }


def _as_scalar(name: str, value: object) -> Scalar:
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if getattr(value, "shape", None) == ():  # a NumPy scalar
        value = value.item()  # type: ignore[attr-defined]
    if isinstance(value, date | Decimal):
        return value.isoformat() if isinstance(value, date) else str(value)
    if not isinstance(value, Scalar):
        raise InvalidRequest(
            f"the option {name!r} must be a str, number, bool, date, datetime, enum or path, "
            f"or a list of these, not a {type(value).__name__}"
        )
    return value
