"""Records when and where a job's attempts ran, and builds the history that is stored with it."""

import time
from collections.abc import Iterable
from dataclasses import replace

from cartwheel.master.persistence.env_encryption import without_env_values
from cartwheel.master.scheduler.report import rejects_of
from cartwheel.master.scheduler.state.job import Job
from cartwheel.model.execution.failures import Outcome, TaskFailure
from cartwheel.model.execution.results import Reject, TaskResult
from cartwheel.model.execution.tasks import AttemptId
from cartwheel.model.job.inputs import LocalFiles, is_url
from cartwheel.model.job.request import JobRequest, OptionValue, Scalar
from cartwheel.model.limits import LIMITS
from cartwheel.model.redaction import Secrets
from cartwheel.model.reporting.history import AttemptRecord, JobHistory

_SHOWN_CHARS = 300
_SHOWN_REJECTS = 20


class HistoryRecorder:
    def __init__(self, earlier: Iterable[AttemptRecord] = ()) -> None:
        self._ended = list(earlier)
        self._running: dict[AttemptId, AttemptRecord] = {}

    def begin(self, attempt: AttemptId, worker: str, is_backup: bool) -> None:
        now = time.time()
        self._running[attempt] = AttemptRecord(
            str(attempt), attempt.stage, attempt.task, worker, now, now, "running", is_backup
        )

    def stop(self, attempt: AttemptId, cause: str) -> AttemptRecord:
        record = self._running.pop(attempt)
        return self._keep(replace(record, ended=time.time(), outcome="stopped", why=cause))

    def end(self, attempt: AttemptId, outcome: Outcome) -> AttemptRecord:
        record = replace(self._running.pop(attempt), ended=time.time(), outcome="won")
        if isinstance(outcome, TaskFailure):
            record = replace(record, outcome="failed", why=_without_frames(outcome.message))
        elif isinstance(outcome, TaskResult):
            metrics = outcome.metrics
            record = replace(record, bytes_in=metrics.bytes_in, records_in=metrics.records_in)
        return self._keep(record)

    def snapshot(self, job: Job, *, has_succeeded: bool = False) -> JobHistory:
        request = job.request
        now = time.time()
        is_one_file = has_succeeded and request.destination and not request.destination.is_folder
        outputs = (output for stage in job.targets if is_one_file for output in stage.outputs())
        rejects = rejects_of(job)[:_SHOWN_REJECTS] if has_succeeded else []
        return JobHistory(
            request=_redacted(request),
            input_files=sum(map(len, request.inputs.values())),
            input_bytes=sum(file.size for file in request.files()),
            had_stream=any(not (f.version or is_url(f.source)) for f in request.files()),
            parents=tuple(stage.spec.parents for stage in job.stages),
            attempts=(
                *(record for record in self._ended if record.stage < len(job.stages)),
                *(replace(record, ended=now) for record in self._running.values()),
            ),
            parts=tuple((output.result.size, output.result.checksum) for output in outputs),
            first_rejects=tuple(map(_row_of, rejects)),
        )

    def _keep(self, record: AttemptRecord) -> AttemptRecord:
        if len(self._ended) < LIMITS.attempts_kept:
            self._ended.append(record)
        return record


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
        local_files=LocalFiles("", (), (), ()),
        params={name: hide_option(value) for name, value in request.params.items()},
        origin=replace(request.origin, inputs=inputs),
        side_files={hide(text): hide(place) for text, place in request.side_files.items()},
    )


def _without_frames(message: str) -> str:
    """Return the message as one short line, without the frames of any traceback in it."""
    lines = (line for line in message.splitlines() if not line.startswith((" ", "Traceback")))
    return " ".join(lines)[:_SHOWN_CHARS]


def _row_of(reject: Reject) -> tuple[str, str, str]:
    place = f"{reject.source}, {reject.unit} {reject.number}" if reject.unit else reject.source
    return place, reject.error, reject.text[:_SHOWN_CHARS]
