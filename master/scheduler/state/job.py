"""One job's graph of stages, and which of them can run.

What the journal records changes a job only through `apply`, so replaying it gives the same job.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from cartwheel.master.scheduler.state.collection import Collection, without_rows
from cartwheel.master.scheduler.state.demand import Demand
from cartwheel.master.scheduler.state.rejects import distinct_rejects
from cartwheel.master.scheduler.state.stage import Phase, StageState, Task
from cartwheel.model.execution.commit import OutputParts, Part
from cartwheel.model.execution.plan import Plan, Stage, Target
from cartwheel.model.execution.results import TaskOutput, TaskResult
from cartwheel.model.execution.tasks import DRIVER_STAGE, AttemptId, CollectResult
from cartwheel.model.job.request import JobRequest
from cartwheel.model.journal import (
    Collected,
    Entry,
    Planned,
    StagePartitioned,
    Submitted,
    TaskCompleted,
)
from cartwheel.model.limits import LIMITS


@dataclass(slots=True)
class Running:
    worker: str
    started: float
    holds_slot: bool
    fraction: float = 0
    is_stuck: bool = False


class Job:
    def __init__(self, request: JobRequest, incarnation: int = 0) -> None:
        self.id, self.request, self.incarnation = request.id, request, incarnation
        planning = StageState(DRIVER_STAGE, Stage("plan", b""))
        planning.add_tasks(1)
        self.driver = planning.tasks[0]
        self.plan: Plan | None = None
        self.stages: list[StageState] = []
        self.targets: list[StageState] = []
        # Kept so that a lost driver can be replayed
        self.answers: list[CollectResult] = []
        self._earlier_plans: list[Plan] = []
        # A stage that is planned anew after a rewind must not use its old attempts' names.
        self._attempts_before = 0
        self.collection = self._collect_afresh()
        self.rejected_in: Counter[StageState] = Counter()
        # How many outputs have each counter
        self.counter_names: Counter[str] = Counter()
        # After a resume: the winners until then, and whether its new code has yet to be checked
        self.inherited: set[AttemptId] = set()
        self.is_replanning = False
        self.planned_with = request.environment
        # For the summary: the finished work that a resume could not keep
        self.redone: list[str] = []

        # The rest is not journalled.
        self.holding: set[StageState] = set()
        self._demand: Demand | None = None
        self._moved: dict[StageState, None] = {}
        self._maybe_unneeded: set[StageState] = set()
        self.driver_worker: str | None = None
        # How many rounds that worker's driver has planned, and the stages of those it only replayed
        self.driver_rounds = 0
        self.replayed: list[Stage] = []
        # The slots of each worker that can run this job, and their sum
        self.workers: dict[str, int] = {}
        self.slots = 0
        # For each of those that has looked: the local inputs that it does not see
        self.not_visible: dict[str, frozenset[str]] = {}
        self.has_invisible_inputs = False
        # After a recovery: those that have yet to say which runs they hold
        self.awaited: set[str] = set()
        self.running: dict[AttemptId, Running] = {}
        self.is_committing = False
        self.without_workers_since: float | None = None
        self.without_client_since: float | None = None

    @classmethod
    def recovered(cls, entries: Iterable[Entry], incarnation: int) -> "Job":
        """Outputs that are on workers count as done only once those say that they hold them."""
        first, *rest = entries
        assert isinstance(first, Submitted)
        job = cls(first.request, incarnation)
        for entry in rest:
            job.apply(entry)
        for task in job.tasks():
            if task.output is not None and task.is_durable and not task.is_void:
                task.move(Phase.DONE, "the journal says so")
        if job.targets and not job.is_replanning:
            job.driver.move(Phase.DONE, "the journal has its plan")
        return job

    def apply(self, entry: Entry) -> None:
        match entry:
            case Submitted(request):
                self._resume(request)
            case Planned(plan, redone):
                self._adopt(plan, redone)
            case StagePartitioned(number, tasks, ranges):
                self.stages[number].ranges = ranges
                self.stages[number].add_tasks(tasks, self._attempts_before)
            case TaskCompleted(output):
                self._accept(output)
            case Collected():
                self._end_round()

    def _resume(self, request: JobRequest) -> None:
        """Its staging folder is new. Bad records get another chance, if nothing has followed."""
        is_changed = request.environment.identity != self.request.environment.identity
        retries = is_changed or self.rejected > request.options.skip_bad
        self.request, self.is_replanning, self.redone = request, True, []
        for stage in +self.rejected_in if retries else ():
            is_collected = stage.spec.output_kind == "rows" and stage not in self.targets
            if not is_collected and not any(later.outputs() for later in stage.descendants()):
                for task in stage.tasks:
                    if task.output is not None and task.output.result.rejects.records:
                        self._count(task, -1)
                        task.output = None
        self.collection = self._collect_afresh()
        for task in self.tasks():
            if (output := task.output) is not None:
                self.inherited.add(output.run.attempt)
                task.output = replace(output, result=replace(output.result, is_staged=False))

    def _adopt(self, plan: Plan, redone: tuple[int, ...]) -> None:
        """A stage that is known already keeps its splits, and takes the new program."""
        targets = [number for target in plan.targets for number in target.stages]
        afresh = set(redone)
        if redone and (round := self._round_from(plan.first_stage)) is not None:
            self._rewind(round)
            afresh.update(targets)  # their rows were let go when the round ended
        self._drop_stages_after(plan)
        for number, spec in plan.numbered_stages():
            if number == len(self.stages):
                self.stages.append(self._new_stage(number, spec))
            elif number in afresh:
                self._note_redone(self.stages[number], spec)
                self._drop(self.stages[number])
                self.stages[number] = self._new_stage(number, spec)
            else:
                self.stages[number].spec = replace(spec, splits=self.stages[number].spec.splits)
        self.plan, self.is_replanning = replace(plan, earlier=()), False
        self.planned_with = self.request.environment
        self._aim_at(targets)

    def _new_stage(self, number: int, spec: Stage) -> StageState:
        parents = [self.stages[parent] for parent in spec.parents]
        stage = StageState(number, spec, parents, self._moved)
        stage.add_tasks(len(spec.splits), self._attempts_before)
        for parent in parents:
            parent.children.append(stage)
        return stage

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

    def _aim_at(self, targets: Iterable[int]) -> None:
        self.targets, self._demand = [self.stages[number] for number in targets], None
        self.collection = self._collect_afresh()

    def _collect_afresh(self) -> Collection:
        tasks = (task for stage in self.targets for task in stage.tasks)
        return Collection(self.limit, LIMITS.collected_bytes, tasks)

    def _round_from(self, first_stage: int) -> int | None:
        """The round that begins with that stage, if it is over."""
        round = bisect_left(self._earlier_plans, first_stage, key=lambda plan: plan.first_stage)
        found = self._earlier_plans[round : round + 1]
        return round if found and found[0].first_stage == first_stage else None

    def plan_from(self, first_stage: int) -> Plan | None:
        """The plan that began with that stage, if there has been one."""
        if (round := self._round_from(first_stage)) is not None:
            return self._earlier_plans[round]
        return self.plan if self.plan and self.plan.first_stage == first_stage else None

    def spoilt_by(self, output: TaskOutput) -> tuple[list[StageState], int | None]:
        """The stages that are void if this output wins, and the round to go back to, if any.

        That is so if it differs from the one it replaces. The plugin is then not deterministic,
        and mixing old and new runs, or a new run and what was collected from the old, would lose
        and repeat rows.
        """
        task = self.task_of(output.run.attempt)
        if task.output is None or task.output.result.checksum == output.result.checksum:
            return [], None
        readers = task.stage.descendants()
        numbers = {stage.number for stage in readers}
        for round, plan in enumerate(self._earlier_plans):
            if numbers.intersection(targets := plan.targets[0].stages):
                later = range(plan.first_stage + len(plan.stages), len(self.stages))
                return [self.stages[n] for n in sorted({*numbers, *targets, *later})], round
        return readers, None

    def _accept(self, output: TaskOutput) -> None:
        task, (voided, round) = self.task_of(output.run.attempt), self.spoilt_by(output)
        self._count(task, -1)
        task.output, task.is_void = output, False
        self._count(task, 1)
        task.attempts = max(task.attempts, output.run.attempt.number)
        for reader in (reader for stage in voided for reader in stage.tasks):
            reader.is_void = True
        if round is not None:
            self._rewind(round)
        elif voided:
            self.collection = self._collect_afresh()
        else:
            self.collection.add(task)

    def _rewind(self, round: int) -> None:
        self._attempts_before = max(task.attempts for task in self.tasks())
        self.plan = plan = self._earlier_plans[round]
        self._drop_stages_after(plan)
        del self.answers[round:], self._earlier_plans[round:]
        self._aim_at(plan.targets[0].stages)

    def _count(self, task: Task, sign: int) -> None:
        if task.output is not None:
            result = task.output.result
            if result.rejects.records:
                self.rejected_in[task.stage] += sign * len(result.rejects.records)
            for name in result.counters:
                self.counter_names[name] += sign
                if not self.counter_names[name]:
                    del self.counter_names[name]

    @property
    def rejected(self) -> int:
        return len(distinct_rejects(+self.rejected_in))

    @property
    def limit(self) -> int | None:
        return self.plan.targets[0].limit if self.plan and self.plan.targets else None

    def collected(self) -> list[tuple[Task, TaskResult]]:
        """Each task brings up to the limit, so the later ones may not be needed."""
        limit, needed, pairs = self.limit, [], 0
        for task in (task for stage in self.targets for task in stage.tasks):
            if task.output is not None and (limit is None or pairs < limit):
                needed.append((task, task.output.result))
                pairs += task.output.result.records_out
        return needed

    def _end_round(self) -> None:
        assert self.plan is not None
        self.answers.append(tuple(result.rows for _, result in self.collected()))
        self._earlier_plans.append(self.plan)
        for task in (task for stage in self.targets for task in stage.tasks):
            task.output = task.output and without_rows(task.output)
        self._aim_at(())

    def tasks(self) -> Iterator[Task]:
        return (task for stage in self.stages for task in stage.tasks)

    def task_of(self, attempt: AttemptId) -> Task:
        if attempt.stage == DRIVER_STAGE:
            return self.driver
        return self.stages[attempt.stage].tasks[attempt.task]

    def held_on(self, worker: str) -> Iterator[Task]:
        """The tasks whose outputs would be lost with that worker."""
        for stage in (stage for stage in self.stages if stage.held_by[worker]):
            for task in stage.in_phase[Phase.DONE].values():
                if task.output is not None and task.output.worker == worker and not task.is_durable:
                    yield task

    def holders(self) -> set[str]:
        """The workers that have outputs of its, or its driver between two rounds."""
        paused = (
            [self.driver_worker]
            if self.driver_worker and self.plan and not self.plan.is_last
            else []
        )
        return {*paused, *(name for stage in self.stages for name in +stage.held_by)}

    def task_missing(self, name: str) -> Task | None:
        """The one for which the output of that attempt would be as good as a redo."""
        with suppress(IndexError):
            if place := AttemptId.task_in(name):
                task = self.stages[place[0]].tasks[place[1]]
                if task.phase is Phase.IDLE and task.output and not task.is_void:
                    return task if str(task.output.run.attempt) == name else None
        return None

    @property
    def backlog(self) -> int:
        """How many slots it could use now."""
        stages = () if self.is_on_hold else self.ready_stages()
        count = sum(len(stage.tasks) - len(stage.in_phase[Phase.DONE]) or 1 for stage in stages)
        return max(min(count, self.request.options.max_tasks or count), 1)

    def parts_of(self, target: Target) -> OutputParts:
        parts = (
            Part(output.run, output.result.size, output.result.checksum, output.result.records_out)
            for stage in target.stages
            for output in self.stages[stage].outputs()
        )
        return OutputParts(target.name, target.columns, tuple(parts))

    @property
    def demand(self) -> Demand:
        for stage in self._moved:
            self._maybe_unneeded.add(stage)
            if self._demand is not None and not self._demand.follow(stage):
                self._demand = None
            elif stage.is_complete:
                self._maybe_unneeded.update(stage.parents)
        self._moved.clear()
        if self._demand is None:
            self._demand = Demand(self.targets)
            self._maybe_unneeded.update(self.holding)
        return self._demand

    def take_unneeded_stages(self) -> list[StageState]:
        """Those that have come to hold runs which neither this round nor the flow will read."""
        demand, kept = self.demand, self.plan.kept if self.plan else ()
        spare = [s for s in self._maybe_unneeded if s in self.holding and not demand.needs(s)]
        self._maybe_unneeded.clear()
        return sorted((s for s in spare if s.number not in kept), key=lambda stage: stage.number)

    def wanted_stages(self) -> Iterable[StageState]:
        return self.demand.wanted

    @property
    def is_on_hold(self) -> bool:
        return self.is_committing or self.is_replanning or bool(self.awaited)

    @property
    def may_start_tasks(self) -> bool:
        return not self.is_on_hold and len(self.running) < (
            self.request.options.max_tasks or float("inf")
        )

    def ready_stages(self) -> Iterable[StageState]:
        return self.demand.ready
