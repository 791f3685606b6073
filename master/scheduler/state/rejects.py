"""The records that `--skip-bad` set aside. One counts once, however many stages have read it."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

from cartwheel.master.scheduler.state.stage import StageState, Task
from cartwheel.model.execution.results import Reject, Rejects


def distinct_rejects(
    stages: Iterable[StageState], unfinished: Container[Task] = ()
) -> list[Reject]:
    """Return those of the stages' finished tasks, and what the `unfinished` ones have met."""
    found: dict[object, Reject] = {}
    for stage in sorted(stages, key=lambda stage: stage.number):
        copies: Counter[object] = Counter()  # a file that is given twice has each record twice
        for reject in _numbered(stage, unfinished):
            # A stored pair has no number.
            place = reject.source, reject.unit, reject.origin, reject.number or reject.text
            copies[place] += 1
            found.setdefault((place, copies[place]), reject)
    return list(found.values())


def too_many_rejects(stages: Iterable[StageState], allowed: int) -> str | None:
    rejects = distinct_rejects(stages)
    if len(rejects) <= allowed:
        return None
    return (
        f"{len(rejects):,} records are bad, and --skip-bad allows {allowed:,}. "
        f"One is in {rejects[0].place}: {rejects[0].error}"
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
        if task.output is not None:
            rejects = task.output.result.rejects
        else:
            rejects = Rejects(
                tuple(task.latest.rejects if task.latest and task in unfinished else ())
            )
        for reject in rejects.records:
            if reject.origin and lines_before is not None:
                yield replace(reject, number=lines_before + reject.number, origin=0)
            else:
                yield reject
        if task.output is None:
            lines_before = None
        elif rejects.last_line and not rejects.last_origin:
            lines_before = rejects.last_line
        elif lines_before is not None:
            lines_before += rejects.last_line
