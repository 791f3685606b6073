"""Records a job's attempts and events, through its journal, so that any master can go on."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace

from cartwheel.model.execution.failures import Crash, Outcome, TaskFailure
from cartwheel.model.execution.faults import Fault
from cartwheel.model.execution.results import TaskResult
from cartwheel.model.execution.tasks import AttemptId
from cartwheel.model.journal import Ended, Entry, MasterAlive, Submitted
from cartwheel.model.limits import LIMITS
from cartwheel.model.reporting.history import AttemptOutcome, AttemptRecord
from cartwheel.model.reporting.job_events import (
    JobEvent,
    LossCause,
    MasterDied,
    MasterReplaced,
    Resumed,
    WorkFound,
    WorkLost,
)
from cartwheel.model.reporting.report import Status

SHOWN_CHARS = 300
_WHY_LOST: dict[LossCause, str] = {
    "lost": "its output was lost with its worker",
    "left": "its output left with its worker",
    "cut off": "its worker did not come back after the master was frozen",
    "unreadable": "its output could not be read from its worker",
    "missing": "no worker had its output any more",
}


class HistoryRecorder:
    """Its state changes only through `apply`, so replaying a journal gives the same history.

    An attempt is journalled when it begins, and again whenever its outcome changes.
    """

    def __init__(
        self, earlier: Iterable[Entry], write: Callable[[Entry], None] = lambda _: None
    ) -> None:
        self._write = write
        # By name
        self.running: dict[str, AttemptRecord] = {}
        self.ended: dict[str, AttemptRecord] = {}
        self.events: deque[JobEvent] = deque(maxlen=LIMITS.events_kept)
        self.event_count = 0
        self.first_submitted = 0.0
        self.has_failed_task = False
        self.fault: Fault | None = None
        # When the job was last submitted or resumed, and how long it had been under way by then
        self.submitted = 0.0
        self._earlier_s = 0.0
        # The latest time at which it is known to have had a master
        self.last_active = 0.0
        self._has_master = True
        self._status: Status = "failed"
        for entry in earlier:
            self.apply(entry)

    def apply(self, entry: Entry) -> None:
        match entry:
            case AttemptRecord():
                self._keep(entry)
            case MasterAlive(at):
                self._note_active(at)
            case Submitted(at=at):
                self._begin_incarnation(at)
            case Ended(report, culprit, fault):
                self._interrupt_all()
                self._note_active(report.submitted + report.duration)
                self._status = report.status
                self.has_failed_task = culprit is not None
                self.fault = fault
            case MasterReplaced() | MasterDied():
                self._interrupt_all()
                self._has_master = not isinstance(entry, MasterDied)
                self._keep_event(entry)
            case _ if isinstance(entry, JobEvent):
                self._keep_event(entry)

    def note(self, entry: AttemptRecord | MasterAlive | JobEvent) -> None:
        self._write(entry)
        self.apply(entry)

    def total_duration(self, latest_s: float) -> float | None:
        """Return the time under way in all, if that is not just `latest_s` since the last start."""
        if not self._has_master:  # Its death may have come to light much later.
            return self._earlier_s + self.last_active - self.submitted
        return self._earlier_s + latest_s if self._earlier_s else None

    def time_so_far(self) -> float:
        latest_s = time.time() - self.submitted
        total = self.total_duration(latest_s)
        return latest_s if total is None else total

    def note_alive(self) -> None:
        """Show that the master is up, if nothing else has for a while.

        That while grows with the job's age, so a month of silence takes a few thousand entries.
        """
        now = time.time()
        quiet_s = max(LIMITS.quiet_journal_s, LIMITS.quiet_journal_share * (now - self.submitted))
        if now - self.last_active >= quiet_s:
            self.note(MasterAlive(now))

    def note_takeover(self) -> set[str]:
        """Note that this master has replaced another. Return the workers that were then at work."""
        busy = {record.worker for record in self.running.values()}
        if self.last_active > self.submitted:  # Otherwise it has only been in the queue.
            self.note(MasterReplaced(self.last_active, time.time()))
        return busy

    def begin(self, attempt: AttemptId, stage_name: str, worker: str, is_backup: bool) -> None:
        now = time.time()
        place = attempt.stage, attempt.task
        self.note(
            AttemptRecord(
                str(attempt), *place, worker, now, now, "running", is_backup, stage_name=stage_name
            )
        )

    def stop(self, attempt: AttemptId, cause: str, *, is_interrupted: bool) -> AttemptRecord:
        outcome: AttemptOutcome = "interrupted" if is_interrupted else "stopped"
        record = replace(self.running[str(attempt)], ended=time.time(), outcome=outcome, why=cause)
        self.note(record)
        return record

    def end(self, attempt: AttemptId, outcome: Outcome) -> AttemptRecord:
        record = replace(self.running[str(attempt)], ended=time.time(), outcome="won")
        if isinstance(outcome, Crash) and outcome.is_of_leaving:
            record = replace(record, outcome="interrupted", why="its worker was stopped")
        elif isinstance(outcome, TaskFailure):
            record = replace(record, outcome="failed", why=_without_frames(outcome.message))
        elif isinstance(outcome, TaskResult):
            record = replace(
                record,
                bytes_in=outcome.metrics.bytes_in,
                records_in=outcome.metrics.records_in,
                has_handed_back=outcome.rest is not None,
                is_reused=outcome.provenance is not None and outcome.provenance.is_reused,
            )
        self.note(record)
        return record

    def lose(self, worker: str, attempts: Iterable[AttemptId], cause: LossCause) -> None:
        if count := self._change(attempts, "won", "lost", _WHY_LOST[cause]):
            self.note(WorkLost(time.time(), worker, count, cause))

    def find(self, worker: str, attempts: Iterable[AttemptId]) -> None:
        if count := self._change(attempts, "lost", "won", ""):
            self.note(WorkFound(time.time(), worker, count))

    def _change(
        self, attempts: Iterable[AttemptId], old: AttemptOutcome, new: AttemptOutcome, why: str
    ) -> int:
        """Change the outcome of those that have the `old` one, and return how many they are."""
        records = (self.ended.get(str(attempt)) for attempt in attempts)
        changing = [record for record in records if record and record.outcome == old]
        for record in changing:
            self.note(replace(record, outcome=new, why=why))
        return len(changing)

    def _keep(self, record: AttemptRecord) -> None:
        self._note_active(record.ended)
        if record.outcome == "running":
            self.running[record.name] = record
            return
        self.running.pop(record.name, None)
        if len(self.ended) < LIMITS.attempts_kept or record.name in self.ended:
            self.ended[record.name] = record

    def _keep_event(self, event: JobEvent) -> None:
        self._note_active(getattr(event, "until", event.at))
        self.events.append(event)
        self.event_count += 1

    def _note_active(self, at: float) -> None:
        if self._has_master:
            self.last_active = max(self.last_active, at)

    def _begin_incarnation(self, at: float) -> None:
        if self.first_submitted:
            self._interrupt_all()
            self._earlier_s += self.last_active - self.submitted
            self._keep_event(Resumed(at, self.last_active, self._status))
        else:
            self.first_submitted = at
        self.submitted = self.last_active = at
        self._has_master = True
        self._status = "failed"
        self.has_failed_task = False
        self.fault = None

    def _interrupt_all(self) -> None:
        at = self.last_active
        for record in list(self.running.values()):
            self._keep(replace(record, ended=at, outcome="interrupted", why="its master went down"))


def _without_frames(message: str) -> str:
    """Return the message as one short line, without the frames of any traceback in it."""
    lines = (line for line in message.splitlines() if not line.startswith((" ", "Traceback")))
    return " ".join(lines)[:SHOWN_CHARS]
