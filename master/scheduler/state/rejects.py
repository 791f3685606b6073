"""The records that `--skip-bad` set aside. One counts once, however many stages have read it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from cartwheel.master.scheduler.state.stage import StageState
from cartwheel.model.execution.results import Reject


def distinct_rejects(stages: Iterable[StageState]) -> list[Reject]:
    found: dict[object, Reject] = {}
    for stage in sorted(stages, key=lambda stage: stage.number):
        copies: Counter[object] = Counter()  # a file that is given twice has each record twice
        for reject in _numbered(stage):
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
        f"One is in {rejects[0].source}: {rejects[0].error}"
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
                f"The first is in {first.source}: {first.error}"
            )
    return None


def _numbered(stage: StageState) -> Iterator[Reject]:
    """Yield the stage's rejects, with lines counted from the start of their files.

    A task counts from the start of its split. The tasks before it tell which line that is.
    """
    lines_before: int | None = 0
    for task in stage.tasks:
        if task.output is None:
            lines_before = None
            continue
        rejects = task.output.result.rejects
        for reject in rejects.records:
            if reject.origin and lines_before is not None:
                yield replace(reject, number=lines_before + reject.number, origin=0)
            else:
                yield reject
        if rejects.last_line and not rejects.last_origin:
            lines_before = rejects.last_line
        elif lines_before is not None:
            lines_before += rejects.last_line
