"""The records that `--skip-bad` set aside. One counts once, however many stages have read it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from cartwheel.master.scheduler.state.stage import StageState
from cartwheel.model.execution.results import Reject
from cartwheel.model.redaction import Secrets

if TYPE_CHECKING:
    from cartwheel.master.scheduler.state.job import Job


def distinct_rejects(stages: Iterable[StageState]) -> list[Reject]:
    found: dict[object, Reject] = {}
    for stage in sorted(stages, key=lambda stage: stage.number):
        copies: Counter[object] = Counter()  # a file that is given twice has each record twice
        for reject in _numbered(stage):
            copies[place := (reject.source, reject.unit, reject.origin, reject.number)] += 1
            found.setdefault((place, copies[place]), reject)
    return list(found.values())


def rejects_of(job: "Job") -> list[dict[str, object]]:
    secrets = Secrets(job.request.environment.env.values())
    return [
        {
            "source": secrets.hide_in_name(reject.source),
            **({reject.unit: reject.number} if reject.unit else {}),
            "error": reject.error,
            "text": reject.text,
        }
        for reject in distinct_rejects(+job.rejected_in)
    ]


def too_many_rejects(job: "Job") -> str | None:
    allowed = job.request.options.skip_bad
    if len(rejects := distinct_rejects(+job.rejected_in)) <= allowed:
        return None
    return (
        f"{len(rejects):,} records are bad, and --skip-bad allows {allowed:,}. "
        f"One is in {rejects[0].source}: {rejects[0].error}"
    )


def nothing_but_rejects(job: "Job") -> str | None:
    """Such an input is the wrong file, or the code is wrong for it. Ask at the end of a round."""
    for stage in +job.rejected_in:
        if not any(output.result.metrics.records_in for output in stage.outputs()):
            first = next(_numbered(stage))
            return (
                "no record of an input is good, and --skip-bad does not skip a whole input. "
                f"The first is in {first.source}: {first.error}"
            )
    return None


def _numbered(stage: StageState) -> Iterator[Reject]:
    """A task counts lines from where its split begins, and those before it say where that is."""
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
