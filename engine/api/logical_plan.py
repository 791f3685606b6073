"""What a flow has asked for so far, and which of it can still be asked for again."""

import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from cartwheel.engine.errors import PluginError
from cartwheel.engine.serialization.identity import Identities
from cartwheel.model.job.inputs import InputFile
from cartwheel.model.limits import LIMITS


@dataclass(eq=False)
class PlanNode:
    """`kind` is read, pairs, map or union; any other names a reduce, with a parent for each side.

    `load` gives a map's function, a reduce's reduction, or a read's format. A plain reduce only
    groups by key, so all such can share their parent's sorted runs.
    """

    kind: str
    parents: tuple["PlanNode", ...] = ()
    load: Callable[[], Any] | None = None
    # Of a reduce: its reduction without the function, for the stages before it
    load_grouping: Callable[[], Any] | None = None
    files: tuple[InputFile, ...] = ()
    pairs: bytes = b""
    # Of a reduce: how it groups. It is empty for a plain one.
    signature: str = ""
    # Of a read's format, of a reduce's grouping, or of what a map finds the columns for
    identity: str = ""
    # Of a map: whether it is the flow's own
    is_step: bool = False
    serial: int = 0
    # How many maps in a row end in it
    chained: int = 0
    # Weak, so that they show what the flow can still reach
    handles: weakref.WeakSet[object] = field(default_factory=weakref.WeakSet)
    children: weakref.WeakSet["PlanNode"] = field(default_factory=weakref.WeakSet)
    # The stages whose runs hold its pairs: in order, and sorted by key
    stored: tuple[int, ...] = ()
    shuffled: tuple[int, ...] = ()

    def forget_origin(self) -> None:
        """Once it is computed, its parents are kept alive only by other uses."""
        for parent in self.parents:
            parent.children.discard(self)
        self.parents, self.load, self.load_grouping = (), None, None


class LogicalPlan:
    def __init__(
        self,
        collect: Callable[[PlanNode, int | None], list[tuple[Any, Any]]],
        identities: Identities,
    ) -> None:
        self.collect, self.identities = collect, identities
        self._serials = itertools.count()

    def add(self, node: PlanNode) -> PlanNode:
        node.serial = next(self._serials)
        for parent in node.parents:
            parent.children.add(node)
            if node.kind in ("map", "union") and not parent.stored:
                node.chained = max(node.chained, parent.chained + (node.kind == "map"))
        if node.chained > LIMITS.chained_maps:
            raise PluginError(
                f"a flow may have at most {LIMITS.chained_maps:,} maps in a row. "
                "Move the loop into one map's function"
            )
        return node


def needed_for(roots: Iterable[PlanNode]) -> list[PlanNode]:
    """Parents first."""
    found, pending = set(), list(roots)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.parents
    return sorted(found, key=lambda node: node.serial)


def uses_of(nodes: list[PlanNode], roots: list[PlanNode]) -> Counter[PlanNode]:
    return Counter([*roots, *(parent for node in nodes for parent in node.parents)])


def used_again(
    nodes: list[PlanNode], roots: list[PlanNode], *, flow_goes_on: bool
) -> set[PlanNode]:
    """Those with a second use among `nodes` or, if the flow goes on, a possible one later."""
    uses, within = uses_of(nodes, roots), set(nodes)
    again = set()
    for node in reversed(nodes):
        is_held = bool(node.handles) or any(child not in within for child in node.children)
        if uses[node] > 1 or (flow_goes_on and is_held):
            again.add(node)
            if node.kind == "union":  # it has no work of its own, so its parents are what is shared
                uses.update(node.parents)
    return again
