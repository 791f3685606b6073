"""What workers say about themselves, and what the master says about them all."""

from typing import Literal

from cartwheel.model.job.environment import Interpreter
from cartwheel.model.wire import message

# A resting worker is in a backoff, after too many failures in a row.
WorkerHealth = Literal["healthy", "resting", "draining"]


@message
class WorkerInfo:
    protocol: int
    slots: int
    interpreters: tuple[Interpreter, ...]
    is_draining: bool = False
    # Those that it has runs of. Only its first heartbeat says.
    jobs: tuple[str, ...] = ()
    disk_free: int = 0
    disk_size: int = 0


@message
class ClusterInfo:
    """`problems` says why the other workers that are on offer cannot be used."""

    workers: tuple[WorkerInfo, ...]
    problems: tuple[str, ...]
    # Of a cluster that grows with its work
    potential_slots: int = 0
