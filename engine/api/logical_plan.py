"""The logical plan: the steps that a flow has asked for, and which of them it can still use."""

import functools
import itertools
import pickle
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from cartwheel.engine.api.step import Step
from cartwheel.engine.api.user_function import UserFunction
from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel.grouping import Aggregator
from cartwheel.engine.serialization.fingerprints import Fingerprint, fingerprint_of
from cartwheel.engine.serialization.flow_closures import capture
from cartwheel.engine.serialization.identity import Identities
from cartwheel.model.job.inputs import InputFile
from cartwheel.model.job.request import JobRequest
from cartwheel.model.limits import LIMITS

T = TypeVar("T")


class Traits(NamedTuple):
    """What the planner knows of a user's function."""

    # Empty if it would tell nobody anything
    name: str
    step: Step
    may_hold_records: bool
    is_built_in: bool

    @classmethod
    def of(cls, function: UserFunction, *, is_named: bool = True) -> "Traits":
        name = function.name if is_named and function.name.isidentifier() else ""
        is_built_in = isinstance(function.target, Aggregator)
        return cls(name, function.step, function.may_hold_records, is_built_in)


@dataclass(eq=False)
class PlanNode:
    """One step of a flow.

    `kind` is read, pairs, map or union. Any other names a reduce, with a parent for each side.
    `load` gives a map's function, a reduce's reduction, or a read's format. A plain reduce only
    groups by key, so all such can share their parent's sorted runs.
    """

    kind: str
    parents: tuple["PlanNode", ...] = ()
    load: Callable[[], Any] | None = None
    # Loads a reduce's reduction without its function, for the stages before it
    load_grouping: Callable[[], Any] | None = None
    files: tuple[InputFile, ...] = ()
    pairs: bytes = b""
    # What a read of the flow's own Items reads
    items: bytes | None = None
    # None for a function of our own
    traits: Traits | None = None
    # Whether it is a join's map that refuses a row without the fields to join on
    checks_rows: bool = False
    # How a reduce groups. It is empty for a plain one.
    signature: str = ""
    # The digest of a read's format, or of a reduce's grouping
    identity: str = ""
    serial: int = 0
    # How many maps in a row end in it
    chained: int = 0
    # Its `Data` objects and its children, held weakly to show what the flow can still reach
    handles: weakref.WeakSet[object] = field(default_factory=weakref.WeakSet)
    children: weakref.WeakSet["PlanNode"] = field(default_factory=weakref.WeakSet)
    # The stages whose runs hold its pairs: in order, and sorted by key
    stored: tuple[int, ...] = ()
    shuffled: tuple[int, ...] = ()

    def forget_origin(self) -> None:
        """Let go of its parents once it is computed, so that only other uses keep them alive."""
        for parent in self.parents:
            parent.children.discard(self)
        self.parents = ()
        self.load = self.items = None
        self.load_grouping = None


class LogicalPlan:
    def __init__(
        self,
        collect: Callable[[PlanNode, int | None], list[tuple[Any, Any]]],
        request: JobRequest,
    ) -> None:
        self.collect = collect
        self.identities = Identities(request.environment)
        # For `--reuse`, that of each loader's item
        self.fingerprints = weakref.WeakKeyDictionary[Callable[[], Any], Fingerprint | None]()
        self._request = request
        # Each Items that the flow has read is named apart, for errors and rejects.
        self.items_read = itertools.count()
        self._serials = itertools.count()

    def loader(self, item: T, load: Callable[[], T] | None = None) -> Callable[[], T]:
        """Return what gives a task its own copy of the item, by `load` if there is one.

        Otherwise the item is pickled now, as the flow may go on to change it.
        """
        loader = functools.partial(load) if load else functools.partial(pickle.loads, capture(item))
        if self._request.options.reuses:
            packages = self._request.environment.plugin.packages
            self.fingerprints[loader] = fingerprint_of(item, packages)
        return loader

    def add(self, node: PlanNode) -> PlanNode:
        node.serial = next(self._serials)
        for parent in node.parents:
            parent.children.add(node)
            if node.kind in ("map", "union") and not parent.stored:
                node.chained = max(node.chained, parent.chained + int(node.kind == "map"))
        if node.chained > LIMITS.chained_maps:
            raise PluginError(
                f"a flow may have at most {LIMITS.chained_maps:,} maps in a row. "
                "Move the loop into one map's function"
            )
        return node


# The plan of the flow that this thread runs
current_plan: ContextVar[LogicalPlan | None] = ContextVar("plan", default=None)


def needed_for(roots: Iterable[PlanNode]) -> list[PlanNode]:
    """Return the roots and all that they are computed from, parents first."""
    found = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += node.parents
    return sorted(found, key=lambda node: node.serial)


def uses_of(nodes: list[PlanNode], roots: list[PlanNode]) -> Counter[PlanNode]:
    return Counter([*roots, *(parent for node in nodes for parent in node.parents)])


def used_again(
    nodes: list[PlanNode], roots: list[PlanNode], *, flow_goes_on: bool
) -> set[PlanNode]:
    """Return the nodes that are used twice now or, if the flow goes on, may be used later."""
    uses = uses_of(nodes, roots)
    within = set(nodes)
    again = set()
    for node in reversed(nodes):
        is_held = bool(node.handles) or any(child not in within for child in node.children)
        if uses[node] > 1 or (flow_goes_on and is_held):
            again.add(node)
            if node.kind == "union":  # it has no work of its own, so its parents are what is shared
                uses.update(node.parents)
    return again
