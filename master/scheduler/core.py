"""Decides what runs where. Events go in and commands come out: there is no I/O and no clock."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from cartwheel.master.scheduler import commands, events
from cartwheel.master.scheduler.commit import JobCommit, Step
from cartwheel.master.scheduler.division import stops_for_idle_slots
from cartwheel.master.scheduler.ending import JobEnds
from cartwheel.master.scheduler.placement import (
    Claims,
    driver_placement,
    next_placement,
    refusal_of,
    what_workers_lack,
)
from cartwheel.master.scheduler.readying import StageReadier
from cartwheel.master.scheduler.speculation import backup_placements
from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.stage import Phase
from cartwheel.master.scheduler.state.workers import Fleet, Worker
from cartwheel.master.scheduler.transitions import JobTransitions
from cartwheel.model.execution.commit import CommitRequest, CommitResult
from cartwheel.model.execution.faults import Fault
from cartwheel.model.execution.membership import Outlook
from cartwheel.model.job.environment import Interpreter, JobEnvironment
from cartwheel.model.limits import Policy

# Picks the one of a worker's interpreters that can run a job, if there is one
InterpreterChoice = Callable[[JobEnvironment, Sequence[Interpreter]], Interpreter | None]
_TAKEN_OVER = "a new master took the job over, so any tasks that were running then ran twice"


class Scheduler:
    def __init__(self, epoch: int, policy: Policy, interpreter_for: InterpreterChoice) -> None:
        self._policy = policy
        self._interpreter_for = interpreter_for
        self._commands: list[commands.Command] = []
        self._emit = self._commands.append
        self.fleet = Fleet(policy)
        self.outlook = Outlook()
        # A job that has not ended is in one of these three. Recovered ones wait for the workers,
        # which hold their finished work.
        self._recovered: dict[str, Job] = {}
        self.queue: dict[str, Job] = {}
        self.jobs: dict[str, Job] = {}
        # Every job is here, until it is archived.
        self.commits: dict[str, JobCommit] = {}
        self._transitions = JobTransitions(
            epoch, self.fleet, policy, self._emit, self._begin_commit
        )
        self._readier = StageReadier(epoch, self.fleet, self._transitions, self._emit)

    def handle(self, event: events.Event) -> list[commands.Command]:
        self._apply(event)
        self._admit()
        for job in self.jobs.values():
            if job.missing:
                self._transitions.note_lost_work(job)
        self._start_drivers()
        self._fill_free_slots()
        if isinstance(event, events.Tick):
            self._start_backups()
        self._divide_for_idle_slots(event)
        emitted = list(self._commands)
        self._commands.clear()
        return emitted

    def _apply(self, event: events.Event) -> None:
        match event:
            case events.AttemptAdvanced() | events.AttemptEnded():
                self._apply_to_attempt(event)
            case events.Tick():
                self._tick(event)
            case events.InputsChecked(job_id, name, visibility):
                if (job := self.jobs.get(job_id)) and name in job.workers:
                    with self._may_end(job):
                        self._transitions.take_visibility(job, self.fleet.workers[name], visibility)
            case events.KeptWorkFound(job_id, number, answers):
                if (job := self.jobs.get(job_id)) and number < len(job.stages):
                    with self._may_end(job):
                        self._readier.take_answers(job, job.stages[number], answers)
            case events.KeptWorkMissed(attempt):
                if (job := self.jobs.get(attempt.job)) and attempt in job.running:
                    self._readier.take_miss(job, attempt)
            case events.WorkerJoined(name, address, info):
                worker = self.fleet.join(name, address, info, self._transitions.now)
                for job in self.jobs.values():
                    self._introduce(job, [worker])
            case events.WorkerDraining(name):
                self.fleet.drain(name)
            case events.WorkerRetired(name):
                self.fleet.retire(name)
                for job in self.jobs.values():
                    if name in job.workers:
                        job.slots -= job.workers[name]
                        job.workers[name] = 0
            case events.WorkerLost(name, departure):
                lost = self.fleet.leave(name)
                for job in list(self.jobs.values()):
                    with self._may_end(job):
                        self._transitions.lose_worker(job, lost, departure)
            case events.OutlookChanged(outlook):
                self.outlook = outlook
            case events.WorkersGathered():
                for job_id in self._recovered:
                    self.commits[job_id].can_be_followed = True
                self.queue |= self._recovered
                self._recovered.clear()
            case events.JobSubmitted(job):
                self._track(job)
                self.queue[job.id] = job
            case events.JobRecovered(job):
                if event.ended is None:
                    self._recovered[job.id] = job
                    if job.stages and not event.is_over:
                        job.redone.append(_TAKEN_OVER)
                with self._may_end(job):
                    self._track(job).recover(event)
            case _ if event.job in self.commits:
                self._apply_to_commit(self.commits[event.job], event)
            case CommitResult(job_id) if event.has_succeeded:
                self._emit(commands.Reopen(job_id))

    def _apply_to_attempt(self, event: events.AttemptAdvanced | events.AttemptEnded) -> None:
        """Take in a report, if its attempt is live. Late and repeated reports are normal."""
        job = self.jobs.get(event.attempt.job)
        if job is None or event.attempt not in job.running:
            return
        if isinstance(event, events.AttemptAdvanced):
            self._transitions.note_progress(job, event.attempt, event.progress)
            return
        try:  # cheaper than `_may_end`, on the path that every task takes
            self._transitions.end_attempt(job, event.attempt, event.outcome)
        except JobEnds as end:
            self._end(job, end)

    def _apply_to_commit(self, commit: JobCommit, event: events.CommitEvent | events.Tick) -> None:
        with self._may_end(commit.job):
            if lost := commit.handle(event):
                self._transitions.redo_parts(commit.job, lost)
        if commit.step is Step.ARCHIVED:
            del self.commits[commit.job.id]

    def _tick(self, tick: events.Tick) -> None:
        self._transitions.now = tick.now
        self._review_workers()
        for commit in list(self.commits.values()):
            self._apply_to_commit(commit, tick)
        for job in list(self.jobs.values()):
            job.running.note_time(tick.now)
            with self._may_end(job):
                self._check_for_workers(job, tick.now)

    def _track(self, job: Job) -> JobCommit:
        self.commits[job.id] = JobCommit(job, self._transitions.now, self._policy, self._emit)
        return self.commits[job.id]

    def _begin_commit(self, job: Job, request: CommitRequest) -> None:
        self.commits[job.id].begin(request)

    @contextmanager
    def _may_end(self, job: Job) -> Iterator[None]:
        try:
            yield
        except JobEnds as end:
            self._end(job, end)

    def _end(self, job: Job, end: JobEnds) -> None:
        verb = end.status if end.status in ("succeeded", "failed") else f"was {end.status}"
        self._transitions.stop(job, job.running, f"the job {verb}")
        for jobs in (self._recovered, self.queue, self.jobs):
            jobs.pop(job.id, None)
        self.commits[job.id].end(end)

    def _admit(self) -> None:
        """Start queued jobs while there is room. A job that is only checked does not wait."""
        if not self.queue:
            return
        room = self._policy.running_jobs - sum(not job.is_committing for job in self.jobs.values())
        for job in list(self.queue.values()):
            if room > 0 or job.request.purpose != "run":
                room -= 1
                self.jobs[job.id] = self.queue.pop(job.id)
                self._introduce(job, self.fleet.workers.values())
                job.awaited_workers = set(job.workers if job.incarnation else ())

    def _introduce(self, job: Job, workers: Iterable[Worker]) -> None:
        for worker in workers:
            if self._interpreter_for(job.request.environment, worker.info.interpreters):
                job.workers[worker.name] = 0 if worker.info.is_retired else worker.info.slots
                job.slots += job.workers[worker.name]
                job.capacities[worker.name] = worker.info.capacity
                self._emit(commands.CheckInputs(job.id, worker.name))

    def _start_drivers(self) -> None:
        """Start each idle driver. It takes no slot, so a job is planned even on a busy cluster."""
        for job in self.jobs.values():
            if job.driver.phase is Phase.IDLE and (worker := driver_placement(job, self.fleet)):
                self._transitions.start(job, job.driver, worker)

    def _fill_free_slots(self) -> None:
        """Give each free slot to the job that has the fewest, and of equals, has waited longest."""
        claims: Claims = {}
        candidates = [job for job in self.jobs.values() if job.not_visible]
        while candidates and self.fleet.free:
            job = min(candidates, key=lambda job: (job.running.cpus, job.running.latest_turn))
            placement = None
            if job.may_start_tasks:
                self._readier.ready_stages(job)
            if job.may_start_tasks:  # which kept work may have changed
                placement = next_placement(job, self.fleet, claims)
            if placement:
                task, name = placement
                self._transitions.start(job, task, self.fleet.workers[name])
            else:
                candidates.remove(job)

    def _divide_for_idle_slots(self, event: events.Event) -> None:
        now = self._transitions.now
        for job in self.jobs.values() if self.fleet.free else ():
            candidates = job.running.worth_dividing
            # Reports are many, and one matters only if its own attempt could be divided.
            if isinstance(event, events.AttemptAdvanced) and event.attempt not in candidates:
                continue
            if candidates and job.may_start_tasks:
                for attempt, slots in stops_for_idle_slots(job, self.fleet, now, self._policy):
                    self._transitions.stop_early(job, attempt, slots)

    def _start_backups(self) -> None:
        now = self._transitions.now
        for job in self.jobs.values():
            for task, name in backup_placements(job, self.fleet, now, self._policy):
                self._transitions.start(job, task, self.fleet.workers[name])

    def _review_workers(self) -> None:
        """End the backoffs that are over or would stall a job, and dismiss drained workers."""
        stalled = [job for job in self.jobs.values() if not job.running and not job.is_on_hold]
        needed = {name for job in stalled for name in job.workers}
        self.fleet.end_backoffs(self._transitions.now, needed)
        for name in sorted(self.fleet.unschedulable):
            if self.fleet.workers[name].is_draining and not self._is_needed(name):
                self._emit(commands.Dismiss(name))

    def _is_needed(self, worker: str) -> bool:
        """Return whether the worker runs a task, or holds an output that somebody could read."""
        hands_over = self.fleet.workers[worker].info.hands_over
        for job in self.jobs.values():
            if any(running.worker == worker for running in job.running.values()):
                return True
            has_readers = not hands_over and job.workers.keys() - self.fleet.unschedulable
            if any(job.held_on(worker)) and (job.is_committing or has_readers):
                return True
        return False

    def _check_for_workers(self, job: Job, now: float) -> None:
        if not job.is_committing and (refusal := refusal_of(job, self.fleet, self.outlook)):
            raise JobEnds("failed", refusal, fault=Fault("cluster"))
        if job.is_committing or not (lacking := what_workers_lack(job, self.fleet)):
            job.without_workers_since = None
            return
        if job.without_workers_since is None or self.outlook.waiting:
            job.without_workers_since = now
        waited_s = now - job.without_workers_since
        if waited_s >= self._policy.no_worker_s:
            trouble = f"no worker {lacking} has been up for {waited_s:.0f} s"
            raise JobEnds("failed", f"{trouble}. Start one, and resume", fault=Fault("cluster"))
