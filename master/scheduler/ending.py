"""How a job comes to an end, and the checks that its results must pass first."""

from dataclasses import dataclass

from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.rejects import nothing_but_rejects, too_many_rejects
from cartwheel.master.scheduler.state.stage import StageState, Task
from cartwheel.model.execution.failures import too_many_counters
from cartwheel.model.execution.faults import Fault
from cartwheel.model.execution.layout import Layout, joined, width_of
from cartwheel.model.execution.plan import Counts
from cartwheel.model.execution.tasks import AttemptId
from cartwheel.model.limits import LIMITS
from cartwheel.model.reporting.report import Status

NEEDS_PADDING = "the output's tuples differ in length, so its rows need padding"


@dataclass(eq=False)
class JobEnds(Exception):
    """Ends the job that an event is being applied to. `culprit` is the attempt that failed it."""

    status: Status
    error: str | None
    culprit: AttemptId | None = None
    fault: Fault | None = None


def check_round(job: Job) -> None:
    """Check a round whose stages are all complete."""
    assert job.plan is not None
    check_counters(job, job.plan.counters)
    check_rejects(job)
    if trouble := nothing_but_rejects(job.stages_with_rejects):
        raise JobEnds("failed", trouble, fault=Fault("no good record"))


def check_rejects(job: Job) -> None:
    if trouble := too_many_rejects(job.stages_with_rejects, job.request.options.skip_bad):
        raise JobEnds("failed", trouble)


def check_counters(job: Job, more: Counts) -> None:
    known = job.counter_names
    if len(known) + sum(name not in known for name in more) > LIMITS.counters:
        raise JobEnds("failed", too_many_counters(LIMITS.counters))


def shifted_parts(stages: list[StageState]) -> list[tuple[Task, Layout]]:
    """Return the parts whose cells are not in the whole output's columns, each with that layout.

    TSV and JSON Lines are written in one pass, as most outputs have tuples of one layout. A task
    cannot know that others met wider ones, so it reports what it met.
    """
    tasks = (task for stage in stages for task in stage.tasks)
    spreads = {task: task.output.result.spread for task in tasks if task.output is not None}
    whole = joined(spreads.values())
    if not whole.is_shifted:
        return []
    layout = whole.widest
    shifted = [(task, layout) for task, spread in spreads.items() if not spread.follows(layout)]
    if shifted and width_of(layout) > LIMITS.columns:
        too_wide = f"{NEEDS_PADDING} to over {LIMITS.columns:,} columns"
        raise JobEnds("failed", f"{too_wide}. Emit lists, which take one column each")
    return shifted
