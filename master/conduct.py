"""What each event means for one job: its attempts, its outputs, and its rounds."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import assert_never

from cartwheel.master.events import Command, Commit, DropOutputs, Record, StartAttempt, StopAttempt
from cartwheel.master.fleet import Fleet, Worker
from cartwheel.master.job import Job, Running
from cartwheel.master.placement import has_untried_worker
from cartwheel.master.rejects import too_many_rejects
from cartwheel.master.stages import Phase, StageState, Task
from cartwheel.model.delivery import Delivery
from cartwheel.model.failures import (
    TOO_MUCH_TO_COLLECT,
    Crash,
    JobError,
    Outcome,
    Refusal,
    RunsLost,
)
from cartwheel.model.files import Sight
from cartwheel.model.journal import Collected, Entry, Planned, Won
from cartwheel.model.limits import Limits
from cartwheel.model.plan import Plan
from cartwheel.model.report import Status
from cartwheel.model.tasks import Assignment, AttemptId, Output, RunRef, TaskResult


class JobEnds(Exception):
    def __init__(self, status: Status, error: str | None, culprit: AttemptId | None = None) -> None:
        self.status, self.error, self.culprit = status, error, culprit


class Conductor:
    """Any method may raise JobEnds."""

    def __init__(
        self, epoch: int, fleet: Fleet, limits: Limits, command: Callable[[Command], None]
    ) -> None:
        self._epoch, self._fleet, self._limits, self._command = epoch, fleet, limits, command
        self.now = 0.0

    def start(self, job: Job, task: Task, worker: Worker) -> None:
        task.attempts += 1
        attempt = AttemptId(job.id, task.stage.number, task.index, task.attempts, job.life)
        if task.live:
            task.backups += 1
        else:
            task.move(Phase.RUNNING, f"{attempt} on {worker.name}")
        task.live += (attempt,)
        job.running[attempt] = Running(worker.name, self.now, holds_slot=task is not job.driver)
        if task is not job.driver:
            self._fleet.take_slot(worker)
        work = job.work_of(task, worker.name)
        assignment = Assignment(self._epoch, attempt, job.request.software, work)
        self._command(StartAttempt(worker.name, assignment, is_backup=len(task.live) > 1))

    def stop(self, job: Job, attempts: Iterable[AttemptId], cause: str) -> None:
        for attempt in list(attempts):
            self._vacate(job, attempt, cause)
            self._command(StopAttempt(attempt, cause))

    def end_attempt(self, job: Job, attempt: AttemptId, outcome: Outcome) -> None:
        running = job.running[attempt]
        task, worker = job.task_of(attempt), self._fleet.workers[running.worker]
        self._vacate(job, attempt, type(outcome).__name__)
        match outcome:
            case Plan():
                self._adopt(job, outcome, worker)
            case TaskResult():
                task.seconds = self.now - running.started
                run = RunRef(attempt, worker.address, outcome.largest_block)
                self._accept(job, task, Output(run, worker.name, outcome))
            case Refusal(message):
                raise JobEnds("refused", message, attempt)
            case JobError(message):
                raise JobEnds("failed", f"{task} failed: {message}", attempt)
            case RunsLost():
                self.lose_runs(job, outcome)
            case Crash():
                self._crash(job, task, attempt, worker, outcome)
            case _:
                assert_never(outcome)

    def advance(self, job: Job) -> None:
        """Whatever follows from the stages that are complete now."""
        if job.is_on_hold or job.plan is None:
            return
        for stage in job.unneeded_stages():
            self._discard(job, stage, "nothing needs it any more")
        if not job.targets or not all(stage.is_complete for stage in job.targets):
            return
        if job.rejected > job.request.skip_bad:
            raise JobEnds("failed", too_many_rejects(job))
        if job.plan.is_last:
            self.stop(job, job.running, "what it was redoing has turned up")
            job.is_committing = True
            outputs = tuple(map(job.parts_of, job.plan.targets))
            self._command(Commit(job.id, Delivery(outputs, self._epoch)))
        elif sum(map(len, job.collected()[:-1])) > self._limits.collected_bytes:
            raise JobEnds("failed", TOO_MUCH_TO_COLLECT)
        else:
            self._record(job, Collected())
            job.driver.move(Phase.IDLE, "its pairs have been collected")

    def divide_ready_stages(self, job: Job) -> None:
        for stage in [stage for stage in job.ready_stages() if not stage.tasks]:
            self._record(job, job.division_of(stage))

    def take_survey(self, job: Job, worker: Worker, sight: Sight) -> None:
        paths = job.request.local_files.paths
        job.unseen[worker.name] = frozenset(paths[number] for number in sight.unseen)
        job.has_unseen_inputs |= bool(sight.unseen)
        for attempt in sight.holdings:
            if (task := job.task_missing(attempt)) and (output := task.output):
                run = replace(output.run, address=worker.address)
                task.output = Output(run, worker.name, output.result)
                self._done(job, task, f"{worker.name} holds {attempt}")
        job.awaited.discard(worker.name)
        self.advance(job)

    def lose_worker(self, job: Job, name: str) -> None:
        cause = f"worker {name} was lost"
        job.slots -= job.workers.pop(name, 0)
        job.unseen.pop(name, None)
        job.awaited.discard(name)
        if job.driver_worker == name:
            job.driver_worker = None
        stranded = [attempt for attempt, running in job.running.items() if running.worker == name]
        self.stop(job, stranded, cause)
        for task in list(job.held_on(name)):
            task.move(Phase.IDLE, cause)
        for attempt in stranded:
            self._count_loss(job.task_of(attempt), cause)
        self.advance(job)

    def lose_runs(self, job: Job, lost: RunsLost) -> None:
        holders = set()
        for run in lost.runs:
            task = job.task_of(run.attempt)
            if task.phase is Phase.DONE and task.output is not None and task.output.run == run:
                task.move(Phase.IDLE, lost.message)
                task.failed_on += (task.output.worker,)
                holders.add(task.output.worker)
                self._count_loss(task, lost.message)
        for name in sorted(holders):
            self._fleet.blame(name, self.now)

    def _record(self, job: Job, entry: Entry) -> None:
        self._command(Record(job.id, entry))
        job.apply(entry)

    def _adopt(self, job: Job, plan: Plan, worker: Worker) -> None:
        if (difference := job.difference_from(plan)) and job.is_replanning:
            raise JobEnds("refused", f"the job cannot be resumed: {difference}. Submit it anew")
        if difference:
            raise JobEnds(
                "failed",
                "its driver was lost, and Flow took another path when it was run again: "
                f"{difference}",
            )
        self._record(job, Planned(plan))
        job.driver.move(Phase.DONE, "it has planned the round")
        job.driver_worker = worker.name
        if job.request.purpose != "run":
            raise JobEnds("checked", None)
        self.advance(job)

    def _accept(self, job: Job, task: Task, output: Output) -> None:
        winner = output.run.attempt
        self.stop(job, task.live, f"{winner} finished first")
        self._fleet.credit(self._fleet.workers[output.worker])
        for name in sorted(set(task.died_on) - {output.worker}):
            self._fleet.blame(name, self.now)
        task.died_on = ()
        (voided, round), cause = job.spoilt_by(output), f"{winner} differs from the run it replaces"
        for stage in voided:
            self._discard(job, stage, cause)
        if round is not None:
            self.stop(job, job.driver.live, cause)
            job.driver_worker = None
            if job.driver.phase is Phase.IDLE:
                job.driver.move(Phase.DONE, "it has planned this round before")
        self._record(job, Won(output))
        self._done(job, task, f"{winner} won")
        if job.rejected > job.request.skip_bad:
            raise JobEnds("failed", too_many_rejects(job))
        is_unlimited = job.plan is not None and job.plan.targets[0].limit is None
        if is_unlimited and job.collected_bytes > self._limits.collected_bytes:
            raise JobEnds("failed", TOO_MUCH_TO_COLLECT)
        if task.stage.is_complete:
            self.advance(job)

    def _done(self, job: Job, task: Task, cause: str) -> None:
        task.move(Phase.DONE, cause)
        if task.stage.spec.leaves == "runs":
            job.holding.add(task.stage)

    def _crash(
        self, job: Job, task: Task, attempt: AttemptId, worker: Worker, crash: Crash
    ) -> None:
        task.failed_on += (worker.name,)
        if crash.is_of_process:
            task.died_on += (worker.name,)
        else:
            self._fleet.blame(worker.name, self.now)
            if has_untried_worker(job, task, self._fleet):
                return self._count_loss(task, crash.message)
        task.crashes += 1
        if task.crashes >= self._limits.crashes_per_task and not task.live:
            trouble = f"{task}{task.reading} failed {task.crashes} times: {crash.message}"
            raise JobEnds("failed", trouble, attempt)
        return None

    def _count_loss(self, task: Task, cause: str) -> None:
        task.losses += 1
        if task.losses >= self._limits.losses_per_task:
            raise JobEnds("failed", f"the work of {task} was lost {task.losses} times: {cause}")

    def _vacate(self, job: Job, attempt: AttemptId, cause: str) -> None:
        task, running = job.task_of(attempt), job.running.pop(attempt)
        if running.holds_slot:
            self._fleet.free_slot(running.worker)
        elif task is not job.driver:
            self._fleet.end_staging(running.worker)
        task.live = tuple(other for other in task.live if other != attempt)
        if not task.live:
            task.move(Phase.IDLE, f"{attempt}: {cause}")

    def _discard(self, job: Job, stage: StageState, cause: str) -> None:
        running = stage.in_phase[Phase.RUNNING].values()
        self.stop(job, [attempt for task in running for attempt in task.live], cause)
        job.holding.discard(stage)
        held = defaultdict(list)
        for task in list(stage.in_phase[Phase.DONE].values()):
            task.move(Phase.IDLE, cause)
            if task.output is not None and not task.is_durable:
                held[task.output.worker].append(task.output.run.attempt)
        for worker, runs in held.items():
            self._command(DropOutputs(worker, tuple(runs)))
