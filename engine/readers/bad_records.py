"""`--skip-bad`: holds back what a record emits and counts, until its maps have all gone well."""

import sys
import traceback
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from cartwheel.engine.counters import Counting, add_counts, current_counts
from cartwheel.engine.errors import add_note, may_be_of_one_record
from cartwheel.engine.held_pairs import HeldPairs
from cartwheel.engine.kernel import Mapper, Sink
from cartwheel.engine.origins import Origin, Trail
from cartwheel.engine.progress import Meter
from cartwheel.model.errors import CartwheelError
from cartwheel.model.execution.results import Reject
from cartwheel.model.execution.task_protocol import LocalAssignment
from cartwheel.model.limits import LIMITS, KiB, MiB
from cartwheel.model.redaction import Secrets

_ERROR_CHARS = 1000
_AFTER_A_HOLDER = (
    "--skip-bad cannot skip in or after {}: a class with close() may hold earlier records, so the "
    "bad one may be among those, and the rest would be lost with it. Catch the error in the class, "
    "or in a flow check each record in a map before it"
)
_IN_A_BATCH = (
    "--skip-bad cannot set a batch aside, as its good rows would be lost too. "
    "Read rows and not batches, or catch the error in Map"
)


class Skipper:
    """Sets bad records aside. The maps emit into `sink`, and good pairs go on to `downstream`.

    That begins with the first map that has `close`, if any, since what such a map holds cannot be
    taken back. `holder` is its name. Pairs reach `sink` in input order, a record at a time.
    """

    def __init__(
        self,
        most: int,
        downstream: Sink,
        holder: str,
        trail: Trail,
        meter: Meter,
        local: LocalAssignment,
        stack: ExitStack,
    ) -> None:
        self.sink = Mapper(self._hold, Sink())
        self.good_records = 0
        self._secrets = Secrets(local.assignment.environment.env.values())
        self._rejects: list[Reject] = []
        self._ranks: dict[str, int] = {}
        self._most = most
        self._downstream = downstream
        self._objection = holder and _AFTER_A_HOLDER.format(holder)
        self._trail = trail
        self._meter = meter
        self._counts = current_counts()
        self._text_chars = min(max(LIMITS.rejects_chars // most, KiB), MiB)
        self._held = HeldPairs(local.scratch)
        self._held_for: Origin | None = None
        stack.callback(self._held.clear)
        trail.judge = self

    @property
    def room(self) -> int:
        return self._most - len(self._rejects)

    @property
    def overflow_note(self) -> str:
        return f"This is bad record number {self._most + 1:,}, and --skip-bad allows {self._most:,}"

    def rejects(self) -> tuple[Reject, ...]:
        """Return them in input order. A step finds a bad record later than a format does."""
        if not self._trail.has_delays:
            return tuple(self._rejects)
        return tuple(sorted(self._rejects, key=lambda r: (self._ranks.get(r.source, 0), r.number)))

    def note_source(self, source: str) -> None:
        self._ranks.setdefault(source, len(self._ranks))

    def excuses(self, origin: Origin, error: Exception) -> bool:
        if not may_be_of_one_record(error):
            return False
        if origin.can_be_narrowed:
            origin.error = _described(error)
        elif origin.reject is None:
            add_note(error, origin.objection or self._objection)
        elif not self.room:
            self.report(origin.reject(_described(error)))
            add_note(error, self.overflow_note)
        else:
            origin.error = _described(error)
            self.set_aside(origin.reject(origin.error))
        return origin.error is not None

    def settle(self, origin: Origin) -> None:
        """Pass on what a good record has emitted and counted, or drop that of a bad one."""
        is_good = origin.error is None
        self.good_records += is_good and origin.reject is not None
        with Counting(self._counts):
            if is_good:
                add_counts(origin.counts)
            origin.counts.clear()
            if self._held_for is origin:
                self._held_for = None
                if is_good:
                    self._pass_on(origin)
                self._held.clear()

    def explain(self, error: Exception) -> None:
        """Say why an error from downstream was not skipped."""
        if may_be_of_one_record(error):
            add_note(error, self._objection)

    def set_aside(self, reject: Reject) -> None:
        self._rejects.append(self.report(reject))

    def report(self, reject: Reject) -> Reject:
        """Have the master told of a bad record even if the task never ends. Return it as shown."""
        error = self._secrets.hide(reject.error)[:_ERROR_CHARS]
        text = self._secrets.hide_in_data(reject.text)[: self._text_chars]
        shown = replace(reject, error=error, text=text)
        self._meter.rejects.append(shown)
        return shown

    def _hold(self, key: Any, value: Any) -> None:
        self._held_for = self._trail.current
        self._held.add(key, value)

    def _pass_on(self, origin: Origin) -> None:
        trail = self._trail
        outer = trail.current
        if trail.has_delays:  # a step that follows must name the record, and cannot skip it
            trail.current = Origin(origin.place)
        try:
            self._held.pass_on(self._downstream)
        except Exception as error:
            self.explain(error)
            raise
        finally:
            trail.current = outer


def objection_to_skipping(record: object) -> str:
    arrow = sys.modules.get("pyarrow")
    return _IN_A_BATCH if arrow is not None and isinstance(record, arrow.RecordBatch) else ""


def _described(error: Exception) -> str:
    if isinstance(error, CartwheelError):
        return str(error)
    return "".join(traceback.format_exception_only(error)).strip()
