"""A stage whose end is still open, so that more maps may be fused into it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from cartwheel.engine.api.logical_plan import Traits
from cartwheel.engine.api.user_function import UserFunction
from cartwheel.engine.program import Program
from cartwheel.engine.redaction import hide
from cartwheel.model.execution.plan import Stage
from cartwheel.model.limits import LIMITS

_FUNCTIONS_NAMED = 3


class _MapList(NamedTuple):
    """A linked list of maps, so that adding one to a long chain copies nothing."""

    earlier: "_MapList | None"
    last: Callable[[], UserFunction]
    steps: int


class Branch(NamedTuple):
    """Until it is closed, its stage's name is its kind, such as "map"."""

    stage: Stage
    program: Program = Program()
    maps: _MapList | None = None
    # Whether it reduces, or has a map of the user's
    has_function: bool = False
    # Whether its latest function is a built-in reducer
    is_built_in: bool = False
    may_hold_records: bool = False
    # Whether a step may finish with a record after the next is read, and if so, with a batch
    has_delays: bool = False
    has_batches: bool = False
    delays_batches: bool = False
    # The names of its first few functions, and the first name that a step has given it
    names: tuple[str, ...] = ()
    given_name: str | None = None

    @property
    def name(self) -> str:
        return self.given_name or "+".join(self.names)[: LIMITS.stage_name_chars] or self.stage.name

    @property
    def steps(self) -> int:
        return self.maps.steps if self.maps else 0

    @property
    def may_skip_records(self) -> bool:
        """Whether each of its pairs comes from one record that was read, as `--skip-bad` needs."""
        return bool(self.stage.splits or self.program.follows_reading) and not self.may_hold_records

    @property
    def may_end_early(self) -> bool:
        """Whether a task can tell which records came before a pair, though it reads ahead."""
        return not (self.delays_batches or (self.has_delays and self.may_hold_records))

    def called(self, name: str) -> "Branch":
        is_nameless = self.stage.input_kind == "runs"
        return self._replace(stage=replace(self.stage, name=name)) if is_nameless else self

    def bound_to(self, what: str, identity: str, signature: str = "") -> "Branch":
        """Add something that all the stage's tasks must agree on to its identity."""
        stage = self.stage
        identities = (*stage.identity, (what, identity))
        return self._replace(
            stage=replace(stage, identity=identities, signature=stage.signature + signature)
        )

    def mapped(self, load: Callable[[], UserFunction], traits: Traits | None) -> "Branch":
        longer = self._replace(maps=_MapList(self.maps, load, self.steps + 1))
        return longer._calling(traits) if traits else longer

    def reduced(self, traits: Traits | None) -> "Branch":
        named = self._replace(
            names=((traits and traits.name) or self.stage.name,), has_function=True
        )
        return named._calling(traits) if traits else named

    def all_maps(self) -> tuple[Callable[[], UserFunction], ...]:
        loads = []
        link = self.maps
        while link is not None:
            loads.append(link.last)
            link = link.earlier
        return tuple(reversed(loads))

    def _calling(self, traits: Traits) -> "Branch":
        step, stage = traits.step, self.stage
        if step.is_marked or step.is_async:
            backups = stage.allows_backups and step.allows_backups
            stage = replace(stage, needs=step.needs, allows_backups=backups)
        names = dict.fromkeys(filter(None, (*self.names, traits.name)))
        return self._replace(
            stage=stage,
            has_function=True,
            is_built_in=traits.is_built_in,
            may_hold_records=self.may_hold_records or traits.may_hold_records,
            has_delays=self.has_delays or not step.is_plain,
            has_batches=self.has_batches or bool(step.batch),
            delays_batches=self.delays_batches or (self.has_batches and not step.is_plain),
            names=tuple(names)[:_FUNCTIONS_NAMED],
            given_name=self.given_name or (step.name and hide(step.name)),
        )
