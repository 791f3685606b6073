"""What befell a job apart from its attempts. Each event has its time `at`, by the master's clock.

These messages are stored, in the job's journal and in its history.
"""

from typing import Literal

from cartwheel.model.reporting.report import Status
from cartwheel.model.wire import stored_message

# How a worker's connection ends. One that "left" had said that it would, or was told to. One that
# was "cut off" only gave up on a master that was frozen.
Departure = Literal["lost", "left", "cut off"]
# Why an output is gone. One that is "missing" was on no worker after a fail-over or a resume.
LossCause = Departure | Literal["unreadable", "missing"]


@stored_message("WorkerLost")
class WorkerLost:
    """A worker that the job had used stopped answering, without warning."""

    at: float
    worker: str


@stored_message("WorkLost")
class WorkLost:
    """The job needed the outputs of some finished tasks, and they were gone."""

    at: float
    worker: str
    tasks: int
    cause: LossCause


@stored_message("WorkFound")
class WorkFound:
    """Some lost outputs turned up before their tasks had run again."""

    at: float
    worker: str
    tasks: int


@stored_message("MasterFroze")
class MasterFroze:
    """The master's process was suspended, and then went on."""

    at: float
    until: float


@stored_message("MasterReplaced")
class MasterReplaced:
    """The master was last known to be up `at`, and another took the job over."""

    at: float
    until: float


@stored_message("MasterDied")
class MasterDied:
    """The master was last known to be up `at`. It had no successor, so the job ended."""

    at: float


@stored_message("Resumed")
class Resumed:
    """The job was resumed. It had not been under way since it `ended`, with that status."""

    at: float
    ended: float
    status: Status


JobEvent = WorkerLost | WorkLost | WorkFound | MasterFroze | MasterReplaced | MasterDied | Resumed
