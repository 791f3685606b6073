"""The records that `--skip-bad` set aside. One counts once, however many stages have read it."""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from cartwheel.master.scheduler.state.stage import StageState, Task
from cartwheel.model.execution.results import Reject


def distinct_rejects(
    stages: Iterable[StageState], unfinished: Container[Task] = ()
) -> Iterator[Reject]:
    """Yield those of the stages' finished tasks, and what the `unfinished` ones have met."""
    most_copies: Counter[object] = Counter()
    for stage in sorted(stages, key=lambda stage: stage.number):
        copies: Counter[object] = Counter()  # a file that is given twice has each record twice
        for reject in _numbered(stage, unfinished):
            # A stored pair has no number.
            place = reject.source, reject.unit, reject.origin, reject.number or reject.text
            copies[place] += 1
            if copies[place] > most_copies[place]:
                most_copies[place] += 1
                yield reject


def count_rejects(stages: Collection[StageState], unfinished: Container[Task] = ()) -> int:
    """Count the distinct ones. An open page asks each second, so compare them only if need be."""
    met = [[_met_by(task, unfinished) for task in stage.tasks] for stage in stages]
    if len(met) > 1:
        sources = [{reject.source for reject in chain(*own)} for own in met]
        if len(set(chain(*sources))) < sum(map(len, sources)):
            return sum(1 for _ in distinct_rejects(stages, unfinished))
    return sum(map(len, chain(*met)))


def too_many_rejects(stages: Collection[StageState], allowed: int) -> str | None:
    if (count := count_rejects(stages)) <= allowed:
        return None
    first = next(distinct_rejects(stages))
    return (
        f"{count:,} records are bad, and --skip-bad allows {allowed:,}. "
        f"One is in {first.place}: {first.error}"
    )


def nothing_but_rejects(stages: Iterable[StageState]) -> str | None:
    """Return an error if one of these finished stages, which have rejects, read no good record.

    Its input is then the wrong file, or the code is wrong for it.
    """
    for stage in stages:
        if not any(output.result.metrics.records_in for output in stage.outputs()):
            first = next(_numbered(stage))
            return (
                "no record of an input is good, and --skip-bad does not skip a whole input. "
                f"The first is in {first.place}: {first.error}"
            )
    return None


def _numbered(stage: StageState, unfinished: Container[Task] = ()) -> Iterator[Reject]:
    """Yield the stage's rejects, with lines counted from the start of their files.

    A task counts from the start of its split. The tasks before it tell which line that is.
    """
    lines_before: int | None = 0
    for task in stage.tasks:
        for reject in _met_by(task, unfinished):
            if reject.origin and lines_before is not None:
                yield replace(reject, number=lines_before + reject.number, origin=0)
            else:
                yield reject
        if task.output is None:
            lines_before = None
        elif (rejects := task.output.result.rejects).last_line and not rejects.last_origin:
            lines_before = rejects.last_line
        elif lines_before is not None:
            lines_before += rejects.last_line


def _met_by(task: Task, unfinished: Container[Task]) -> Sequence[Reject]:
    if task.output is not None:
        return task.output.result.rejects.records
    return task.latest.rejects if task.latest and task in unfinished else ()
