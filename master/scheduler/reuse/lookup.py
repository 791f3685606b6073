"""Names the input of a stage's tasks, so that the workers can look for their kept work."""

from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.stage import StageState, Task
from cartwheel.model.execution.plan import Split
from cartwheel.model.execution.portions import Portion
from cartwheel.model.execution.reuse import Coverage, KeptQuery, Section, Work, id_of, key_of
from cartwheel.model.execution.tasks import Shuffle


def query_for(job: Job, stage: StageState) -> KeptQuery | None:
    """Return what to ask the workers about a stage that is ready, unless it reuses nothing."""
    spec = stage.spec
    if spec.recipe is None or spec.recipe.doubt:
        return None
    if spec.input_kind == "splits":
        ids = (id for split in spec.splits for id, _, _ in sections_of(split))
    else:
        ids = (id for id in stage.input_ids() if id)
    request = job.request
    return KeptQuery(
        request.environment,
        request.options.reuse_dir,
        key_of(request.name, spec.name),
        spec.recipe.digests(),
        tuple(dict.fromkeys(ids)),
    )


def work_for(task: Task) -> Work | None:
    """Return what the task's work is kept as, unless it may not be."""
    recipe = task.stage.spec.recipe
    if recipe is None or recipe.doubt or (coverage := coverage_of(task)) is None:
        return None
    return Work(recipe.digests(), coverage, recipe.has_header and task.index == 0)


def coverage_of(task: Task) -> Coverage | None:
    stage = task.stage
    source = stage.source_of(task)
    if not isinstance(source, Shuffle):
        return Coverage(sections_of(source), task.portion)
    if not (id := stage.input_ids()[task.source if stage.spec.input_kind == "runs" else 0]):
        return None
    if stage.spec.input_kind == "ranges":
        return Coverage(((id, 0, 0),), Portion(source.keys.low, source.keys.high))
    if stage.spec.input_kind == "spans":
        return Coverage(((id, task.source, len(stage.tasks)),), task.portion)
    return Coverage(((id, 0, 0),), task.portion)


def sections_of(split: Split) -> tuple[Section, ...]:
    sections = tuple((id_of(one.file), one.start, one.end) for one in split.file_ranges)
    if split.sample or not sections:  # such a split is only ever taken as it is
        return ((key_of(sections, split.sample), 0, 0),)
    return sections
