"""Finds the cores, memory and GPUs that a worker may give to tasks."""

import functools
import itertools
import os
import re
import shutil
import subprocess
from dataclasses import dataclass

from cartwheel.common import cgroups
from cartwheel.common.process import usable_cores
from cartwheel.model import wire
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.membership import WorkerInfo
from cartwheel.model.job.environment import Interpreter
from cartwheel.model.limits import LIMITS, MiB

# What CUDA takes as an id: an index, or the UUID of a GPU or of a MIG instance
_GPU_ID = re.compile(r"[0-9]+|(GPU|MIG)-[\w/-]+", re.ASCII)


@dataclass(frozen=True)
class Resources:
    slots: int
    # The bytes that tasks may reserve. The rest is for the worker and the system.
    memory: int
    # None if there are no signs of any, and nobody has stated them
    gpus: tuple[str, ...] | None = None
    # How much of each of those is this worker's own
    gpu_share: float = 1
    # Whether it takes only tasks that reserve all of this
    is_dedicated: bool = False

    def announced(self, interpreters: tuple[Interpreter, ...], task_memory: int = 0) -> WorkerInfo:
        return WorkerInfo(
            wire.PROTOCOL,
            self.slots,
            interpreters,
            gpus=self.gpus or (),
            gpu_share=self.gpu_share,
            memory=self.memory,
            task_memory=task_memory,
            is_dedicated=self.is_dedicated,
        )


def find_resources(slots: int | None = None, gpus: str | None = None) -> Resources:
    """Take what the flags state, else what the variables state, else what this process may use."""
    return Resources(
        slots or _number("CARTWHEEL_SLOTS", least=1) or _cores(), memory_for_tasks(), _gpus(gpus)
    )


def memory_for_tasks() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *cgroups.memory_limits()]
    if cpus := _slurm_cpus():
        # Slurm sets one of these, or neither. Zero stands for all of the node's.
        megabytes = _number("SLURM_MEM_PER_NODE") or _number("SLURM_MEM_PER_CPU") * cpus
        limits += [megabytes * MiB] if megabytes else []
    return int(min(limits) * LIMITS.task_memory_share)


def _cores() -> int:
    cores = usable_cores()
    return min(cores, _slurm_cpus() or cores)


def _slurm_cpus() -> int:
    """Return 0 unless Slurm started this process. A batch script has all of its node's share."""
    on_node = _number("SLURM_CPUS_ON_NODE")
    per_task = _number("SLURM_CPUS_PER_TASK") if "SLURM_STEP_ID" in os.environ else 0
    return min(on_node, per_task or on_node)


def _number(variable: str, least: int = 0) -> int:
    """Return 0 if the variable is empty or not set."""
    text = os.environ.get(variable, "").strip()
    if text and not (re.fullmatch(r"[0-9]{1,18}", text) and int(text) >= least):
        raise InvalidRequest(f"{variable} must be a whole number from {least} up, not {text!r}")
    return int(text or 0)


def _gpus(given: str | None) -> tuple[str, ...] | None:
    if given is not None:
        return _stated_gpus("--gpus", given)
    if (stated := os.environ.get("CARTWHEEL_GPUS")) is not None:
        return _stated_gpus("CARTWHEEL_GPUS", stated)
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        # CUDA stops at the first bad id, so "-1" and Slurm's "NoDevFiles" mean none.
        return tuple(dict.fromkeys(itertools.takewhile(_GPU_ID.fullmatch, _listed(visible))))
    # Slurm sets that variable if it grants GPUs. The node's others belong to other jobs.
    program = None if _slurm_cpus() else shutil.which("nvidia-smi")
    return _gpus_listed_by(program) if program else None


def _stated_gpus(name: str, text: str) -> tuple[str, ...]:
    ids = _listed(text)
    if not all(map(_GPU_ID.fullmatch, ids)) or len(set(ids)) < len(ids):
        raise InvalidRequest(
            f"{name} must list each GPU once, by its index or UUID, such as 0,1, not {text!r}"
        )
    return ids


def _listed(text: str) -> tuple[str, ...]:
    return tuple(map(str.strip, text.split(","))) if text.strip() else ()


@functools.cache
def _gpus_listed_by(nvidia_smi: str) -> tuple[str, ...] | None:
    """Ask the driver, which lists only the GPUs that this container or control group may open."""
    try:
        listing = subprocess.run(
            [nvidia_smi, "-L"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=LIMITS.stop_s,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    # A MIG instance has no index, and CUDA does not mix instances with whole GPUs.
    instances = re.findall(r"UUID: (MIG-[^)]+)", listing)
    count = len(re.findall(r"^GPU \d+:", listing, re.MULTILINE))
    return tuple(instances or map(str, range(count))) or None
