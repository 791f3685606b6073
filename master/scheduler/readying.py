"""Readies a stage whose parents are done: divides it into tasks, and takes any kept work."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from cartwheel.master.scheduler import commands
from cartwheel.master.scheduler.assignments import partitioning_of, stage_task_of
from cartwheel.master.scheduler.ending import JobEnds
from cartwheel.master.scheduler.reuse.lookup import query_for
from cartwheel.master.scheduler.reuse.partitioning import note_holders
from cartwheel.master.scheduler.state.attempts import RunningAttempt
from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.stage import StageState
from cartwheel.master.scheduler.state.workers import Fleet
from cartwheel.master.scheduler.transitions import JobTransitions
from cartwheel.model.execution.faults import Fault
from cartwheel.model.execution.plan import Split
from cartwheel.model.execution.reuse import KeptAnswer
from cartwheel.model.execution.tasks import AttemptId, KeptOrder, StageTask


@dataclass
class StageReadier:
    _epoch: int
    _fleet: Fleet
    _transitions: JobTransitions
    _emit: Callable[[commands.Command], None]

    def ready_stages(self, job: Job) -> None:
        while unpartitioned := job.demand.unpartitioned:
            stage = unpartitioned.pop()
            if not stage.is_looked_up and (query := query_for(job, stage)):
                stage.is_looked_up = True
                self._emit(commands.FindKeptWork(job.id, stage.number, tuple(job.workers), query))
            elif not (stage.tasks or (stage.is_looked_up and stage.kept_work is None)):
                self._transitions.record(job, partitioning_of(job, stage))
                if stage.kept_work is not None:
                    note_holders(stage, stage.kept_work)
                    stage.kept_work = {}
        for stage in list(job.demand.ready) if job.stages and job.stages[0].spec.recipe else ():
            if stage.kept_on:
                self._order_kept_work(job, stage)

    def take_answers(self, job: Job, stage: StageState, answers: dict[str, KeptAnswer]) -> None:
        """An answer that is out of date costs only time, since a worker checks what it takes."""
        place = job.request.options.reuse_dir
        troubles = [answer.trouble for answer in answers.values()]
        if place and troubles and all(troubles) and not stage.number:
            trouble = f"the workers cannot keep work in {place} ({troubles[0]})"
            raise JobEnds("failed", trouble, fault=Fault("cluster"))
        if stage.is_looked_up and not stage.tasks:
            stage.kept_work = answers
            if stage in job.demand.ready:
                job.demand.unpartitioned.append(stage)

    def take_miss(self, job: Job, attempt: AttemptId) -> None:
        """Ask another worker for the task's work. If none has it, the task runs."""
        task = job.task_of(attempt)
        task.earlier_attempts += 1  # so that it is not said to have run twice
        if others := job.running[attempt].other_holders:
            task.stage.kept_on[task] = list(others)
        self._transitions.stop(job, [attempt], "its kept work is gone")

    def _order_kept_work(self, job: Job, stage: StageState) -> None:
        orders: defaultdict[str, list[tuple[AttemptId, StageTask]]] = defaultdict(list)
        for task in [task for task in job.collection.idle_tasks(stage) if task in stage.kept_on]:
            present = (name for name in stage.kept_on.pop(task) if name in job.workers)
            holders = [name for name in present if self._fleet.workers[name].health == "healthy"]
            if holders:
                name = min(holders, key=lambda name: len(orders.get(name, ())))
                work = replace(stage_task_of(job, task, name), program=b"", source=Split(()))
                attempt = job.begin_attempt(task, name)
                now = self._transitions.now
                running = RunningAttempt(name, None, now, work.quota, takes_kept_work=True)
                running.other_holders = tuple(other for other in holders if other != name)
                job.running.add(attempt, running)
                orders[name].append((attempt, work))
        for name, tasks in orders.items():
            order = KeptOrder(self._epoch, job.request.environment, tuple(tasks))
            self._emit(commands.TakeKeptWork(name, order))
