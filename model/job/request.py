"""The request in which a client submits a job."""

import os
import time
from collections.abc import Iterator
from typing import Literal

from cartwheel.model.job.environment import JobEnvironment
from cartwheel.model.job.inputs import Compression, InputFile, LocalFiles
from cartwheel.model.job.options import JobOptions
from cartwheel.model.job.outputs import Destination
from cartwheel.model.job.resources import Capacity
from cartwheel.model.job.tables import Table
from cartwheel.model.wire import message, stored_message

Scalar = str | int | float | bool | None
OptionValue = Scalar | tuple[Scalar, ...]
# A dry run plans the first round, and neither it nor a description runs a task.
Purpose = Literal["run", "dry run", "describe"]

# The name of an input that was given without one
SOLE_INPUT = ""
# The package that holds the side files, and a link to it in each process's working directory
SIDE_FILES = "cartwheel_side_files"
JOB_ID = r"\d{8}-\d{6}-[0-9a-f]{12}"


def new_job_id() -> str:
    """Return a new id. Ids sort by the time at which they were made."""
    seconds, fraction = divmod(time.time_ns(), 10**9)
    moment = time.strftime("%Y%m%d-%H%M%S", time.gmtime(seconds))
    return f"{moment}-{fraction * 16**4 // 10**9:04x}{os.urandom(4).hex()}"


@stored_message("Origin")
class Origin:
    """The plugin and inputs as they were named in `folder`, so that a resume can look again.

    A published plugin has its name there, and a `version`.
    """

    folder: str
    plugin: str | None
    inputs: dict[str, tuple[str, ...]]
    version: str = ""


@message
class Arguments:
    """The part of a request that is known before its plugin is built.

    `params` are the plugin's own options. Without a `destination`, the client takes the rows.
    """

    id: str
    name: str
    origin: Origin
    inputs: dict[str, tuple[InputFile, ...]]
    local_files: LocalFiles
    params: dict[str, OptionValue]
    destination: Destination | None
    format: str
    compression: Compression | None
    is_detached: bool
    options: JobOptions

    def files(self) -> Iterator[InputFile]:
        return (file for files in self.inputs.values() for file in files)

    @property
    def suffix(self) -> str:
        return f"{self.format}.{self.compression}" if self.compression else self.format


@stored_message("JobRequest")
class JobRequest(Arguments):
    environment: JobEnvironment
    purpose: Purpose
    # For each path that a plugin's option names, where the job's processes find it
    side_files: dict[str, str]
    upload_bytes: int = 0
    is_resumed: bool = False
    # How many slots a cluster that starts workers on demand could grow to
    potential_slots: int = 0
    # The named outputs that its destination held when it was submitted
    earlier_outputs: tuple[str, ...] = ()
    # The largest workers that a cluster which starts them on demand could start
    potential_workers: tuple[Capacity, ...] = ()
    # The partitioned tables that its destination held when it was submitted
    earlier_tables: tuple[Table, ...] = ()
