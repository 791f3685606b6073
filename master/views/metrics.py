"""The master's Prometheus metrics."""

from collections import Counter

from cartwheel.common.metrics import Metric
from cartwheel.master.coordinator import Coordinator


def metrics_of(coordinator: Coordinator | None) -> list[Metric]:
    """Return the metrics of a leading master or, with no coordinator, of a standby."""
    leads = coordinator is not None
    leader = Metric("leader", "gauge", "1 if this master leads, 0 if it stands by", int(leads))
    if coordinator is None:
        return [leader]
    scheduler = coordinator.scheduler
    workers = scheduler.fleet.workers.values()
    health = Counter[str](worker.health for worker in workers)
    health += Counter(unusable=len(coordinator.connections.problems))
    jobs = {"running": len(scheduler.jobs), "queued": len(scheduler.queue)}
    free = sum(worker.room.slots for worker in workers)
    slots = {"free": free, "busy": sum(worker.info.slots for worker in workers) - free}
    attempts = dict(coordinator.attempts_ended)
    seconds = coordinator.attempt_seconds
    ended = dict(coordinator.committer.jobs_ended)
    return [
        leader,
        Metric("jobs", "gauge", "Jobs under way", jobs, "state"),
        Metric("workers", "gauge", "Workers", {"healthy": 0, **health}, "health"),
        Metric("slots", "gauge", "The workers' slots", slots, "state"),
        Metric("jobs_ended", "counter", "Jobs that have ended", ended, "status"),
        Metric("attempts_ended", "counter", "Attempts that have ended", attempts, "outcome"),
        Metric("attempt_seconds", "counter", "The time that those took", seconds),
    ]
