"""Compares what a driver plans with what its job has, after it was lost or the job was resumed."""

from cartwheel.master.scheduler.state.job import Job
from cartwheel.model.execution.plan import Plan, Stage


def plan_mismatch(job: Job, plan: Plan) -> str | None:
    """Return why the plan is not that of this job, if it is not."""
    if _is_upgraded(job):
        return None
    for old, new in _known_stages(job, plan):
        if new.shape != old.shape or (job.is_replanning and new.signature != old.signature):
            return f"the stage {old.name} is not what it was{_note_on_reservations(job, plan)}"
    return None if _has_same_ends(job, plan) else "it has other stages than before"


def _note_on_reservations(job: Job, plan: Plan) -> str:
    changed = {s.needs.step for s in plan.stages} - {s.spec.needs.step for s in job.stages}
    return " (a step that now reserves something has a stage of its own)" if any(changed) else ""


def outdated_stages(job: Job, plan: Plan) -> tuple[int, ...]:
    """Return the stages whose tasks so far may not be mixed with those of the resumed code."""
    if not job.is_replanning:
        return ()
    known = _known_stages(job, plan)
    is_unchanged = (
        job.request.environment.identity == job.planned_with.identity
        and _has_same_ends(job, plan)
        and all(old.shape == new.shape for old, new in known)
    )
    outdated: set[int] = set()
    for number, (old, new) in enumerate(known, plan.first_stage):
        if _is_upgraded(job):  # that release also read and wrote some things otherwise
            is_same = is_unchanged and old.output_kind != "parts"
            is_same &= not old.signature.startswith(("Csv", "Parquet"))
        else:
            is_same = new.identity == old.identity
        if not (is_same and outdated.isdisjoint(new.parents)):
            outdated.add(number)
    return tuple(sorted(outdated))


def _is_upgraded(job: Job) -> bool:
    """Return whether the job is resumed from the first release, whose stages had no identity."""
    return job.is_replanning and job.is_of_first_release


def _has_same_ends(job: Job, plan: Plan) -> bool:
    if before := job.plan_from(plan.first_stage):
        return [t.stages for t in plan.targets] == [t.stages for t in before.targets]
    return plan.first_stage == len(job.stages)


def _known_stages(job: Job, plan: Plan) -> list[tuple[Stage, Stage]]:
    known = job.stages[plan.first_stage : plan.first_stage + len(plan.stages)]
    return [(old.spec, new) for old, new in zip(known, plan.stages, strict=False)]
