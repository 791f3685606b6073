"""Divides a stage so that its kept work is whole tasks, and says why the rest must run."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cartwheel.master.scheduler.reuse.covering import InputFiles, covering_portions, covering_ranges
from cartwheel.master.scheduler.reuse.lookup import coverage_of, sections_of
from cartwheel.master.scheduler.state.stage import Phase, StageState
from cartwheel.model.execution.plan import Split
from cartwheel.model.execution.portions import WHOLE, Portion
from cartwheel.model.execution.reuse import Coverage, KeptAnswer, Section
from cartwheel.model.journal import StagePartitioned
from cartwheel.model.limits import LIMITS

_KEPT_WEIGHT = 0.001

# By worker
Answers = Mapping[str, KeptAnswer]
_Kept = Mapping[tuple[Section, ...], Sequence[Portion]]


def around_kept_work(
    stage: StageState, fresh: StagePartitioned, answers: Answers, slots: int
) -> StagePartitioned:
    """Return the stage's tasks, given those that a fresh run would have."""
    spec = stage.spec
    assert spec.recipe is not None
    kept = defaultdict(list)
    for coverage in {coverage for answer in answers.values() for coverage in answer.coverages}:
        kept[coverage.sections].append(coverage.portion)
    fresh = replace(fresh, why_run=spec.recipe.doubt or _why_run(answers, bool(kept)))
    is_fixed = spec.recipe.is_fixed or spec.recipe.doubt
    planned = fresh
    if spec.input_kind == "splits":
        splits = () if is_fixed else _splits_around(stage, kept, slots)
        sources = list(map(sections_of, splits or spec.splits))
        planned = _with_portions(replace(fresh, splits=splits), stage, sources, kept)
    elif spec.input_kind == "runs":
        planned = _with_portions(fresh, stage, [((id, 0, 0),) for id in stage.input_ids()], kept)
    elif spec.input_kind == "ranges" and not is_fixed:
        ranges = covering_ranges(fresh.ranges, kept[((stage.input_ids()[0], 0, 0),)])
        planned = replace(fresh, tasks=len(ranges), ranges=tuple(ranges))
    return planned if planned.tasks <= LIMITS.tasks_per_stage else fresh


def note_holders(stage: StageState, answers: Answers) -> None:
    """Note which workers have each task's work, and have the other tasks go largest first."""
    holders: defaultdict[Coverage | None, list[str]] = defaultdict(list)
    for worker, answer in answers.items():
        for coverage in set(answer.coverages):
            holders[coverage].append(worker)
    found = ((task, holders[coverage_of(task)]) for task in (stage.tasks if holders else ()))
    stage.kept_on = {task: workers for task, workers in found if workers}
    # For the progress, kept work counts for little.
    total = len(stage.tasks) - (1 - _KEPT_WEIGHT) * len(stage.kept_on)
    for task in stage.tasks:
        task.share = (_KEPT_WEIGHT if task in stage.kept_on else 1) / total
    splits, recipe = stage.spec.splits, stage.spec.recipe
    if splits and recipe and not recipe.is_fixed:
        for task in sorted(stage.tasks, key=lambda task: -splits[task.source].size):
            stage.in_phase[Phase.IDLE].move_to_end(task.index)


def _splits_around(stage: StageState, kept: _Kept, slots: int) -> tuple[Split, ...]:
    spec = stage.spec
    assert spec.recipe is not None
    files = InputFiles(spec.files(), spec.recipe.splittable)
    found = files.stretches(kept)
    rest = sum(one.end - one.start for one in files.unkept(found))
    whole = max(sum(split.size for split in spec.splits), 1)
    largest = math.ceil(whole / len(spec.splits))  # as in a fresh run
    shares = min(slots, max(rest // min(LIMITS.least_split_bytes, largest), 1))
    return tuple(files.splits(found, shares, largest))


def _with_portions(
    planned: StagePartitioned,
    stage: StageState,
    sources: Sequence[tuple[Section, ...]],
    kept: _Kept,
) -> StagePartitioned:
    portions = tuple(
        (source, portion)
        for source, sections in enumerate(sources)
        for portion in covering_portions(kept.get(sections, ()) if stage.spec.is_divisible else ())
    )
    is_divided = any(portion != WHOLE for _, portion in portions)
    return replace(planned, tasks=len(portions), portions=portions if is_divided else ())


def _why_run(answers: Answers, has_kept_work: bool) -> str:
    """Return why tasks must run, or nothing if that is only because of their input."""
    known = [answer.changes for answer in answers.values() if answer.changes is not None]
    if has_kept_work or () in known:
        return ""
    return min(known, key=len)[0] if known else "nothing was kept of it before"
