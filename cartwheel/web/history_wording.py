"""Says in plain words what befell a job, and how its attempts ended."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, assert_never

from cartwheel.client.console.text import counted, duration
from cartwheel.model.execution.tasks import DRIVER_STAGE
from cartwheel.model.reporting import job_events as events
from cartwheel.model.reporting.history import AttemptRecord

_TASKS_NAMED = 5
_HOW_LOST: dict[events.LossCause, str] = {
    "lost": "was lost with worker {}",
    "left": "left with worker {}",
    "cut off": "was out of reach on worker {}",
    "unreadable": "could not be read from worker {}",
    "missing": "was no longer to be had from worker {}",
}


class AttemptGroup(NamedTuple):
    """Attempts of one stage that ended in the same way on one worker."""

    tasks: str
    first: AttemptRecord
    size: int


def short_name(worker: str) -> str:
    """Return the worker's name without its address."""
    return worker.partition("@")[0]


def sentence_for(event: events.JobEvent) -> str:
    match event:
        case events.WorkerLost(_, worker):
            return f"Worker {short_name(worker)} was lost."
        case events.WorkLost(_, worker, tasks, cause):
            how = _HOW_LOST[cause].format(short_name(worker))
            return f"The output of {counted(tasks, 'finished task')} {how}."
        case events.WorkFound(_, worker, tasks):
            return (
                f"The output of {counted(tasks, 'task')} turned up on worker "
                f"{short_name(worker)}, in time to be used."
            )
        case events.MasterFroze(at, until):
            return f"The master stood still for {duration(until - at)}."
        case events.MasterReplaced(at, until):
            # Two masters' clocks may differ.
            return (
                f"The master went silent. A new one took over {duration(max(until - at, 0))} later."
            )
        case events.MasterDied():
            return "The master went silent, and there was none to take over."
        case events.Resumed(at, ended, status):
            end = "been cancelled" if status == "cancelled" else "failed"
            return f"The job was resumed, {duration(max(at - ended, 0))} after it had {end}."
        case _:
            assert_never(event)


def outcome_of(attempt: AttemptRecord) -> str:
    if attempt.outcome == "won" and attempt.is_reused:
        return "reused"
    if attempt.outcome == "won" and attempt.has_handed_back:
        return "handed back its rest"
    return attempt.outcome


def tasks_named(attempts: list[AttemptRecord]) -> str:
    """Name the tasks of some attempts of one stage."""
    first = attempts[0]
    if first.stage == DRIVER_STAGE:
        return "planning"
    numbers = sorted({attempt.task for attempt in attempts})
    listed = ", ".join(map(str, numbers[:_TASKS_NAMED]))
    more = f" and {len(numbers) - _TASKS_NAMED:,} more" if numbers[_TASKS_NAMED:] else ""
    return f"{first.stage_name} {'tasks' if numbers[1:] else 'task'} {listed}{more}"


def unusual_groups(attempts: Iterable[AttemptRecord]) -> list[AttemptGroup]:
    """Group the backups and the attempts that did not win, so that a mass loss hides no failure."""
    groups = defaultdict(list)
    for one in attempts:
        if one.is_backup or one.outcome not in ("won", "running"):
            groups[one.stage, one.worker, one.outcome, one.why, one.is_backup].append(one)
    return [AttemptGroup(tasks_named(group), group[0], len(group)) for group in groups.values()]
