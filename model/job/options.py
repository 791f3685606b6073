"""Declares a job's options, each once.

To add one, give `JobOptions` a field, and name it in one of the TypedDicts below. That
makes it a flag of `cartwheel run`, a keyword of `submit`, a line on the job's page and part of
"Run again". The scheduler reads it from `request.options`, and a task from `task.options`.
"""

import codecs
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, fields, replace
from typing import Any, Literal, NamedTuple, Self, TypedDict, TypeVar

from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.formats import DEFAULT_FORMAT, OUTPUT_FORMATS, one_of
from cartwheel.model.job.inputs import is_web
from cartwheel.model.limits import LIMITS, GiB, MiB
from cartwheel.model.sizes import parse_size
from cartwheel.model.wire import stored_message

T = TypeVar("T")
_WHOLE_NUMBER = "Give a whole number from 1 up, in digits only, or leave this empty."


class FormField(NamedTuple):
    """How the web UI's form asks for an option, and what it says if the check fails."""

    label: str
    help: str = ""
    error: str = ""


class OptionSpec(NamedTuple):
    """How users give an option, and how it is shown to them."""

    help: str
    # Takes the option's name and what was given. Returns the value, or raises InvalidRequest.
    check: Callable[[str, Any], Any] = lambda name, value: str(value)
    metavar: str | None = None
    # What the command line and the form turn its text into. A bool is a flag that takes no text.
    type: type = str
    resume_may_change: bool = False
    # False if a task gives the same whatever it is, or else has it in its stage's program
    is_in_recipe: bool = True
    # What the job's page calls it
    label: str | None = None
    unit: Literal["bytes", "seconds", "names"] | None = None
    form: FormField | None = None


def _check_task_count(name: str, value: object) -> int:
    if not (type(value) is int and 1 <= value <= LIMITS.tasks_per_stage):
        raise InvalidRequest(f"{name} must be from 1 to {LIMITS.tasks_per_stage:,}, not {value!r}")
    return value


def _check_record_count(name: str, value: object) -> int:
    value = value or 0
    if not (type(value) is int and 0 <= value <= LIMITS.skipped_records):
        raise InvalidRequest(f"{name} must be from 0 to {LIMITS.skipped_records:,}, not {value!r}")
    return value


def _check_positive(name: str, value: object) -> int:
    if not (type(value) is int and 1 <= value < 1 << 63):
        raise InvalidRequest(f"{name} must be a whole number from 1 up, not {value!r}")
    return value


