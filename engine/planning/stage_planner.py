"""Cuts a logical plan into stages. Maps are fused into their neighbours unless they are shared."""

import hashlib
import weakref
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from cartwheel.engine.api.logical_plan import LogicalPlan, PlanNode, needed_for, used_again, uses_of
from cartwheel.engine.errors import InputError, PluginError
from cartwheel.engine.faults import fault_of_input
from cartwheel.engine.planning.branch import Branch
from cartwheel.engine.planning.input_splits import default_map_count, plan_sample, plan_splits
from cartwheel.engine.planning.recipes import Recipes
from cartwheel.engine.program import Program
from cartwheel.engine.readers.base import InputFormat
from cartwheel.engine.serialization.closure_files import ProgramWriter
from cartwheel.engine.serialization.identity import digest_of
from cartwheel.engine.stable_names import stable_name
from cartwheel.model.execution.failures import JobRejected, TaskFailureError
from cartwheel.model.execution.plan import OutputKind, Split, Stage
from cartwheel.model.job.formats import PAIRS, output_format
from cartwheel.model.job.request import JobRequest
from cartwheel.model.limits import LIMITS, MiB


class Planner:
    def __init__(self, request: JobRequest, slots: int, folder: Path, plan: LogicalPlan) -> None:
        self._recipes = Recipes(request, plan) if request.options.reuses else None
        self._request = request
        self._slots = slots
        self._folder = folder
        self._programs = ProgramWriter(folder)
        self.stages: list[Stage] = []
        self.first_stage = self._maps = self._bytes = 0
        self._names: Counter[str] = Counter()
        # The stages whose number of tasks the user has set
        self._sized: set[int] = set()
        # The stages whose chunks a later round will write
        self.chunked: tuple[int, ...] = ()
        self._stored: weakref.WeakSet[PlanNode] = weakref.WeakSet()
        # What `--skip-bad` calls the pairs of each stored stage whose records it can set aside
        self._skippable: dict[int, str] = {}

    def take_stages(self) -> tuple[Stage, ...]:
        stages = tuple(self.stages)
        self.stages = []
        self._programs = ProgramWriter(self._folder)
        self._maps = 0
        self._bytes = 0
        self.first_stage += len(stages)
        return stages

    def kept(self) -> tuple[int, ...]:
        """Return the stages whose runs the flow can still use."""
        stages = (stage for node in self._stored for stage in node.stored + node.shuffled)
        return tuple(sorted((*stages, *self.chunked)))

    def collecting(self, node: PlanNode, limit: int | None) -> tuple[int, ...]:
        (branches,) = self.branches([node], flow_goes_on=True)
        if limit is not None:
            branches = list(map(self._ending_early, branches))
        return tuple(self.close(each.bound_to("limit", str(limit)), "rows") for each in branches)

    def _ending_early(self, branch: Branch) -> Branch:
        if not branch.may_end_early:
            branch = self._following(self.close(branch, "runs"))
        return branch._replace(stage=replace(branch.stage, may_end_early=True))

    def branches(self, roots: list[PlanNode], *, flow_goes_on: bool) -> list[list[Branch]]:
        nodes = needed_for(roots)
        shared = used_again(nodes, roots, flow_goes_on=flow_goes_on)
        branches: dict[PlanNode, list[Branch]] = {}
        uses = uses_of(nodes, roots)
        for node in nodes:
            node_parents = node.parents
            if not node.stored:
                branches[node] = self._computing(node, branches)
                if node in shared and node.kind not in ("read", "pairs", "union"):
                    node.stored = tuple(map(self._store, branches[node]))
                    node.forget_origin()
                    self._stored.add(node)
            if node.stored:
                readers = (Stage("map", b"", parents=(s,), input_kind="runs") for s in node.stored)
                branches[node] = [Branch(stage) for stage in readers]
            uses.subtract(node_parents)
            for parent in node_parents:  # or a long chain of unions would keep every list
                if not uses[parent]:
                    branches.pop(parent, None)
        return [branches[root] for root in roots]

    def _computing(self, node: PlanNode, branches: dict[PlanNode, list[Branch]]) -> list[Branch]:
        inherited = [branch for parent in node.parents for branch in branches[parent]]
        match node.kind:
            case "read" if node.load:
                written = output_format(self._request.format)
                program = Program(
                    encoding=self._request.options.encoding,
                    format=node.load,
                    items=node.items,
                    reports_input_types=written.schema == "types" or written is PAIRS,
                )
                format = node.load()
                kind = stable_name(type(format)) or type(format).__name__
                reading = Branch(Stage("map", b"", self._splits(node, format)), program)
                return [reading.bound_to("input format", node.identity, kind)]
            case "pairs":
                listed = Branch(Stage("pairs", b"", (Split(()),)), Program(node.pairs))
                return [listed.bound_to("list of pairs", hashlib.sha256(node.pairs).hexdigest())]
            case "union":
                _check_stages(len(inherited))
                return inherited
            case "map" if node.load:
                self._maps += len(inherited)
                if self._maps > LIMITS.maps_per_round:
                    raise PluginError(
                        f"a flow may have at most {LIMITS.maps_per_round:,} maps between two "
                        "collects, where one that follows a union counts for each of its sides"
                    )
                fitting = (self._fit_for(node, branch) for branch in inherited)
                return [branch.mapped(node.load, node.traits) for branch in fitting]
        sides = [self._shuffling(parent, branches[parent], node) for parent in node.parents]
        stage = Stage(node.kind, b"", parents=sum(sides, ()), input_kind="ranges")
        side_of_each = tuple(side for side, stages in enumerate(sides) for _ in stages)
        reducing = Branch(stage, Program(incoming=node.load, sides=side_of_each)).reduced(
            node.traits
        )
        return [reducing.bound_to("sides", digest_of(side_of_each))]

    def _fit_for(self, node: PlanNode, branch: Branch) -> Branch:
        """A step that reserves something has a stage of its own, so that no other holds that."""
        if node.checks_rows and branch.stage.input_kind == "runs" and not branch.steps:
            # Its side is stored, if only since the join reads it twice.
            return self._following(branch.stage.parents[0])
        if not (node.traits and branch.has_function):
            return branch
        if not (node.traits.step.needs.step or branch.stage.needs.step):
            return branch
        return self._following(self._store(branch))

    def _store(self, branch: Branch) -> int:
        stage = self.close(branch, "runs")
        if branch.may_skip_records:
            self._skippable[stage] = f"the pairs from {self.stages[-1].name}"
        return stage

    def _following(self, stored: int) -> Branch:
        """Begin a stage whose maps may skip records as if they were in the stored one."""
        stage = Stage("map", b"", parents=(stored,), input_kind="runs")
        return Branch(stage, Program(follows_reading=self._skippable.get(stored, "")))

    def _shuffling(
        self, node: PlanNode, branches: list[Branch], reducer: PlanNode
    ) -> tuple[int, ...]:
        is_reusable = not reducer.signature and bool(node.stored)
        if is_reusable and node.shuffled:
            return node.shuffled
        stages = tuple(
            self.close(
                branch.bound_to("grouping", reducer.identity, reducer.signature),
                "runs",
                outgoing=reducer.load_grouping,
            )
            for branch in branches
        )
        if is_reusable:
            node.shuffled = stages
        return stages

    def _splits(self, node: PlanNode, format: InputFormat) -> tuple[Split, ...]:
        try:
            for file in node.files:
                format.check(file)
            files = format.worth_reading(node.files)
        except InputError as error:
            raise TaskFailureError(JobRejected(str(error), fault_of_input(error))) from None
        request = self._request
        if limit := request.options.limit:
            if not format.has_one_record_a_file:
                records = format.costly_records(files)
                count = request.options.maps or min(records, self._slots)
                return plan_sample(files, limit, count, records)
            files = files[:limit]
        total_bytes = sum(file.size for file in files)
        count = request.options.maps or max(
            default_map_count(total_bytes, self._slots, request.options.memory),
            min(format.costly_records(files), self._slots),
        )
        return plan_splits(
            files, count, lambda file: format.is_splittable(file, request.options.encoding)
        )

    def close(self, branch: Branch, output_kind: OutputKind, **ending: Any) -> int:
        _check_stages(len(self.stages) + 1)
        stage = branch.bound_to("number of maps", str(branch.steps)).stage
        program = replace(branch.program, maps=branch.all_maps(), **ending)
        pickled, closures = self._programs.pickled(program)
        self._bytes += len(pickled)
        if self._bytes > LIMITS.plan_bytes:
            raise PluginError(
                f"a flow's steps between two collects may take {LIMITS.plan_bytes // MiB} MiB, "
                "apart from their large variables. Use fewer"
            )
        number = self.first_stage + len(self.stages)
        if self._is_sized(stage):
            self._sized.add(number)
        stage = replace(
            stage,
            name=self._unique(branch.name),
            kind=stage.name,
            program=pickled,
            closures=closures,
            output_kind=output_kind,
            # A later stage may take a task for each of its runs, and be slow.
            is_quick=branch.is_built_in and not branch.steps and output_kind != "runs",
            is_divisible=branch.has_function and number not in self._sized,
        )
        if self._recipes is not None:
            recipe = self._recipes.add(stage, program, is_sized=number in self._sized)
            stage = replace(stage, recipe=recipe)
        self.stages.append(stage)
        return number

    def _is_sized(self, stage: Stage) -> bool:
        options = self._request.options
        if stage.input_kind == "runs":
            return stage.parents[0] in self._sized
        return bool(options.maps if stage.input_kind == "splits" else options.reducers)

    def _unique(self, name: str) -> str:
        unique = name
        while self._names[unique]:
            self._names[name] += 1
            unique = f"{name} {self._names[name]}"
        self._names[unique] = 1
        return unique


def _check_stages(count: int) -> None:
    if count > LIMITS.stages_per_round:
        raise PluginError(
            f"a flow may have at most {LIMITS.stages_per_round:,} stages between two collects. "
            "Each reduce, and each side of a union, makes one"
        )
