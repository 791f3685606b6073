"""One job's graph of stages, and which of them can run.

What the journal records changes a job only through `apply`, so replaying it gives the same job.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from cartwheel.master.scheduler.state.attempts import RunningAttempts
from cartwheel.master.scheduler.state.collection import Collection, without_rows
from cartwheel.master.scheduler.state.demand import Demand, DemandCache
from cartwheel.master.scheduler.state.first_pairs import FirstPairs
from cartwheel.master.scheduler.state.missing import MissingOutputs
from cartwheel.master.scheduler.state.rejects import count_rejects
from cartwheel.master.scheduler.state.stage import Phase, StageState, Task
from cartwheel.model import journal
from cartwheel.model.execution.commit import OutputParts, Part
from cartwheel.model.execution.plan import Plan, Stage, Target
from cartwheel.model.execution.results import TaskOutput
from cartwheel.model.execution.tasks import DRIVER_STAGE, AttemptId, CollectResult, RunRef
from cartwheel.model.job.formats import output_format
from cartwheel.model.job.request import JobRequest
from cartwheel.model.job.resources import Capacity, Needs
from cartwheel.model.reporting.report import Report


class Job:
    def __init__(self, request: JobRequest, incarnation: int = 0) -> None:
        self.id = request.id
        self.request = request
        self.incarnation = incarnation
        planning = StageState(DRIVER_STAGE, Stage("plan", b""))
        planning.add_tasks(1)
        self.driver = planning.tasks[0]
        self.plan: Plan | None = None
        self.stages: list[StageState] = []
        self.targets: list[StageState] = []
        # One for each round that is over, so that a lost driver can be replayed
        self.collect_results: list[CollectResult] = []
        self._earlier_plans: list[Plan] = []
        # A stage that is planned anew after a rewind must not use its old attempts' names.
        self._attempts_before = 0
        self.collection = Collection([])
        self.rejected_in: Counter[StageState] = Counter()
        # How many outputs have each counter
        self.counter_names: Counter[str] = Counter()
        # After a resume: the winners until then, and whether its new code has yet to be checked
        self.inherited: set[AttemptId] = set()
        self.is_replanning = False
        self.planned_with = request.environment
        # For the summary: the finished work that a resume could not keep
        self.redone: list[str] = []
        # Word of a commit may come late, when the job has gone back to redo lost work.
        self.report_at_commit: Report | None = None

        # The rest is not journalled.
        self.demand_cache = DemandCache()
        # Where its driver is paused between two rounds
        self.driver_worker: str | None = None
        # How many rounds that worker's driver has planned, and the stages of those it only replayed
        self.driver_rounds = 0
        self.replayed: list[Stage] = []
        # The slots of each worker that can run this job, and their sum
        self.workers: dict[str, int] = {}
        self.slots = 0
        # The size of every worker that it has had
        self.capacities: dict[str, Capacity] = {}
        # For each worker that has checked: the local inputs that it does not see
        self.not_visible: dict[str, frozenset[str]] = {}
        self.has_invisible_inputs = self.has_reservations = False
        # After a recovery: those that have yet to say which runs they hold
        self.awaited_workers: set[str] = set()
        # From when a worker hands over its runs until another has found them: what it had to do
        self.backlog_at_handover: Counter[Needs] | None = None
        self.missing = MissingOutputs()
        self.running = RunningAttempts()
        self.is_committing = False
        self.without_workers_since: float | None = None

    @classmethod
    def recovered(cls, entries: Iterable[journal.Entry], incarnation: int) -> "Job":
        """Replay a journal. An output on a worker counts only once that says that it holds it."""
        first, *rest = entries
        assert isinstance(first, journal.Submitted)
        job = cls(first.request, incarnation)
        for entry in rest:
            job.apply(entry)
        # The first release found a table's columns by stages that no longer exist.
        if job.is_of_first_release and output_format(job.request.format).schema:
            job.is_replanning = True
        for task in job.tasks():
            if task.output is not None and task.is_durable and not task.is_stale:
                task.move(Phase.DONE, "the journal says so")
        kept = {*(stage.number for stage in job.targets), *(job.plan.kept if job.plan else ())}
        job.missing.add_recovered(job.stages, kept)
        if job.targets and not job.is_replanning:
            job.driver.move(Phase.DONE, "the journal has its plan")
        return job

    def apply(self, entry: journal.Entry) -> None:
        match entry:
            case journal.Submitted(request):
                self._resume(request)
            case journal.Planned(plan, redone):
                self._adopt(plan, redone)
            case journal.StagePartitioned():
                self._partition(self.stages[entry.stage], entry)
            case journal.TaskCompleted(output):
                self._accept(output)
            case journal.Collected():
                self._end_round()
            case journal.CommitBegun(report):
                self.report_at_commit = report

    def _resume(self, request: JobRequest) -> None:
        """Take on a resume's request. Bad records get another try, if nothing has followed."""
        is_changed = request.environment.identity != self.request.environment.identity
        retries = is_changed or count_rejects(self.stages_with_rejects) > request.options.skip_bad
        self.request = request
        self.is_replanning = True
        self.redone = []
        for stage in self.stages_with_rejects if retries else ():
            is_collected = (
                stage.spec.output_kind in ("rows", "chunks") and stage not in self.targets
            )
            if not is_collected and not any(later.outputs() for later in stage.descendants()):
                for task in stage.tasks:
                    if task.output is not None and task.output.result.rejects.records:
                        self._count(task, -1)
                        task.output = None
        self._collect_anew()
        for task in self.tasks():
            if (output := task.output) is not None:  # the staging folder is a new one
                self.inherited.add(output.run.attempt)
                task.output = replace(output, result=replace(output.result, is_staged=False))

    def _adopt(self, plan: Plan, redone: tuple[int, ...]) -> None:
        """Add the plan's stages. One that is known keeps its splits, and takes the new program."""
        targets = [number for target in plan.targets for number in target.stages]
        fresh = set(redone)
        if redone and (round := self._round_from(plan.first_stage)) is not None:
            self._rewind(round)
            # Their rows were dropped when the round ended.
            fresh.update(
                n for n in targets if plan.stages[n - plan.first_stage].output_kind == "rows"
            )
        self._drop_stages_after(plan)
        for number, spec in plan.numbered_stages():
            self.has_reservations |= bool(spec.needs.step)
            if number == len(self.stages):
                self.stages.append(self._new_stage(number, spec))
            elif number in fresh:
                self._note_redone(self.stages[number], spec)
                self._drop(self.stages[number])
                self.stages[number] = self._new_stage(number, spec)
            else:
                self.stages[number].spec = replace(spec, splits=self.stages[number].spec.splits)
        self.plan = replace(plan, earlier=())
        self.is_replanning = False
        self.planned_with = self.request.environment
        self._set_targets(targets)

    def _new_stage(self, number: int, spec: Stage) -> StageState:
        parents = [self.stages[parent] for parent in spec.parents]
        stage = StageState(number, spec, parents, self.demand_cache.moved)
        if spec.recipe is None:  # otherwise its tasks depend on what is kept
            stage.add_tasks(len(spec.splits), self._attempts_before)
        for parent in parents:
            parent.children.append(stage)
        return stage

    def _partition(self, stage: StageState, entry: journal.StagePartitioned) -> None:
        if entry.splits:
            stage.spec = replace(stage.spec, splits=entry.splits)
        stage.ranges = entry.ranges
        stage.why_run = entry.why_run
        stage.add_tasks(entry.tasks, self._attempts_before, entry.portions)
        self.collection.note_new_tasks()

    def _drop_stages_after(self, plan: Plan) -> None:
        while len(self.stages) > plan.first_stage + len(plan.stages):
            self._drop(self.stages.pop())

    def _drop(self, stage: StageState) -> None:
        for task in stage.tasks:
            self._count(task, -1)
        for parent in stage.parents:
            parent.children.remove(stage)

    def _note_redone(self, stage: StageState, spec: Stage) -> None:
        changed = [what for what, _ in sorted(set(spec.identity) - set(stage.spec.identity))]
        if changed and stage.outputs():
            cause = " or ".join(changed) if stage.spec.identity else "code, or Cartwheel itself,"
            self.redone.append(
                f"the finished tasks of {spec.name} were done again, with all that follows them: "
                f"its {cause} may have changed"
            )

    def _set_targets(self, targets: Iterable[int]) -> None:
        self.targets = [self.stages[number] for number in targets]
        self._collect_anew()

    def _collect_anew(self) -> None:
        self.demand_cache.forget()
        limit = self.plan.targets[0].limit if self.plan and self.targets else None
        if limit is None or not self.targets[0].spec.may_end_early:
            self.collection = Collection(self.targets, limit)
            return
        most = self.request.options.max_tasks
        self.collection = FirstPairs(
            self.targets, limit, lambda: min(self.slots, most or self.slots)
        )
        # Whether these count depends on what the tasks before them bring this time.
        for task in self.collection.undecided():
            if task.phase is Phase.DONE:
                task.move(Phase.IDLE, "a task before it is redone")
            self._count(task, -1)
            task.output = None

    def _round_from(self, first_stage: int) -> int | None:
        """Return the round that begins with that stage, if it is over."""
        round = bisect_left(self._earlier_plans, first_stage, key=lambda plan: plan.first_stage)
        found = self._earlier_plans[round : round + 1]
        return round if found and found[0].first_stage == first_stage else None

    def plan_from(self, first_stage: int) -> Plan | None:
        """Return the plan that began with that stage, if there has been one."""
        if (round := self._round_from(first_stage)) is not None:
            return self._earlier_plans[round]
        return self.plan if self.plan and self.plan.first_stage == first_stage else None

    def invalidated_by(self, output: TaskOutput) -> tuple[list[StageState], int | None]:
        """Return the stages that are stale if this output wins, and any round to go back to.

        There are some if it differs from the one it replaces. The plugin is then not deterministic,
        and mixing old and new runs, or a new run and what was collected from the old, would lose
        and repeat rows.
        """
        task = self.task_of(output.run.attempt)
        if task.output is None or task.output.result.checksum == output.result.checksum:
            return [], None
        readers = task.stage.descendants()
        numbers = {stage.number for stage in readers}
        has_other_findings = task.output.result.findings.keys() != output.result.findings.keys()
        for round, plan in enumerate(self._earlier_plans):
            targets = plan.targets[0].stages
            later = range(plan.first_stage + len(plan.stages), len(self.stages))
            if numbers.intersection(targets):
                return [self.stages[n] for n in sorted({*numbers, *targets, *later})], round
            if has_other_findings and task.stage.number in targets:
                return [self.stages[n] for n in later], round
        return readers, None

    def _accept(self, output: TaskOutput) -> None:
        task = self.task_of(output.run.attempt)
        invalidated, round = self.invalidated_by(output)
        self._count(task, -1)
        task.output = output
        task.is_stale = False
        self._count(task, 1)
        if output.result.rest is not None:
            task.stage.divide(task, output.result.rest, self._attempts_before)
        task.attempts = max(task.attempts, output.run.attempt.number)
        for reader in (reader for stage in invalidated for reader in stage.tasks):
            reader.is_stale = True
        if round is not None:
            self._rewind(round)
        elif invalidated:
            self._collect_anew()
        else:
            wanted = self.collection.wanted
            self.collection.add(task)
            if self.collection.wanted is not wanted:
                self.demand_cache.forget()

    def _rewind(self, round: int) -> None:
        most_attempts = max(task.attempts for task in self.tasks())
        self._attempts_before = max(self._attempts_before, most_attempts)
        self.plan = plan = self._earlier_plans[round]
        self._drop_stages_after(plan)
        del self.collect_results[round:], self._earlier_plans[round:]
        self._set_targets(plan.targets[0].stages)

    def _count(self, task: Task, sign: int) -> None:
        """Add the rejects and counter names of the task's output to the job's, or take them off."""
        if task.output is not None:
            result = task.output.result
            if result.rejects.records:
                self.rejected_in[task.stage] += sign * len(result.rejects.records)
            for name in result.counters:
                self.counter_names[name] += sign
                if not self.counter_names[name]:
                    del self.counter_names[name]

    def begin_attempt(self, task: Task, worker: str) -> AttemptId:
        task.attempts += 1
        attempt = AttemptId(self.id, task.stage.number, task.index, task.attempts, self.incarnation)
        if task.live:
            task.backups += 1
        else:
            task.move(Phase.RUNNING, f"{attempt} on {worker}")
        task.live += (attempt,)
        return attempt

    def move_driver_to(self, worker: str) -> None:
        """Note that the driver starts on this worker. Unless it is paused there, it must replay."""
        if worker != self.driver_worker:
            self.driver_rounds = 0
            self.replayed = []
        self.driver_worker = None  # until this attempt succeeds

    @property
    def stages_with_rejects(self) -> list[StageState]:
        return list(+self.rejected_in)

    @property
    def is_of_first_release(self) -> bool:
        return bool(self.stages) and not self.stages[0].spec.identity

    def _end_round(self) -> None:
        assert self.plan is not None
        self.collect_results.append(self.collection.result(self.stages))
        self._earlier_plans.append(self.plan)
        for task in (task for stage in self.targets for task in stage.tasks):
            task.output = task.output and without_rows(task.output)
        self._set_targets(())

    def tasks(self) -> Iterator[Task]:
        return (task for stage in self.stages for task in stage.tasks)

    def task_of(self, attempt: AttemptId) -> Task:
        if attempt.stage == DRIVER_STAGE:
            return self.driver
        return self.stages[attempt.stage].indexed[attempt.task]

    def held_on(self, worker: str) -> Iterator[Task]:
        """Yield the tasks whose outputs would be lost with that worker."""
        for stage in (stage for stage in self.stages if stage.held_by[worker]):
            for task in stage.in_phase[Phase.DONE].values():
                if task.output is not None and task.output.worker == worker and not task.is_durable:
                    yield task

    def holders(self) -> set[str]:
        """Return the workers that hold its outputs, or its driver between two rounds."""
        names = {name for stage in self.stages for name in +stage.held_by}
        if self.driver_worker and self.plan and not self.plan.is_last:
            names.add(self.driver_worker)
        return names

    def task_holding(self, run: RunRef) -> Task | None:
        """Return the task whose output that is. A late report may name one that is gone."""
        with suppress(IndexError):
            task = self.task_of(run.attempt)
            if task.phase is Phase.DONE and task.output and task.output.run == run:
                return task
        return None

    def task_missing(self, name: str) -> Task | None:
        """Return the idle task whose lost output is that attempt's, if there is one."""
        with suppress(IndexError):
            if place := AttemptId.task_in(name):
                task = self.stages[place[0]].indexed[place[1]]
                if task.phase is Phase.IDLE and task.output and not task.is_stale:
                    return task if str(task.output.run.attempt) == name else None
        return None

    def parts_of(self, target: Target) -> OutputParts:
        parts = (
            Part.of(output) for stage in target.stages for output in self.stages[stage].outputs()
        )
        return OutputParts(target.name, target.columns, tuple(parts), target.schema)

    @property
    def demand(self) -> Demand:
        return self.demand_cache.current(self.collection.wanted)

    def take_unneeded_stages(self) -> list[StageState]:
        """Return, each only once, the stages whose runs neither this round nor the flow reads."""
        if self.collection.may_want_more:
            return []
        return self.demand_cache.take_unneeded(
            self.collection.wanted, self.plan.kept if self.plan else ()
        )

    @property
    def has_started(self) -> bool:
        return self.plan is not None and not self.is_replanning

    @property
    def is_on_hold(self) -> bool:
        return self.is_committing or self.is_replanning or bool(self.awaited_workers)

    @property
    def may_start_tasks(self) -> bool:
        return not self.is_on_hold and len(self.running) < (
            self.request.options.max_tasks or float("inf")
        )
