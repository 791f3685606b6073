"""Decides what runs where. Events go in and commands come out: there is no I/O and no clock."""

from collections.abc import Iterable

from cartwheel.common.wheels.interpreters import interpreter_for
from cartwheel.master.scheduler.commands import CheckInputs, Command, Dismiss, Finish
from cartwheel.master.scheduler.events import (
    AttemptAdvanced,
    AttemptEnded,
    ClientsChanged,
    CommitEnded,
    Event,
    InputsChecked,
    JobCancelled,
    JobSubmitted,
    Tick,
    WorkerDraining,
    WorkerJoined,
    WorkerLost,
)
from cartwheel.master.scheduler.placement import (
    backup_placements,
    next_placement,
    what_workers_lack,
)
from cartwheel.master.scheduler.report import report_of
from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.stage import Phase
from cartwheel.master.scheduler.state.workers import Fleet, Worker
from cartwheel.master.scheduler.transitions import JobEnds, JobTransitions
from cartwheel.model.execution.failures import RunsLost
from cartwheel.model.journal import Ended
from cartwheel.model.limits import LIMITS, Policy


class Scheduler:
    def __init__(self, epoch: int, policy: Policy) -> None:
        self._policy = policy
        self._commands: list[Command] = []
        self.fleet = Fleet(policy)
        self.jobs: dict[str, Job] = {}
        self.queue: dict[str, Job] = {}
        self._conductor = JobTransitions(epoch, self.fleet, policy, self._commands.append)

    def handle(self, event: Event) -> list[Command]:
        match event:
            case Tick(now):
                self._conductor.now = now
                self._review_workers()
            case WorkerJoined(name, address, info):
                worker = self.fleet.join(name, address, info)
                for job in self.jobs.values():
                    self._introduce(job, [worker])
            case WorkerDraining(name):
                self.fleet.drain(name)
            case WorkerLost(name):
                self.fleet.leave(name)
            case JobSubmitted(job):
                self.queue[job.id] = job
        for job in self._jobs_concerned(event):
            try:
                self._apply(job, event)
            except JobEnds as end:
                self._finish(job, end)
        self._admit()
        self._start_drivers()
        self._fill_free_slots()
        if isinstance(event, Tick):
            self._start_backups()
        commands = list(self._commands)
        self._commands.clear()
        return commands

    def _jobs_concerned(self, event: Event) -> list[Job]:
        """Late and repeated reports are normal. Only those of a live attempt or commit count."""
        match event:
            case AttemptAdvanced(attempt) | AttemptEnded(attempt):
                job = self.jobs.get(attempt.job)
                return [job] if job and attempt in job.running else []
            case CommitEnded(job_id):
                job = self.jobs.get(job_id)
                return [job] if job and job.is_committing else []
            case JobCancelled(job_id) | ClientsChanged(job_id) | InputsChecked(job_id):
                job = self.jobs.get(job_id) or self.queue.get(job_id)
                return [job] if job else []
            case WorkerLost():
                return list(self.jobs.values())
            case Tick():
                return [*self.jobs.values(), *self.queue.values()]
        return []

    def _apply(self, job: Job, event: Event) -> None:
        conductor = self._conductor
        match event:
            case Tick(now):
                self._check_patience(job, now)
            case WorkerLost(name):
                conductor.lose_worker(job, name)
            case InputsChecked(_, name, sight) if name in job.workers:
                conductor.take_survey(job, self.fleet.workers[name], sight)
            case AttemptAdvanced(attempt, fraction, is_stuck, is_staging):
                running = job.running[attempt]
                running.fraction, running.is_stuck = fraction, is_stuck
                if is_staging and running.holds_slot:
                    running.holds_slot = not self.fleet.step_aside(running.worker)
            case AttemptEnded(attempt, outcome):
                conductor.end_attempt(job, attempt, outcome)
            case CommitEnded(_, None):
                raise JobEnds("succeeded", None)
            case CommitEnded(_, RunsLost() as lost):
                job.is_committing = False
                conductor.lose_runs(job, lost)
                conductor.advance(job)
            case CommitEnded(_, failure) if failure is not None:
                raise JobEnds("failed", failure.message)
            case JobCancelled(_, reason):
                raise JobEnds("cancelled", reason)
            case ClientsChanged(_, has_client):
                job.without_client_since = None if has_client else conductor.now

    def _admit(self) -> None:
        """A check takes no slot, and does not wait its turn."""
        room = self._policy.running_jobs - sum(not job.is_committing for job in self.jobs.values())
        for job in list(self.queue.values()) if self.queue else ():
            if room > 0 or job.request.purpose != "run":
                room -= 1
                self.jobs[job.id] = self.queue.pop(job.id)
                self._introduce(job, self.fleet.workers.values())
                job.awaited = set(job.workers if job.incarnation else ())

    def _introduce(self, job: Job, workers: Iterable[Worker]) -> None:
        for worker in workers:
            if interpreter_for(job.request.environment, worker.info.interpreters):
                job.workers[worker.name] = worker.info.slots
                job.slots += worker.info.slots
                self._commands.append(CheckInputs(job.id, worker.name))

    def _start_drivers(self) -> None:
        """A driver holds no slot, so a job is checked and planned even on a busy cluster."""
        for job in self.jobs.values():
            if job.driver.phase is Phase.IDLE and (
                on_duty := [name for name in job.workers if name not in self.fleet.off_duty]
            ):
                best = max(
                    map(self.fleet.workers.__getitem__, on_duty),
                    key=lambda w: (
                        w.name not in job.driver.failed_on,
                        w.name == job.driver_worker,
                        w.free_slots,
                    ),
                )
                self._conductor.start(job, job.driver, best)

    def _fill_free_slots(self) -> None:
        """Each slot goes to the job that has the fewest."""
        hungry = [job for job in self.jobs.values() if job.not_visible]
        while hungry and self.fleet.free:
            job = min(hungry, key=lambda job: len(job.running))
            placement = None
            if job.may_start_tasks:
                self._conductor.divide_ready_stages(job)
                placement = next_placement(job, self.fleet)
            if placement:
                self._conductor.start(job, placement[0], self.fleet.workers[placement[1]])
            else:
                hungry.remove(job)

    def _start_backups(self) -> None:
        for job in self.jobs.values():
            for task, name in backup_placements(job, self.fleet, self._conductor.now, self._policy):
                self._conductor.start(job, task, self.fleet.workers[name])

    def _review_workers(self) -> None:
        """A job that would stand still gets its resting workers back, and does without the rest."""
        jobs, off_duty = self.jobs.values(), self.fleet.off_duty
        stalled = [job for job in jobs if not job.running and not job.is_on_hold]
        self.fleet.wake(self._conductor.now, {name for job in stalled for name in job.workers})
        for name in sorted(name for name in off_duty if self.fleet.workers[name].is_draining):
            if not any(
                any(running.worker == name for running in job.running.values())
                or (any(job.held_on(name)) and (job.is_committing or job.workers.keys() - off_duty))
                for job in jobs
            ):
                self._commands.append(Dismiss(name))

    def _check_patience(self, job: Job, now: float) -> None:
        policy = self._policy
        alone_s = 0 if job.without_client_since is None else now - job.without_client_since
        if alone_s >= policy.no_client_s and not job.request.is_detached:
            raise JobEnds("cancelled", "its client went away")
        if alone_s >= LIMITS.resumable_s and job.is_committing:
            raise JobEnds("cancelled", "nobody came for its output")
        is_exempt = job.is_committing or job.id in self.queue
        if is_exempt or not (lacking := what_workers_lack(job, self.fleet)):
            job.without_workers_since = None
            return
        if job.without_workers_since is None:
            job.without_workers_since = now
        if (waited := now - job.without_workers_since) >= policy.no_worker_s:
            raise JobEnds(
                "failed",
                f"no worker {lacking} has been up for {waited:.0f} s. Start one, and resume",
            )

    def _finish(self, job: Job, end: JobEnds) -> None:
        self._conductor.stop(job, job.running, f"the job {end.status}")
        del (self.jobs if job.id in self.jobs else self.queue)[job.id]
        ended = Ended(report_of(job, end.status, end.error), end.culprit)
        self._commands.append(Finish(job.id, ended))
