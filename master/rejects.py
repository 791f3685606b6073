"""The records that `--skip-bad` set aside."""

from cartwheel.master.job import Job
from cartwheel.model.secrets import Secrets


def too_many_rejects(job: Job) -> str:
    outputs = (output for stage in job.stages for output in stage.outputs())
    first = next(reject for output in outputs for reject in output.result.rejects.records)
    return (
        f"{job.rejected:,} records are bad, and --skip-bad allows {job.request.skip_bad:,}. "
        f"One is in {first.source}: {first.error}"
    )


def rejects_of(job: Job) -> list[dict[str, object]]:
    """A task counts lines from where its split begins, and those before it say where that is."""
    secrets = Secrets(job.request.software.env.values())
    found: list[dict[str, object]] = []
    for stage in job.stages if job.rejected else ():
        lines_before = 0
        for rejects in (output.result.rejects for output in stage.outputs()):
            for reject in rejects.records:
                number = reject.number + (lines_before if reject.origin else 0)
                place = {reject.unit: number} if reject.unit else {}
                text = {"error": reject.error, "text": reject.text}
                source = secrets.hide_in_data(secrets.hide_in_urls(reject.source))
                found.append({"source": source, **place, **text})
            if rejects.last_line:
                lines_before = rejects.last_line + (lines_before if rejects.last_origin else 0)
    return found
