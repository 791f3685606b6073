"""Tells the job's owner what was reused, and why the rest was not."""

from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.stage import StageState, Task
from cartwheel.model.execution.results import TaskResult
from cartwheel.model.execution.reuse import Provenance


def reused_results(stage: StageState) -> list[TaskResult]:
    results = (output.result for output in stage.outputs())
    return [result for result in results if result.provenance and result.provenance.is_reused]


def why_not_reused(stage: StageState) -> str:
    """Return why the stage's other tasks ran, or nothing if none did, or none could be reused."""
    ran = [task for task in stage.tasks if task.output and not _provenance_of(task).is_reused]
    if stage.spec.recipe is None or not ran:
        return ""
    if stage.why_run:
        return stage.why_run
    if any(_provenance_of(task).was_damaged for task in ran):
        return "kept work was damaged"
    if sources := list(dict.fromkeys(file.source for task in ran for file in task.files())):
        others = f" and {len(sources) - 1:,} more" if len(sources) > 1 else ""
        return f"nothing was kept of {sources[0]}{others} as it is now"
    if any(len(reused_results(parent)) < len(parent.tasks) for parent in stage.parents):
        return "an earlier stage ran"
    return "nothing was kept of it for this input"


def keeping_warning(job: Job) -> str | None:
    troubles = [trouble for task in job.tasks() if (trouble := _provenance_of(task).trouble)]
    if not troubles:
        return None
    return f"the work of {len(troubles):,} of its tasks could not be kept ({troubles[0]})"


def _provenance_of(task: Task) -> Provenance:
    return (task.output and task.output.result.provenance) or Provenance("")
