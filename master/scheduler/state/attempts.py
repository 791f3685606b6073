"""A job's running attempts, and what they hold."""

from collections import Counter
from dataclasses import dataclass, field

from cartwheel.model.execution.results import Reject, TaskProgress
from cartwheel.model.execution.tasks import AttemptId
from cartwheel.model.job.resources import Reservation
from cartwheel.model.limits import LIMITS


@dataclass(slots=True)
class RunningAttempt:
    worker: str
    # None for a driver, for kept work, and while a part is being staged
    reservation: Reservation | None
    # When it began, or last got anywhere
    moved_at: float
    # The most pairs that it was to bring a `collect`
    quota: int | None = None
    progress: TaskProgress = TaskProgress()  # noqa: RUF009 - frozen
    started_at: float = 0
    has_left_slot: bool = False
    # Whether it only takes kept work, and which other workers have that
    takes_kept_work: bool = False
    other_holders: tuple[str, ...] = ()
    # When it was asked to stop early, and for how many idle slots
    asked_at: float = 0
    promised_slots: int = 0
    rejects: list[Reject] = field(default_factory=list)
    # When it last reported, and how long it has surely been silent since, as when it holds the GIL
    reported_at: float = 0
    silent_s: float = 0

    def note_report(self, progress: TaskProgress, now: float) -> None:
        self.rejects += progress.new_rejects
        self.reported_at, self.silent_s = now, 0


class RunningAttempts(dict[AttemptId, RunningAttempt]):
    def __init__(self) -> None:
        # What they have reserved in all, and how many belong to each step
        self.cpus = 0
        self.of_step: Counter[str] = Counter()
        # When the job last got a slot, as a count of all that the master has given
        self.latest_turn = 0
        # Those that have enough left to share, and those that have been asked to stop early
        self.worth_dividing: dict[AttemptId, RunningAttempt] = {}
        self.stopping: dict[AttemptId, RunningAttempt] = {}

    def add(self, attempt: AttemptId, running: RunningAttempt) -> None:
        self[attempt] = running
        self._count(running.reservation, 1)

    def note_time(self, now: float) -> None:
        for running in self.values():
            if running.progress.working_s and not running.progress.is_staging:
                # A report is dated by the tick before it.
                running.silent_s = max(now - running.reported_at - LIMITS.heartbeat_s, 0)

    def give_up_reservation(self, attempt: AttemptId) -> Reservation | None:
        """Note that the attempt's own work is over, and return what it held."""
        running = self[attempt]
        reservation, running.reservation = running.reservation, None
        self._count(reservation, -1)
        self.worth_dividing.pop(attempt, None)
        self.stopping.pop(attempt, None)
        return reservation

    def _count(self, reservation: Reservation | None, sign: int) -> None:
        if reservation is not None:
            self.cpus += sign * reservation.needs.cpus
            self.of_step[reservation.needs.step] += sign
