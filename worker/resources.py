"""Finds the cores, memory and GPUs that a worker may give to tasks."""

import os
from dataclasses import dataclass

from cartwheel.common.process import usable_cores
from cartwheel.model import wire
from cartwheel.model.execution.membership import WorkerInfo
from cartwheel.model.job.environment import Interpreter
from cartwheel.model.limits import LIMITS


@dataclass(frozen=True)
class Resources:
    slots: int
    # The bytes that tasks may reserve. The rest is for the worker and the system.
    memory: int
    # None if there are no signs of any, and nobody has stated them
    gpus: tuple[str, ...] | None = None
    # How much of each of those is this worker's own
    gpu_share: float = 1

    def announced(self, interpreters: tuple[Interpreter, ...], task_memory: int = 0) -> WorkerInfo:
        return WorkerInfo(
            wire.PROTOCOL,
            self.slots,
            interpreters,
            gpus=self.gpus or (),
            gpu_share=self.gpu_share,
            memory=self.memory,
            task_memory=task_memory,
        )


def find_resources(slots: int | None = None) -> Resources:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    stated = os.environ.get("CARTWHEEL_GPUS")
    return Resources(
        slots or int(os.environ.get("CARTWHEEL_SLOTS") or usable_cores()),
        int(memory * LIMITS.task_memory_share),
        None if stated is None else tuple(filter(None, stated.split(","))),
    )
