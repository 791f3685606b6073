"""What a step reserves for each of its tasks, and what workers have to give."""

from cartwheel.model.limits import GiB, MiB
from cartwheel.model.wire import message, stored_message


@stored_message("Needs")
class Needs:
    """What each task of a stage reserves. With `gpus` of None, it sees all of its worker's."""

    cpus: int = 1
    gpus: float | None = None
    memory: int = 0
    max_tasks: int | None = None
    # Identifies the step that states any of these. Its stages share its `max_tasks`.
    step: str = ""

    @property
    def shape(self) -> "Capacity":
        """The smallest worker that holds such a task."""
        return Capacity(self.cpus, self.gpus or 0, self.memory)

    def __str__(self) -> str:
        return _worded(self.cpus, self.gpus, self.memory)


ONE_SLOT = Needs()


@stored_message("Capacity")
class Capacity:
    """The most that one task can reserve on a worker."""

    cpus: int
    gpus: float = 0
    memory: int = 0

    def holds(self, needs: Needs) -> bool:
        has_gpus = (needs.gpus or 0) <= self.gpus
        return has_gpus and needs.cpus <= self.cpus and needs.memory <= self.memory

    def __str__(self) -> str:
        return _worded(self.cpus, self.gpus, self.memory) + ("" if self.gpus else " (no GPU)")


@message
class Reservation:
    """What one attempt holds on its worker. A fraction of a GPU is a share of the one listed."""

    needs: Needs = ONE_SLOT
    gpu_ids: tuple[str, ...] = ()


def thousandths_of_each(gpus: float | None) -> int:
    """Return how much of each of its GPUs a task takes. Whole numbers add up exactly."""
    return int(min(gpus or 0, 1) * 1000 + 1e-6)


def _worded(cpus: int, gpus: float | None, memory: int) -> str:
    parts = [f"{cpus} CPU" + "s" * (cpus != 1)]
    if gpus:
        parts.append(f"{gpus:g} GPU" + "s" * (gpus > 1))
    if memory:
        size = f"{memory / GiB:,.1f} GiB" if memory >= GiB else f"{memory / MiB:,.0f} MiB"
        parts.append(f"{size} of memory")
    return ", ".join(parts)
