"""Decides what each event means for one job: its attempts, its outputs, and its rounds."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import assert_never

from cartwheel.master.scheduler import commands, division
from cartwheel.master.scheduler.assignments import work_of
from cartwheel.master.scheduler.ending import (
    NEEDS_PADDING,
    JobEnds,
    check_counters,
    check_rejects,
    check_round,
    shifted_parts,
)
from cartwheel.master.scheduler.placement import has_untried_worker, too_large_for_workers
from cartwheel.master.scheduler.replanning import outdated_stages, plan_mismatch
from cartwheel.master.scheduler.report import current_report
from cartwheel.master.scheduler.state.attempts import RunningAttempt
from cartwheel.master.scheduler.state.first_pairs import FirstPairs, Held
from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.stage import Phase, StageState, Task
from cartwheel.master.scheduler.state.workers import Fleet, Worker
from cartwheel.model.execution import failures
from cartwheel.model.execution.commit import CommitRequest
from cartwheel.model.execution.faults import Fault
from cartwheel.model.execution.plan import Plan
from cartwheel.model.execution.results import TaskOutput, TaskProgress, TaskResult
from cartwheel.model.execution.tasks import Assignment, AttemptId, RunRef
from cartwheel.model.job.inputs import InputVisibility
from cartwheel.model.job.resources import Reservation
from cartwheel.model.journal import Collected, CommitBegun, Entry, Planned, TaskCompleted
from cartwheel.model.limits import Policy
from cartwheel.model.reporting.job_events import Departure

_DEPARTURES: dict[Departure, str] = {
    "lost": "was lost",
    "left": "left",
    "cut off": "gave up on its frozen master",
}


@dataclass
class JobTransitions:
    """Changes a job, and emits the commands that follow. Any method may raise JobEnds."""

    _epoch: int
    _fleet: Fleet
    _policy: Policy
    _emit: Callable[[commands.Command], None]
    _begin_commit: Callable[[Job, CommitRequest], None]
    now: float = 0
    _turns: int = 0

    def start(self, job: Job, task: Task, worker: Worker) -> None:
        attempt = job.begin_attempt(task, worker.name)
        reservation = None
        if task is job.driver:
            job.move_driver_to(worker.name)
        else:
            reservation = self._fleet.reserve(worker, task.stage.spec.needs)
            job.running.latest_turn = self._turns = self._turns + 1
        quota = job.collection.quota(task)
        running = RunningAttempt(worker.name, reservation, self.now, quota, started_at=self.now)
        job.running.add(attempt, running)
        if len(task.live) == 1:
            task.latest = running
        work = work_of(job, task, worker.name)
        environment = job.request.environment
        assignment = Assignment(
            self._epoch, attempt, environment, work, reservation or Reservation()
        )
        self._emit(commands.StartAttempt(worker.name, assignment, is_backup=len(task.live) > 1))

    def stop(
        self, job: Job, attempts: Iterable[AttemptId], cause: str, *, is_interrupted: bool = False
    ) -> None:
        for attempt in list(attempts):
            self._remove_attempt(job, attempt, cause)
            self._emit(commands.StopAttempt(attempt, cause, is_interrupted))

    def note_progress(self, job: Job, attempt: AttemptId, progress: TaskProgress) -> None:
        running = job.running[attempt]
        task = job.task_of(attempt)
        running.note_report(progress, self.now)
        if progress.is_staging:
            progress = replace(running.progress, fraction=1, pieces=0, left_s=0, is_staging=True)
            if not running.has_left_slot and self._fleet.begin_staging(running.worker):
                running.has_left_slot = True
                self._release(job, attempt)
        if progress.is_staging or progress.steps != running.progress.steps:
            self._note_move(task, running)
            if attempt == task.live[0]:  # a backup that is behind would only repeat its calls
                behind = (
                    a for a in task.live[1:] if job.running[a].progress.fraction < progress.fraction
                )
                self.stop(job, behind, f"{attempt} has gone on")
        running.progress = progress
        job.running.worth_dividing.pop(attempt, None)
        if (
            attempt not in job.running.stopping
            and progress.pieces
            and division.may_divide(job, task)
        ):
            is_leaving = self._fleet.workers[running.worker].is_draining
            if division.is_due_to_save(progress, self._policy, is_leaving=is_leaving):
                self.stop_early(job, attempt, 0)
            elif division.most_pieces(progress, self._policy.least_piece_s) > 1:
                job.running.worth_dividing[attempt] = running

    def stop_early(self, job: Job, attempt: AttemptId, idle_slots: int) -> None:
        running = job.running.stopping[attempt] = job.running[attempt]
        job.running.worth_dividing.pop(attempt, None)
        running.asked_at = self.now
        running.promised_slots = idle_slots
        self._emit(commands.AskToStopEarly(running.worker, attempt))

    def end_attempt(self, job: Job, attempt: AttemptId, outcome: failures.Outcome) -> None:
        running = job.running[attempt]
        task = job.task_of(attempt)
        worker = self._fleet.workers[running.worker]
        is_backup = attempt != task.live[0]
        quota = job.collection.quota(task)
        may_be_past_the_end = job.collection.is_speculative(task) or running.quota != quota
        self._remove_attempt(job, attempt, type(outcome).__name__)
        match outcome:
            case Plan():
                self._adopt(job, outcome, worker)
            case TaskResult():
                self._note_move(task, running)
                if rest := outcome.rest:
                    rest = division.divided(job, task, rest, self._fleet, self.now, self._policy)
                    outcome = replace(outcome, rest=rest)
                run = RunRef(attempt, worker.address, outcome.largest_block)
                output = TaskOutput(run, worker.name, outcome)
                if task.stage.spec.may_end_early:
                    self._hold(job, task, Held(running.quota or 0, output))
                else:
                    self._accept(job, task, output)
            case failures.JobRejected() | failures.JobError() | failures.Crash() if is_backup:
                # It may have failed only because there were two, as for want of GPU memory.
                task.failed_on += (worker.name,)
            case failures.Crash(is_of_leaving=True):
                self._fleet.drain(worker.name)
                self._count_loss(task, f"worker {worker.name} was stopped")
            case failures.JobError() | failures.Crash(is_of_process=True) if may_be_past_the_end:
                self._hold(job, task, Held(running.quota or 0, None))
            case failures.JobRejected(message, fault):
                raise JobEnds("failed" if job.has_started else "refused", message, attempt, fault)
            case failures.JobError(message, fault):
                raise JobEnds("failed", f"{task} failed: {message}", attempt, fault)
            case failures.RunsLost():
                self._lose_runs(job, outcome)
            case failures.Crash():
                self._crash(job, task, attempt, worker, outcome)
            case _:
                assert_never(outcome)

    def advance(self, job: Job) -> None:
        """Do whatever follows from the stages that are complete now."""
        if job.is_on_hold or job.plan is None:
            return
        if job.plan.is_last and not job.demand.wanted:
            for target in job.plan.targets:  # while the runs that they were made from are there
                self._redo_shifted_parts([job.stages[number] for number in target.stages])
        for stage in job.take_unneeded_stages():
            self._discard(job, stage, "nothing needs it any more")
        if not job.targets or job.demand.wanted:
            return
        check_round(job)
        self.stop(job, job.running, "what it was redoing has turned up")
        if job.plan.is_last:
            job.is_committing = True
            self.record(job, CommitBegun(current_report(job, "succeeded", None)))
            outputs = tuple(map(job.parts_of, job.plan.targets))
            self._begin_commit(job, CommitRequest(outputs, self._epoch))
        else:
            self.record(job, Collected())
            job.driver.move(Phase.IDLE, "its pairs have been collected")

    def take_visibility(self, job: Job, worker: Worker, visibility: InputVisibility) -> None:
        """Note which inputs the worker sees, and take back the missing outputs that it holds."""
        paths = job.request.local_files.paths
        job.not_visible[worker.name] = frozenset(paths[number] for number in visibility.not_visible)
        job.has_invisible_inputs |= bool(visibility.not_visible)
        found = []
        for attempt in visibility.held_outputs:
            task = job.task_missing(attempt)
            if task and task.output:
                run = replace(task.output.run, address=worker.address)
                task.output = TaskOutput(run, worker.name, task.output.result)
                self._done(job, task, f"{worker.name} holds {attempt}")
                job.missing.remove(task.stage, run.attempt)
                found.append(run.attempt)
        if found:
            self._emit(commands.NoteFoundWork(worker.name, tuple(found)))
        job.missing.may_turn_up = False
        job.awaited_workers.discard(worker.name)
        job.backlog_at_handover = None
        self.advance(job)

    def lose_worker(self, job: Job, worker: Worker, departure: Departure) -> None:
        name = worker.name
        cause = f"worker {name} {_DEPARTURES[departure]}"
        job.slots -= job.workers.pop(name, 0)
        job.not_visible.pop(name, None)
        job.awaited_workers.discard(name)
        if job.driver_worker == name:
            job.driver_worker = None
        stranded = [attempt for attempt, running in job.running.items() if running.worker == name]
        for attempt in stranded if worker.info.hands_over and worker.is_draining else ():
            division.note_outlasting(job, attempt, worker, self.now, self._policy)
        self.stop(job, stranded, f"its worker {_DEPARTURES[departure]}", is_interrupted=True)
        if worker.info.hands_over:
            job.backlog_at_handover = division.backlog_of(job)
        if departure == "cut off" or (departure == "left" and worker.info.hands_over):
            job.missing.may_turn_up = True
        for task in list(job.held_on(name)):
            task.move(Phase.IDLE, cause)
            job.missing.add(task, departure)
        for attempt in stranded:
            self._count_loss(job.task_of(attempt), cause)
        # Any one of them finds all that it has handed over. So does the next that joins.
        if worker.info.hands_over and (heirs := self._fleet.staying(job.workers)):
            job.awaited_workers.add(heirs[0])
            self._emit(commands.CheckInputs(job.id, heirs[0]))
        self.advance(job)

    def note_lost_work(self, job: Job) -> None:
        """Note the missing outputs that the job needs, once no worker is likely to bring them."""
        has_all_answers = len(job.not_visible) == len(job.workers)
        if has_all_answers and not (job.is_on_hold or job.missing.may_turn_up):
            for (worker, cause), attempts in job.missing.take(job.demand.wanted.keys()).items():
                self._emit(commands.NoteLostWork(worker, tuple(attempts), cause))

    def redo_parts(self, job: Job, lost: failures.RunsLost) -> None:
        """Go back to work after a commit found some parts missing."""
        job.is_committing = False
        self._lose_runs(job, lost)
        self.advance(job)

    def _lose_runs(self, job: Job, lost: failures.RunsLost) -> None:
        holders = set()
        for run in lost.runs:
            if (task := job.task_holding(run)) and task.output:
                task.move(Phase.IDLE, lost.message)
                job.missing.add(task, "unreadable")
                task.failed_on += (task.output.worker,)
                holders.add(task.output.worker)
                self._count_loss(task, lost.message)
        for name in sorted(holders):
            self._fleet.note_failure(name, self.now)

    def record(self, job: Job, entry: Entry) -> None:
        self._emit(commands.RecordEntry(job.id, entry))
        job.apply(entry)

    def _adopt(self, job: Job, plan: Plan, worker: Worker) -> None:
        difference = plan_mismatch(job, plan)
        if difference and job.is_replanning:
            raise JobEnds("refused", f"the job cannot be resumed: {difference}. Submit it anew")
        if difference:
            raise JobEnds(
                "failed",
                "its driver was lost, and Flow took another path when it was run again: "
                f"{difference}",
            )
        known = {stage.spec.needs for stage in job.stages} if job.has_reservations else set()
        new_stages = (stage for stage in plan.stages if stage.needs not in known)
        if trouble := too_large_for_workers(job, new_stages):
            raise JobEnds("failed" if job.has_started else "refused", trouble)
        job.driver_worker = worker.name
        job.driver_rounds += 1
        redone = outdated_stages(job, plan)
        if job.driver_rounds <= len(job.collect_results) and not redone:
            job.replayed += plan.stages
            return  # the driver is idle, and so gets the next collect's result
        later = range(plan.first_stage + len(plan.stages), len(job.stages))
        for number in (*redone, *later):
            self._discard(job, job.stages[number], "the resumed job cannot use it")
        self.record(job, Planned(replace(plan, earlier=tuple(job.replayed)), redone))
        job.replayed = []
        job.driver.move(Phase.DONE, "it has planned the round")
        if job.request.purpose != "run":
            raise JobEnds("checked", None)
        self.advance(job)

    def _accept(self, job: Job, task: Task, output: TaskOutput) -> None:
        winner = output.run.attempt
        check_counters(job, output.result.counters)
        self.stop(job, task.live, f"{winner} finished first")
        self._fleet.note_success(output.worker)
        for name in sorted(set(task.died_on) - {output.worker}):
            self._fleet.note_failure(name, self.now)
        task.died_on = ()
        invalidated, round = job.invalidated_by(output)
        cause = f"{winner} differs from the run it replaces"
        for stage in invalidated:
            self._discard(job, stage, cause)
        if round is not None:
            self.stop(job, job.driver.live, cause)
            job.driver_worker = None
            if job.driver.phase is Phase.IDLE:
                job.driver.move(Phase.DONE, "it has planned this round before")
        self.record(job, TaskCompleted(output))
        self._done(job, task, f"{winner} won")
        if job.rejected_in[task.stage] > job.request.options.skip_bad:
            check_rejects(job)
        if job.collection.is_too_large:
            raise JobEnds("failed", failures.TOO_MUCH_TO_COLLECT)
        if task.stage.is_complete and not task.stage.spec.may_end_early:
            self.advance(job)

    def _hold(self, job: Job, task: Task, held: Held) -> None:
        """Hold the end of an early `collect`'s task, and let those win whose turn has come."""
        first = job.collection
        assert isinstance(first, FirstPairs)
        self.stop(job, task.live, "another attempt has ended first")
        first.hold(task, held)
        while output := first.take_winner():
            self._accept(job, job.task_of(output.run.attempt), output)
        useless = [attempt for attempt in job.running if first.is_useless(job.task_of(attempt))]
        self.stop(job, useless, "the collect ends before it")
        self.advance(job)

    def _done(self, job: Job, task: Task, cause: str) -> None:
        task.move(Phase.DONE, cause)
        if task.stage.spec.output_kind in ("runs", "chunks"):
            job.demand_cache.stages_with_runs.add(task.stage)

    def _crash(
        self, job: Job, task: Task, attempt: AttemptId, worker: Worker, crash: failures.Crash
    ) -> None:
        task.failed_on += (worker.name,)
        if crash.is_of_process:
            task.died_on += (worker.name,)
        else:
            self._fleet.note_failure(worker.name, self.now)
            if has_untried_worker(job, task, self._fleet):
                self._count_loss(task, crash.message)
                return
        task.crashes += 1
        if task.crashes >= self._policy.crashes_per_task and not task.live:
            trouble = f"{task}{task.input_note} failed {task.crashes} times: {crash.details}"
            fault = Fault("crash" if crash.is_of_process else "cluster")
            raise JobEnds("failed", trouble, attempt, fault)

    def _redo_shifted_parts(self, stages: list[StageState]) -> None:
        for task, layout in shifted_parts(stages):
            task.stage.layout = layout
            task.move(Phase.IDLE, NEEDS_PADDING)
            self._count_loss(task, NEEDS_PADDING)

    def _count_loss(self, task: Task, cause: str) -> None:
        task.losses += 1
        if task.losses >= self._policy.losses_per_task:
            trouble = f"the work of {task} was lost {task.losses} times: {cause}"
            raise JobEnds("failed", trouble, fault=Fault("cluster"))

    def _note_move(self, task: Task, running: RunningAttempt) -> None:
        task.stage.longest_pause_s = max(task.stage.longest_pause_s, self.now - running.moved_at)
        running.moved_at = self.now

    def _release(self, job: Job, attempt: AttemptId) -> None:
        if reservation := job.running.give_up_reservation(attempt):
            self._fleet.release(job.running[attempt].worker, reservation)

    def _remove_attempt(self, job: Job, attempt: AttemptId, cause: str) -> None:
        task = job.task_of(attempt)
        self._release(job, attempt)
        running = job.running.pop(attempt)
        if running.has_left_slot:
            self._fleet.end_staging(running.worker)
        task.live = tuple(other for other in task.live if other != attempt)
        if not task.live:
            task.move(Phase.IDLE, f"{attempt}: {cause}")
        else:
            task.latest = job.running[task.live[0]]

    def _discard(self, job: Job, stage: StageState, cause: str) -> None:
        """Stop the stage's attempts, and delete its outputs."""
        running = stage.in_phase[Phase.RUNNING].values()
        self.stop(job, [attempt for task in running for attempt in task.live], cause)
        job.demand_cache.stages_with_runs.discard(stage)
        job.missing.forget(stage)
        held = defaultdict(list)
        for task in list(stage.in_phase[Phase.DONE].values()):
            task.move(Phase.IDLE, cause)
            if task.output is not None and not task.is_durable:
                held[task.output.worker].append(task.output.run.attempt)
        for worker, runs in held.items():
            self._emit(commands.DropOutputs(worker, tuple(runs)))
