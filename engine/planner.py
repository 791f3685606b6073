"""Cuts a flow's graph into stages. Maps are fused into their neighbours unless they are shared."""

import pickle
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cartwheel.engine.functions import Function
from cartwheel.engine.graph import Node, needed_for, used_again
from cartwheel.engine.outputs import Writing
from cartwheel.engine.readers.lines import Lines
from cartwheel.engine.readers.reading import InputFormat
from cartwheel.engine.reduction import Reduction
from cartwheel.engine.splits import default_map_count, plan_splits
from cartwheel.model.limits import LIMITS
from cartwheel.model.plan import Split, Stage
from cartwheel.model.request import JobRequest


@dataclass(frozen=True)
class Program:
    """What each task of a stage does.

    It takes `pairs`, or reads its split in `format`, or its runs, or reduces by `incoming`, where
    `sides` says which side each parent stage is. It passes the pairs through `maps`. Then it groups
    them for `outgoing`, or writes at most `limit` of them.
    """

    pairs: bytes | None = None
    incoming: Callable[[], Reduction] | None = None
    sides: tuple[int, ...] = ()
    maps: tuple[Callable[[], Function], ...] = ()
    outgoing: Callable[[], Reduction] | None = None
    encoding: str = "utf-8"
    format: Callable[[], InputFormat] = Lines
    writing: Writing = field(default_factory=Writing)
    limit: int | None = None


# A stage whose end is still open
Branch = tuple[Stage, Program]


class Planner:
    def __init__(self, request: JobRequest, slots: int) -> None:
        self._request, self._slots = request, slots
        self.stages: list[Stage] = []
        self.first_stage = 0
        self._names: Counter[str] = Counter()
        self._stored: weakref.WeakSet[Node] = weakref.WeakSet()

    def take_stages(self) -> tuple[Stage, ...]:
        stages, self.stages = tuple(self.stages), []
        self.first_stage += len(stages)
        return stages

    def kept(self) -> tuple[int, ...]:
        return tuple(
            sorted(stage for node in self._stored for stage in node.stored + node.shuffled)
        )

    def collecting(self, node: Node, limit: int | None, name: str = "map") -> tuple[int, ...]:
        (branches,) = self._branches([node], flow_goes_on=True)
        return tuple(self._close(_called(name, branch), "rows", limit=limit) for branch in branches)

    def writing(self, outputs: Sequence[tuple[Node, Writing]]) -> list[tuple[int, ...]]:
        every = self._branches([node for node, _ in outputs], flow_goes_on=False)
        return [
            self._writing(branches, writing)
            for branches, (_, writing) in zip(every, outputs, strict=True)
        ]

    def _writing(self, branches: list[Branch], writing: Writing) -> tuple[int, ...]:
        destination = self._request.destination
        is_folder = destination is not None and destination.is_folder
        if writing.format == "parquet" and not is_folder:  # its parts cannot be joined
            runs = tuple(
                stage.parents[0]
                if _only_reads((stage, program))
                else self._close((stage, program), "runs")
                for stage, program in branches
            )
            branches = [(Stage("write", b"", parents=runs, reads="all"), Program())]
        stages: list[int] = []
        for branch in branches:
            headers = LIMITS.tasks_per_stage if is_folder else int(not stages)
            branch_named = _called("write", branch) if _only_reads(branch) else branch
            stage, program = branch_named
            stage = replace(stage, signature=f"{stage.signature} {writing.columns}")
            stages.append(
                self._close((stage, program), "parts", writing=replace(writing, headers=headers))
            )
        return tuple(stages)

    def _branches(self, roots: list[Node], *, flow_goes_on: bool) -> list[list[Branch]]:
        nodes = needed_for(roots)
        shared = used_again(nodes, roots, flow_goes_on=flow_goes_on)
        branches: dict[Node, list[Branch]] = {}
        for node in nodes:
            if not node.stored:
                branches[node] = self._computing(node, branches)
                if node in shared and node.kind not in ("read", "pairs", "union"):
                    node.stored = tuple(self._close(branch, "runs") for branch in branches[node])
                    node.forget_origin()
                    self._stored.add(node)
            if node.stored:
                readers = (Stage("map", b"", parents=(s,), reads="runs") for s in node.stored)
                branches[node] = [(stage, Program()) for stage in readers]
        return [branches[root] for root in roots]

    def _computing(self, node: Node, branches: dict[Node, list[Branch]]) -> list[Branch]:
        inherited = [branch for parent in node.parents for branch in branches[parent]]
        match node.kind:
            case "read" if (load := node.load) is not None:
                program = Program(encoding=self._request.encoding, format=load)
                splits, kind = self._splits(node, format := load()), type(format).__name__
                return [(Stage("map", b"", splits, signature=kind), program)]
            case "pairs":
                return [(Stage("pairs", b"", (Split(()),)), Program(node.pairs))]
            case "union":
                return inherited
            case "map" if (load := node.load) is not None:
                return [(stage, replace(p, maps=(*p.maps, load))) for stage, p in inherited]
        sides = [self._shuffling(parent, branches[parent], node) for parent in node.parents]
        stage = Stage(node.kind, b"", parents=sum(sides, ()), reads="ranges")
        side_of_each = tuple(side for side, stages in enumerate(sides) for _ in stages)
        return [(stage, Program(incoming=node.load, sides=side_of_each))]

    def _shuffling(self, node: Node, branches: list[Branch], reducer: Node) -> tuple[int, ...]:
        is_reusable = not reducer.signature and bool(node.stored)
        if is_reusable and node.shuffled:
            return node.shuffled
        stages = tuple(
            self._close(
                (replace(stage, signature=stage.signature + reducer.signature), program),
                "runs",
                outgoing=reducer.load,
            )
            for stage, program in branches
        )
        if is_reusable:
            node.shuffled = stages
        return stages

    def _splits(self, node: Node, format: InputFormat) -> tuple[Split, ...]:
        for file in node.files:
            format.check(file)
        request, total_bytes = self._request, sum(file.size for file in node.files)
        count = request.maps or default_map_count(total_bytes, self._slots, request.memory)
        return plan_splits(
            node.files, count, lambda file: format.is_splittable(file, request.encoding)
        )

    def _close(self, branch: Branch, leaves: Any, **ending: Any) -> int:
        stage, program = branch
        self._names[stage.name] += 1
        name = f"{stage.name} {self._names[stage.name]}".removesuffix(" 1")
        pickled = pickle.dumps(replace(program, **ending))
        self.stages.append(replace(stage, name=name, program=pickled, leaves=leaves))
        return self.first_stage + len(self.stages) - 1


def _only_reads(branch: Branch) -> bool:
    return branch[0].reads == "runs" and not branch[1].maps


def _called(name: str, branch: Branch) -> Branch:
    stage, program = branch
    return (replace(stage, name=name), program) if stage.reads == "runs" else branch
