"""When and where a job's attempts ran, and the rest of its history."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from cartwheel.master.persistence.env_encryption import with_env
from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.rejects import rejects_of
from cartwheel.model.execution.failures import Outcome, TaskFailure
from cartwheel.model.execution.results import TaskResult
from cartwheel.model.execution.tasks import AttemptId
from cartwheel.model.job.inputs import LocalFiles, is_url
from cartwheel.model.job.request import Scalar
from cartwheel.model.limits import LIMITS
from cartwheel.model.redaction import Secrets
from cartwheel.model.reporting.history import AttemptRecord, JobHistory

_WHY_CHARS = 300
_REJECTS_SHOWN = 20


class Timeline:
    def __init__(self, earlier: Iterable[AttemptRecord] = ()) -> None:
        self._ended = list(earlier)
        self._running: dict[AttemptId, AttemptRecord] = {}

    def begin(self, attempt: AttemptId, worker: str, is_backup: bool) -> None:
        name, now = str(attempt), time.time()
        self._running[attempt] = AttemptRecord(
            name, attempt.stage, attempt.task, worker, now, now, "running", is_backup
        )

    def end(self, attempt: AttemptId, outcome: Outcome | str) -> AttemptRecord:
        """A text says why it was stopped."""
        tried = replace(self._running.pop(attempt), ended=time.time(), outcome="won")
        if isinstance(outcome, str):
            tried = replace(tried, outcome="stopped", why=outcome)
        elif isinstance(outcome, TaskFailure):
            tried = replace(tried, outcome="failed", why=_gist(outcome.message))
        elif isinstance(outcome, TaskResult):
            metrics = outcome.metrics
            tried = replace(tried, bytes_in=metrics.bytes_in, records_in=metrics.records_in)
        if len(self._ended) < LIMITS.attempts_kept:
            self._ended.append(tried)
        return tried

    def history_of(self, job: Job, *, has_succeeded: bool = False) -> JobHistory:
        request, now = job.request, time.time()
        hide = Secrets(request.environment.env.values()).hide_in_name
        params = {
            name: tuple(map(_hiding(hide), value))
            if isinstance(value, tuple)
            else _hiding(hide)(value)
            for name, value in request.params.items()
        }
        inputs = {name: tuple(map(hide, given)) for name, given in request.origin.inputs.items()}
        slim = replace(
            with_env(request, dict.fromkeys(request.environment.env, "")),
            inputs={},
            local_files=LocalFiles("", (), (), ()),
            params=params,
            origin=replace(request.origin, inputs=inputs),
        )
        is_joined = has_succeeded and request.destination and not request.destination.is_folder
        outputs = (output for stage in job.targets if is_joined for output in stage.outputs())
        return JobHistory(
            request=slim,
            input_files=sum(map(len, request.inputs.values())),
            input_bytes=sum(file.size for file in request.files()),
            had_stream=any(not (f.version or is_url(f.source)) for f in request.files()),
            parents=tuple(stage.spec.parents for stage in job.stages),
            attempts=(
                *(t for t in self._ended if t.stage < len(job.stages)),
                *(replace(t, ended=now) for t in self._running.values()),
            ),
            parts=tuple((output.result.size, output.result.checksum) for output in outputs),
            first_rejects=tuple(
                map(_shown, rejects_of(job)[:_REJECTS_SHOWN] if has_succeeded else ())
            ),
        )


def _gist(message: str) -> str:
    """Without a traceback's frames, or what a process printed."""
    lines = message.partition(". It last printed")[0].splitlines()
    return " ".join(line for line in lines if not line.startswith((" ", "Traceback")))[:_WHY_CHARS]


def _hiding(hide: Callable[[str], str]) -> Callable[[Scalar], Scalar]:
    return lambda value: hide(value) if isinstance(value, str) else value


def _shown(reject: dict[str, object]) -> tuple[str, str, str]:
    place = "".join(
        f", {unit} {reject[unit]}" for unit in ("line", "row", "record") if unit in reject
    )
    return f"{reject['source']}{place}", str(reject["error"]), str(reject["text"])[:_WHY_CHARS]
