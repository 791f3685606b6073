"""Divides a stage into tasks, and says what a worker needs to run one. Nothing is changed."""

from dataclasses import replace

from cartwheel.master.scheduler import range_partitioner
from cartwheel.master.scheduler.reuse.lookup import work_for
from cartwheel.master.scheduler.reuse.partitioning import around_kept_work
from cartwheel.master.scheduler.skew import values_worth_announcing
from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.stage import StageState, Task
from cartwheel.model.execution.portions import WHOLE
from cartwheel.model.execution.tasks import AttemptId, PlanTask, StageTask
from cartwheel.model.job.inputs import NO_LOCAL_FILES
from cartwheel.model.journal import StagePartitioned
from cartwheel.model.limits import LIMITS


def partitioning_of(job: Job, stage: StageState) -> StagePartitioned:
    fresh = _fresh_partitioning(job, stage)
    if stage.spec.recipe is None:
        return fresh
    return around_kept_work(stage, fresh, stage.kept_work or {}, _usable_slots(job))


def _fresh_partitioning(job: Job, stage: StageState) -> StagePartitioned:
    if stage.spec.input_kind == "splits":
        return StagePartitioned(stage.number, len(stage.spec.splits), ())
    if stage.spec.input_kind in ("runs", "all"):
        tasks = len(stage.parents[0].tasks) if stage.spec.input_kind == "runs" else 1
        return StagePartitioned(stage.number, tasks, ())
    results = [output.result for parent in stage.parents for output in parent.outputs()]
    total_bytes = sum(result.size for result in results)
    if stage.spec.input_kind == "spans":
        parts = sum(r.records_out for r in results) // (job.request.options.part_rows or 1)
        most = min(len(results), parts // LIMITS.parts_per_task, total_bytes // LIMITS.range_bytes)
        return StagePartitioned(stage.number, max(most, 1), ())
    asked = job.request.options.reducers
    slots = _usable_slots(job)
    if stage.spec.is_quick:
        slots = min(slots, total_bytes // LIMITS.least_split_bytes + 1)
    count = asked or range_partitioner.default_range_count(total_bytes, slots)
    ranges = range_partitioner.pick_ranges(results, count, pad=asked is not None)
    return StagePartitioned(stage.number, len(ranges), tuple(ranges))


def _usable_slots(job: Job) -> int:
    slots = max(job.slots, job.request.potential_slots, 1)
    return min(slots, job.request.options.max_tasks or slots)


def work_to_replay(job: Job, attempt: AttemptId) -> PlanTask | StageTask:
    """Return the attempt's work, for a process that has run nothing of the job before."""
    task = job.task_of(attempt)
    if task is not job.driver:
        return work_of(job, task, "")
    results = tuple(job.collect_results)
    return PlanTask(job.request, _usable_slots(job), len(results), results)


def work_of(job: Job, task: Task, worker: str) -> PlanTask | StageTask:
    if task is job.driver:
        # A round at a time, since all the results may be too much for one message.
        results = tuple(job.collect_results[job.driver_rounds - 1 : job.driver_rounds])
        request = replace(job.request, local_files=NO_LOCAL_FILES)  # which only workers look at
        return PlanTask(request, _usable_slots(job), job.driver_rounds, results)
    return stage_task_of(job, task, worker)


def stage_task_of(job: Job, task: Task, worker: str) -> StageTask:
    request = job.request
    stage = task.stage
    tasks = len(stage.tasks)
    not_visible = job.not_visible.get(worker, ())
    files = task.files() if not_visible else ()
    destination = request.destination if stage.spec.output_kind == "parts" else None
    return StageTask(
        program=stage.spec.program,
        source=stage.source_of(task),
        samples=range_partitioner.samples_per_task(
            tasks, request.options.reducers or max(_usable_slots(job), tasks)
        ),
        output_kind=stage.spec.output_kind,
        staging=destination.staging if destination else None,
        not_visible=tuple(file.path for file in files if file.path in not_visible),
        uses_crash_marker=bool(task.died_on),
        layout=stage.layout,
        closures=stage.spec.closures,
        options=request.options,
        quota=job.collection.quota(task),
        portion=WHOLE if stage.spec.input_kind == "ranges" else task.portion,
        work=work_for(task),
        hot_values=values_worth_announcing(stage),
    )
