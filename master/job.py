"""One job's graph of stages, and which of them can run.

What the journal records changes a job only through `apply`, so replaying it gives the same job.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from cartwheel.master import cuts
from cartwheel.master.stages import Phase, StageState, Task
from cartwheel.model.delivery import OutputParts, Part
from cartwheel.model.journal import Collected, Divided, Entry, Planned, Submitted, Won
from cartwheel.model.plan import Plan, Stage, Target
from cartwheel.model.request import JobRequest
from cartwheel.model.tasks import DRIVER_STAGE, Answer, AttemptId, Output, PlanTask, StageTask


@dataclass(slots=True)
class Running:
    worker: str
    started: float
    holds_slot: bool
    fraction: float = 0
    is_stuck: bool = False


class Job:
    def __init__(self, request: JobRequest, life: int = 0) -> None:
        self.id, self.request, self.life = request.id, request, life
        planning = StageState(DRIVER_STAGE, Stage("plan", b""))
        planning.add_tasks(1)
        self.driver = planning.tasks[0]
        self.plan: Plan | None = None
        self.stages: list[StageState] = []
        self.targets: list[StageState] = []
        # Kept so that a lost driver can be replayed
        self.answers: list[Answer] = []
        self._earlier_plans: list[Plan] = []
        # A stage that is planned anew after a rewind must not use its old attempts' names.
        self._attempts_before = 0
        self.collected_bytes = self.rejected = 0
        # After a resume: the winners until then, and whether its new code has yet to be checked
        self.inherited: set[AttemptId] = set()
        self.is_replanning = False

        # The rest is not journalled.
        self.holding: set[StageState] = set()
        self.driver_worker: str | None = None
        # The slots of each worker that can run this job, and their sum
        self.workers: dict[str, int] = {}
        self.slots = 0
        # For each of those that has looked: the local inputs that it does not see
        self.unseen: dict[str, frozenset[str]] = {}
        self.has_unseen_inputs = False
        # After a recovery: those that have yet to say which runs they hold
        self.awaited: set[str] = set()
        self.running: dict[AttemptId, Running] = {}
        self.is_committing = False
        self.without_workers_since: float | None = None
        self.without_client_since: float | None = None

    @classmethod
    def recovered(cls, entries: Iterable[Entry], life: int) -> "Job":
        """Outputs that are on workers count as done only once those say that they hold them."""
        first, *rest = entries
        assert isinstance(first, Submitted)
        job = cls(first.request, life)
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
            case Planned(plan):
                self._adopt(plan)
            case Divided(number, tasks, ranges):
                self.stages[number].ranges = ranges
                self.stages[number].add_tasks(tasks, self._attempts_before)
            case Won(output):
                self._accept(output)
            case Collected():
                self._end_round()

    def _resume(self, request: JobRequest) -> None:
        """Its staging folder is new. Bad records get another chance, if nothing has followed."""
        is_changed = request.software.own != self.request.software.own
        retries = is_changed or self.rejected > request.skip_bad
        self.request, self.is_replanning = request, True
        for stage in self.stages if retries else ():
            is_collected = stage.spec.leaves == "rows" and stage not in self.targets
            if not is_collected and not any(later.outputs() for later in stage.descendants()):
                for task in stage.tasks:
                    if task.output is not None and task.output.result.rejects.records:
                        self._count(task.output, -1)
                        task.output = None
        for task in self.tasks():
            if (output := task.output) is not None:
                self.inherited.add(output.run.attempt)
                task.output = replace(output, result=replace(output.result, is_staged=False))

    def _adopt(self, plan: Plan) -> None:
        """A stage that is known already keeps its splits, and takes the new program."""
        self.plan, self.is_replanning = replace(plan, earlier=()), False
        for number, spec in plan.numbered_stages():
            if number < len(self.stages):
                self.stages[number].spec = replace(self.stages[number].spec, program=spec.program)
                continue
            stage = StageState(number, spec, [self.stages[parent] for parent in spec.parents])
            stage.add_tasks(len(spec.splits), self._attempts_before)
            for parent in stage.parents:
                parent.children.append(stage)
            self.stages.append(stage)
        self.targets = [self.stages[number] for target in plan.targets for number in target.stages]

    def difference_from(self, plan: Plan) -> str | None:
        """How a driver that was run again has departed from the stages that the job has."""
        for number, spec in plan.numbered_stages():
            old = self.stages[number].spec if number < len(self.stages) else spec
            if spec.shape != old.shape or (self.is_replanning and spec.signature != old.signature):
                return f"the stage {old.name} is not what it was"
        if self.plan is not None and self.targets:  # this round was planned before
            is_same = [t.stages for t in plan.targets] == [t.stages for t in self.plan.targets]
        else:
            is_same = plan.first_stage == len(self.stages)
        return None if is_same else "it has other stages than before"

    def spoilt_by(self, output: Output) -> tuple[list[StageState], int | None]:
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

    def _accept(self, output: Output) -> None:
        task, (voided, round) = self.task_of(output.run.attempt), self.spoilt_by(output)
        if task.output is not None:
            self._count(task.output, -1)
        self._count(output, 1)
        task.output, task.is_void = output, False
        task.attempts = max(task.attempts, output.run.attempt.number)
        for reader in (reader for stage in voided for reader in stage.tasks):
            reader.is_void = True
        if round is not None:
            self._rewind(round)

    def _rewind(self, round: int) -> None:
        self._attempts_before = max(task.attempts for task in self.tasks())
        self.plan = plan = self._earlier_plans[round]
        for stage in self.stages[(kept := plan.first_stage + len(plan.stages)) :]:
            for output in stage.outputs():
                self._count(output, -1)
            for parent in stage.parents:
                parent.children.remove(stage)
        del self.stages[kept:], self.answers[round:], self._earlier_plans[round:]
        self.targets = [self.stages[number] for number in plan.targets[0].stages]

    def _count(self, output: Output, sign: int) -> None:
        self.rejected += sign * len(output.result.rejects.records)
        self.collected_bytes += sign * len(output.result.rows)

    def collected(self) -> Answer:
        """Each task brings up to the limit, so the later ones may not be needed."""
        limit, parts, pairs = self.plan.targets[0].limit if self.plan else None, [], 0
        for result in (output.result for stage in self.targets for output in stage.outputs()):
            if limit is None or pairs < limit:
                parts.append(result.rows)
                pairs += result.records_out
        return tuple(parts)

    def _end_round(self) -> None:
        assert self.plan is not None
        self.answers.append(self.collected())
        self._earlier_plans.append(self.plan)
        for task in (task for stage in self.targets for task in stage.tasks):
            if task.output is not None:
                task.output = replace(task.output, result=replace(task.output.result, rows=b""))
        self.targets, self.collected_bytes = [], 0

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
        return max(min(count, self.request.max_tasks or count), 1)

    def parts_of(self, target: Target) -> OutputParts:
        parts = (
            Part(output.run, output.result.size, output.result.checksum, output.result.records_out)
            for stage in target.stages
            for output in self.stages[stage].outputs()
        )
        return OutputParts(target.name, target.columns, tuple(parts))

    def unneeded_stages(self) -> list[StageState]:
        """Those that hold runs which neither this round nor the flow will read."""
        needed = {stage for wanted in self.wanted_stages() for stage in (wanted, *wanted.parents)}
        kept = set(self.plan.kept if self.plan else ())
        spare = self.holding - needed - set(self.targets)
        return sorted((s for s in spare if s.number not in kept), key=lambda stage: stage.number)

    def wanted_stages(self) -> Iterator[StageState]:
        """The stages with work that this round still waits for, later ones first.

        Work is pulled backwards from its end, so a lost run that nobody will read is not redone.
        """
        pending = deque(self.targets)
        seen = set(pending)
        while pending:
            stage = pending.popleft()
            if stage.is_complete:
                continue
            yield stage
            if stage.in_phase[Phase.IDLE] or not stage.tasks:
                pending += [parent for parent in stage.parents if parent not in seen]
                seen.update(stage.parents)

    @property
    def is_on_hold(self) -> bool:
        return self.is_committing or self.is_replanning or bool(self.awaited)

    @property
    def may_start_tasks(self) -> bool:
        return not self.is_on_hold and len(self.running) < (self.request.max_tasks or float("inf"))

    def ready_stages(self) -> Iterator[StageState]:
        return (s for s in self.wanted_stages() if all(parent.is_complete for parent in s.parents))

    def division_of(self, stage: StageState) -> Divided:
        if stage.spec.reads != "ranges":
            tasks = len(stage.parents[0].tasks) if stage.spec.reads == "runs" else 1
            return Divided(stage.number, tasks, ())
        results = [output.result for parent in stage.parents for output in parent.outputs()]
        total_bytes = sum(result.size for result in results)
        asked = self.request.reducers
        count = asked or cuts.default_range_count(total_bytes, self._usable_slots())
        ranges = cuts.pick_ranges(results, count, pad=asked is not None)
        return Divided(stage.number, len(ranges), tuple(ranges))

    def _usable_slots(self) -> int:
        slots = max(self.slots, self.request.potential_slots, 1)
        return min(slots, self.request.max_tasks or slots)

    def work_of(self, task: Task, worker: str) -> PlanTask | StageTask:
        request = self.request
        if task is self.driver:
            # It is set again when this attempt succeeds. If it does not, the next one must replay.
            is_warm, self.driver_worker = worker == self.driver_worker, None
            answers = tuple(self.answers[-1:] if is_warm else self.answers)
            return PlanTask(request, self._usable_slots(), len(self.answers), answers)
        stage, tasks, destination = task.stage, len(task.stage.tasks), request.destination
        return StageTask(
            program=stage.spec.program,
            source=stage.source_of(task.index),
            memory=request.memory,
            samples=cuts.samples_per_task(
                tasks, request.reducers or max(self._usable_slots(), tasks)
            ),
            leaves=stage.spec.leaves,
            staging=destination.staging if destination and stage.spec.leaves == "parts" else None,
            unseen=tuple(f.path for f in task.files() if f.path in self.unseen.get(worker, ())),
            skip_bad=request.skip_bad,
            timeout_s=request.task_timeout,
            leaves_a_trail=bool(task.died_on),
        )
