"""What a client asks for."""

import secrets
import time
from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Literal

from cartwheel.model.job.environment import JobEnvironment
from cartwheel.model.job.inputs import Compression, InputFile, LocalFiles
from cartwheel.model.job.options import JobOptions
from cartwheel.model.job.outputs import Destination
from cartwheel.model.wire import message, stored_message

Scalar = str | int | float | bool | None
OptionValue = Scalar | tuple[Scalar, ...]
# A dry run plans the first round, and neither it nor a description runs a task.
Purpose = Literal["run", "dry run", "describe"]

SOLE_INPUT = ""
# The package that holds the side files, and a link to it in each process's working directory
SIDE_FILES = "cartwheel_side_files"
JOB_ID = r"\d{8}-\d{6}-[0-9a-f]{12}"


def new_job_id() -> str:
    """Ids sort by time."""
    seconds, fraction = divmod(time.time_ns(), 10**9)
    moment = time.strftime("%Y%m%d-%H%M%S", time.gmtime(seconds))
    return f"{moment}-{fraction * 16**4 // 10**9:04x}{secrets.token_hex(4)}"


@message
class Arguments:
    """All of a request that does not depend on the plugin or the cluster.

    Without a `destination`, the client takes the rows.
    """

    inputs: dict[str, tuple[InputFile, ...]]
    local_files: LocalFiles
    params: dict[str, OptionValue]
    destination: Destination | None
    format: str
    compression: Compression | None
    is_detached: bool
    _: KW_ONLY
    options: JobOptions = JobOptions()
    # These go once their readers use `options`.
    encoding: str = "utf-8"
    maps: int | None = None
    reducers: int | None = None
    max_tasks: int | None = None
    memory: int = 0
    skip_bad: int = 0
    task_timeout: float | None = None

    def files(self) -> Iterator[InputFile]:
        return (file for files in self.inputs.values() for file in files)

    @property
    def suffix(self) -> str:
        return f"{self.format}.{self.compression}" if self.compression else self.format


@stored_message("Origin")
class Origin:
    """The plugin and inputs as they were named in `folder`, so that a resume can look again.

    A published plugin has its name there, and a `version`.
    """

    folder: str
    plugin: str | None
    inputs: dict[str, tuple[str, ...]]
    version: str = ""


@stored_message("JobRequest")
class JobRequest(Arguments):
    """`side_files` maps each path that an option names to where the job's processes find it.

    `earlier_outputs` are the named outputs that its destination held when it was submitted.
    """

    id: str
    name: str
    environment: JobEnvironment
    purpose: Purpose
    side_files: dict[str, str]
    origin: Origin
    upload_bytes: int = 0
    is_resumed: bool = False
    potential_slots: int = 0
    earlier_outputs: tuple[str, ...] = ()
