"""Divides work by time: picks the attempts to stop early, and the pieces for their rest."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

from cartwheel.master.scheduler.ending import JobEnds
from cartwheel.master.scheduler.placement import room_for
from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.stage import Phase, StageState, Task
from cartwheel.master.scheduler.state.workers import Fleet, Worker
from cartwheel.model.execution.faults import Fault
from cartwheel.model.execution.portions import Rest
from cartwheel.model.execution.results import TaskProgress
from cartwheel.model.execution.tasks import AttemptId
from cartwheel.model.job.resources import ONE_SLOT, Needs
from cartwheel.model.limits import LIMITS, Policy

# Idle slots are kept for an attempt's rest only so long, since its current record may take hours.
_PROMISE_S = 2
# A cluster that starts workers on demand does so only for this much work each.
_NEW_WORKER_S = 5
_NEARLY_ALL = 0.8


def may_divide(job: Job, task: Task) -> bool:
    """Once a task has had an output, or its stage has readers, a redo must cover the same."""
    stage = task.stage
    has_room = len(stage.tasks) + 2 * len(stage.in_phase[Phase.RUNNING]) < LIMITS.tasks_per_stage
    is_read = any(child.tasks for child in stage.children)
    is_due = task.output is None and not job.collection.is_speculative(task)
    return stage.spec.is_divisible and is_due and has_room and not is_read


def is_due_to_save(progress: TaskProgress, policy: Policy, *, is_leaving: bool) -> bool:
    """Whether its worker is leaving, or it has done more slow work than a failure may cost."""
    due_s = max(policy.unsaved_work_s, policy.unsaved_restarts * progress.restart_s)
    is_slow = progress.records < policy.slow_records_per_s * progress.working_s
    has_more = progress.pieces > 0 and progress.left_s >= policy.least_piece_s
    return has_more and (is_leaving or (progress.working_s >= due_s and is_slow))


def most_pieces(progress: TaskProgress, least_piece_s: float) -> int:
    """Return how many tasks could share the attempt's rest, each with more work than start-up."""
    return min(progress.pieces, int(progress.left_s / max(least_piece_s, progress.restart_s)))


def stops_for_idle_slots(
    job: Job, fleet: Fleet, now: float, policy: Policy
) -> Iterator[tuple[AttemptId, int]]:
    """Yield the attempts to stop, longest first, each with the idle slots that its rest is for."""
    by_stage: dict[StageState, list[tuple[AttemptId, TaskProgress]]] = {}
    for attempt, running in job.running.worth_dividing.items():
        by_stage.setdefault(job.task_of(attempt).stage, []).append((attempt, running.progress))
    for stage, candidates in by_stage.items():
        if job.collection.idle_tasks(stage):  # so those slots are of no use to it
            continue
        candidates.sort(key=lambda pair: -pair[1].left_s)
        idle = room_for(job, job.task_of(candidates[0][0]), fleet) - _promised(job, now)
        total_s = sum(progress.left_s for _, progress in candidates)
        even_s = total_s / (len(candidates) + max(idle, 0))
        for attempt, progress in candidates:
            if idle <= 0:
                break
            pieces = min(
                round(progress.left_s / even_s), most_pieces(progress, policy.least_piece_s)
            )
            slots = min(max(pieces - 1, 1), idle)
            idle -= slots
            yield attempt, slots


def divided(job: Job, task: Task, rest: Rest, fleet: Fleet, now: float, policy: Policy) -> Rest:
    """Keep a start for each slot that is free for the rest, the stopped attempt's among them."""
    stage = task.stage
    pieces = min(
        room_for(job, task, fleet) - _promised(job, now),
        max(int(rest.seconds / policy.least_piece_s), 2),
        len(rest.starts),
        LIMITS.tasks_per_stage - len(stage.tasks) - len(stage.in_phase[Phase.RUNNING]),
    )
    pieces = max(pieces, 1)
    # For all to end together, each is shorter than the one before, which it must read past.
    lengths = ((1 - rest.passing_share) ** piece for piece in range(pieces))
    *offsets, total = accumulate(lengths, initial=0.0)
    last = len(rest.starts) - 1
    places = dict.fromkeys(min(int(len(rest.starts) * at / total), last) for at in offsets)
    return replace(rest, starts=tuple(rest.starts[place] for place in places))


def note_outlasting(
    job: Job, attempt: AttemptId, worker: Worker, now: float, policy: Policy
) -> None:
    """Take in that the worker's time is up. End the job if no worker's is enough for the task."""
    task = job.task_of(attempt)
    ran_s = now - job.running[attempt].started_at
    task.outlasted += ran_s > _NEARLY_ALL * (now - worker.joined_at)
    if task.outlasted >= policy.crashes_per_task:
        raise JobEnds(
            "failed",
            f"{task} has outlasted {task.outlasted} workers, the last after {ran_s:.0f} s, since "
            "it cannot stop early. Resume with a longer --time, or submit without --maps and "
            "--reducers",
            fault=Fault("cluster"),
        )


def backlog_of(job: Job) -> Counter[Needs]:
    """Count the tasks that the job could run now, if those that have much left were divided."""
    if job.backlog_at_handover is not None:  # or requests would lose their place in the queue
        return job.backlog_at_handover
    backlog: Counter[Needs] = Counter()
    for stage in () if job.is_on_hold else job.demand.ready:
        backlog[stage.spec.needs] += len(stage.tasks) - len(stage.in_phase[Phase.DONE]) or 1
    for attempt, running in (job.running.worth_dividing | job.running.stopping).items():
        more = most_pieces(running.progress, _NEW_WORKER_S) - 1
        backlog[job.task_of(attempt).stage.spec.needs] += max(more, 0)
    for needs, count in backlog.items():
        backlog[needs] = min(
            count, needs.max_tasks or count, job.request.options.max_tasks or count
        )
    return backlog or Counter([ONE_SLOT])


def _promised(job: Job, now: float) -> int:
    stopping = job.running.stopping.values()
    return sum(each.promised_slots for each in stopping if now - each.asked_at < _PROMISE_S)