def _check_column_names(name: str, value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        value = [part.strip() for part in value.split(",")]
    names = tuple(value) if isinstance(value, list | tuple) else (None,)
    if not all(isinstance(one, str) and one for one in names) or len(set(names)) < len(names):
        raise InvalidRequest(f"{name} must name different columns, as in year,month, not {value!r}")
    return names


def _check_place(name: str, value: object) -> str:
    place = os.fspath(value) if isinstance(value, str | os.PathLike) else ""
    if not place or "\0" in place or is_web(place):
        raise InvalidRequest(f"{name} must be a folder, or a URL on an object store")
    return place


def _check_seconds(name: str, value: object) -> float:
    if not (isinstance(value, int | float) and 1 <= value < math.inf):
        raise InvalidRequest(f"{name} must be a number of seconds, at least 1, not {value!r}")
    return value


def _check_memory(name: str, value: object) -> int:
    size = parse_size(str(value)) or 0
    if not LIMITS.least_memory_bytes <= size <= LIMITS.most_memory_bytes:
        raise InvalidRequest(
            f"{name} must be a size from {LIMITS.least_memory_bytes // MiB}M to "
            f"{LIMITS.most_memory_bytes // GiB}G, such as 256M, not {value!r}"
        )
    return size


def _check_encoding(name: str, value: str) -> str:
    value = value or "utf-8"
    try:
        "".encode(value)  # Unlike codecs.lookup, this refuses codecs such as hex.
    except (LookupError, ValueError):
        raise InvalidRequest(f"there is no text encoding {value!r}. Try cp1252 or utf-16") from None
    return codecs.lookup(value).name.removesuffix("-sig")


def _option(default: T, **spec: Any) -> T:
    return field(default=default, metadata={"spec": OptionSpec(**spec)})


def _task_count(label: str, help: str) -> int | None:
    return _option(
        None,
        type=int,
        check=_check_task_count,
        metavar="N",
        help=help,
        label=label,
        is_in_recipe=False,
    )


@stored_message("JobOptions")
class JobOptions:
    """The settings that a job keeps when it is run again.

    They are stored and sent to every task, so none may hold a secret.
    `name` and `format` are what the user typed, or None. The request has the effective values.
    """

    name: str | None = _option(
        default=None,
        metavar="NAME",
        help="The job's name. Default: the plugin's.",
        form=FormField("Job name", "To find it by in the list of jobs."),
        is_in_recipe=False,
    )
    maps: int | None = _task_count("Maps", "The most map tasks. Default: by input size.")
    reducers: int | None = _task_count(
        "Reducers", "How many reduce tasks. Default: by shuffle size."
    )
    max_tasks: int | None = _task_count("Tasks at once", "The most tasks to run at once.")
    memory: int = _option(
        default=LIMITS.default_memory_bytes,
        check=_check_memory,
        metavar="SIZE",
        help="The engine's buffers in each task. Default: 256M.",
        label="Memory",
        unit="bytes",
        is_in_recipe=False,
    )
    encoding: str = _option(
        default="utf-8",
        check=_check_encoding,
        metavar="E",
        help="The inputs' text encoding. Default: UTF-8.",
        label="Encoding",
        form=FormField(
            "Text encoding",
            "It applies to all the input files, so it is better to save each as UTF-8: in Excel, "
            "as “CSV UTF-8”. A plain “CSV” from Excel on Windows is often cp1252.",
            error="There is no text encoding of that name. Try cp1252, or leave this empty.",
        ),
    )
    # It is checked later, together with the output's name.
    format: str | None = _option(
        default=None,
        metavar="F",
        help=f"{one_of(OUTPUT_FORMATS)}, or one like csv.gz. "
        f"Default: by the output's suffix, else {DEFAULT_FORMAT.name}.",
        is_in_recipe=False,
    )
    partition_by: tuple[str, ...] = _option(
        default=(),
        check=_check_column_names,
        metavar="A,B",
        help="Write a table with a folder for each value of these columns.",
        label="Partitioned by",
        unit="names",
        form=FormField(
            "Divide the result by these columns",
            "The result gets a folder for each of their values. Put commas between the names.",
            error="Name each column once, with commas between them, as in: year, month",
        ),
        is_in_recipe=False,
    )
    part_rows: int | None = _option(
        default=None,
        type=int,
        check=_check_positive,
        metavar="N",
        help="The most rows in a part of the output.",
        label="Rows in a part",
        form=FormField(
            "Most rows in one file",
            "The result is written as several files if it has more.",
            error=_WHOLE_NUMBER,
        ),
        is_in_recipe=False,
    )
    limit: int | None = _option(
        default=None,
        type=int,
        check=_check_positive,
        metavar="N",
        help="Read only the first N records of each input.",
        label="Records of each input",
        form=FormField(
            "Try it on the first records only",
            "How many lines or rows of each input to read. Leave this empty to read them all.",
            error=_WHOLE_NUMBER,
        ),
    )
    reuse: bool = _option(
        default=False,
        type=bool,
        check=lambda name, value: bool(value),
        help="Keep finished work, and take what is kept of the same code and input.",
        label="Reuses work",
        form=FormField(
            "Reuse earlier work",
            "Saves time when you run this again with few changes. The result is the same.",
        ),
        is_in_recipe=False,
    )
    reuse_dir: str | None = _option(
        default=None,
        check=_check_place,
        metavar="DIR_OR_URL",
        help="Reuse, and keep the work there, so that it outlives the workers.",
        label="Work kept in",
        is_in_recipe=False,
    )
    skip_bad: int = _option(
        default=0,
        type=int,
        check=_check_record_count,
        metavar="N",
        help="Set aside up to N records that fail to parse or to map.",
        resume_may_change=True,
        label="Bad records allowed",
        form=FormField(
            "Bad records to set aside",
            "Lines or rows that cannot be used are left out of the result, and listed beside it. "
            "With more than this many, the job fails.",
            error=f"Give a number from 0 to {LIMITS.skipped_records}.",
        ),
    )
    task_timeout: float | None = _option(
        default=None,
        type=float,
        check=_check_seconds,
        metavar="SECONDS",
        help="Try a task again after so long without progress.",
        resume_may_change=True,
        label="Task timeout",
        unit="seconds",
        is_in_recipe=False,
    )

    @property
    def reuses(self) -> bool:
        return self.reuse or self.reuse_dir is not None

    def updated(self, given: Mapping[str, object]) -> Self:
        """Check each option that `given` has a value for, and return a copy with those values."""
        checked = {
            name: spec.check(name, given[name])
            for name, spec in OPTIONS.items()
            if given.get(name) is not None
        }
        return replace(self, **checked)


OPTIONS: dict[str, OptionSpec] = {each.name: each.metadata["spec"] for each in fields(JobOptions)}


class ResumableKeywords(TypedDict, total=False):
    """The options that both `submit` and `resume` accept as keywords."""

    skip_bad: int | None
    task_timeout: float | None


class FixedKeywords(TypedDict, total=False):
    """The options that only `submit` accepts as keywords."""

    name: str | None
    maps: int | None
    reducers: int | None
    max_tasks: int | None
    memory: int | str | None
    encoding: str | None
    format: str | None
    partition_by: str | Sequence[str] | None
    part_rows: int | None
    limit: int | None
    reuse: bool | None
    reuse_dir: str | os.PathLike[str] | None
