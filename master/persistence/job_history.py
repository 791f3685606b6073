"""Builds the history that is stored with a job, and shown while it runs."""

import time
from collections.abc import Iterator
from dataclasses import replace

from cartwheel.master.persistence.env_encryption import without_env_values
from cartwheel.master.persistence.history_recorder import SHOWN_CHARS, HistoryRecorder
from cartwheel.master.scheduler.report import rejects_of
from cartwheel.master.scheduler.skew import skews_of
from cartwheel.master.scheduler.state.job import Job
from cartwheel.model.execution.results import Reject
from cartwheel.model.execution.tasks import DRIVER_STAGE
from cartwheel.model.job.inputs import NO_LOCAL_FILES, is_url
from cartwheel.model.job.request import JobRequest, OptionValue, Scalar
from cartwheel.model.redaction import Secrets
from cartwheel.model.reporting.history import AttemptRecord, JobHistory

_SHOWN_REJECTS = 20


def history_of(job: Job, recorded: HistoryRecorder, *, has_succeeded: bool = False) -> JobHistory:
    request = job.request
    is_one_file = has_succeeded and request.destination and not request.destination.is_folder
    outputs = (output for stage in job.targets if is_one_file for output in stage.outputs())
    rejects = rejects_of(job, _SHOWN_REJECTS)
    attempts = list(_attempts(job, recorded))
    return JobHistory(
        request=_redacted(request),
        input_files=sum(map(len, request.inputs.values())),
        input_bytes=sum(file.size for file in request.files()),
        had_stream=any(not (f.version or is_url(f.source)) for f in request.files()),
        parents=tuple(stage.spec.parents for stage in job.stages),
        attempts=tuple(record for record in attempts if record.stage < len(job.stages)),
        parts=tuple((output.result.size, output.result.checksum) for output in outputs),
        first_rejects=tuple(map(_row_of, rejects)),
        skews=skews_of(job),
        dropped_attempts=tuple(record for record in attempts if record.stage >= len(job.stages)),
        events=tuple(recorded.events),
        events_left_out=recorded.event_count - len(recorded.events),
        first_submitted=recorded.first_submitted,
        has_failed_task=recorded.has_failed_task,
        fault=recorded.fault,
    )


def _attempts(job: Job, recorded: HistoryRecorder) -> Iterator[AttemptRecord]:
    """Yield the attempts. One that has finished has won only while its result is its task's."""
    winners = {str(task.output.run.attempt) for task in job.tasks() if task.output}
    for record in recorded.ended.values():
        if record.outcome != "won" or record.stage == DRIVER_STAGE or record.name in winners:
            yield record
        elif record.ended < recorded.submitted:
            yield replace(
                record, outcome="discarded", why="the resumed job did not keep its result"
            )
        else:
            why = "its task ran again, or its result was not needed"
            yield replace(record, outcome="discarded", why=why)
    now = time.time()
    for record in recorded.running.values():
        yield replace(record, ended=now)


def _redacted(request: JobRequest) -> JobRequest:
    """Return the request without its lists of files, its `--env` values or any credentials."""
    hide = Secrets(request.environment.env.values()).hide_in_argument

    def hide_scalar(value: Scalar) -> Scalar:
        return hide(value) if isinstance(value, str) else value

    def hide_option(value: OptionValue) -> OptionValue:
        return tuple(map(hide_scalar, value)) if isinstance(value, tuple) else hide_scalar(value)

    inputs = {name: tuple(map(hide, given)) for name, given in request.origin.inputs.items()}
    return replace(
        without_env_values(request),
        inputs={},
        local_files=NO_LOCAL_FILES,
        params={name: hide_option(value) for name, value in request.params.items()},
        origin=replace(request.origin, inputs=inputs),
        side_files={hide(text): hide(place) for text, place in request.side_files.items()},
    )


def _row_of(reject: Reject) -> tuple[str, str, str]:
    return reject.place, reject.error, reject.text[:SHOWN_CHARS]
