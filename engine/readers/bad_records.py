"""`--skip-bad`: holds back what a record emits and counts, until its maps have all gone well."""

import errno
import functools
import pickle
import sys
import traceback
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import IO, Any

from cartwheel.engine.counters import Counting, add_counts
from cartwheel.engine.kernel import Mapper, Sink
from cartwheel.engine.kernel.text_cells import BadValue
from cartwheel.engine.serialization import pickler
from cartwheel.engine.shuffle.merge import scratch_opener
from cartwheel.model.errors import CartwheelError
from cartwheel.model.execution.failures import TaskFailureError
from cartwheel.model.execution.results import Reject
from cartwheel.model.execution.task_protocol import LocalAssignment
from cartwheel.model.limits import LIMITS, KiB, MiB
from cartwheel.model.redaction import Secrets

MACHINE_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.ENFILE}

_IMMUTABLE = {type(None), bool, int, float, str, bytes}
_HELD_BYTES = 1 * MiB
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
    taken back. `holder` is its name.
    """

    def __init__(
        self, most: int, downstream: Sink, holder: str, local: LocalAssignment, stack: ExitStack
    ) -> None:
        self._secrets = Secrets(local.assignment.environment.env.values())
        self.sink = Mapper(self._hold, Sink())
        self.rejects: list[Reject] = []
        self._most = most
        self._downstream = downstream
        self._holder = holder
        self._scratch = local.scratch
        self._stack = stack
        self._text_chars = min(max(LIMITS.rejects_chars // most, KiB), MiB)
        # Each is a key, a value, and whether that is pickled. Earlier lists may be in a file.
        self._held: list[tuple[Any, Any, bool]] = []
        self._held_bytes = self._spilled = 0

    @property
    def has_room(self) -> bool:
        return len(self.rejects) < self._most

    @property
    def overflow_note(self) -> str:
        return f"This is bad record number {self._most + 1:,}, and --skip-bad allows {self._most:,}"

    def attempt(self, maps: Sink, source: str, record: Any) -> str | None:
        """Map one record. Return the error if it is bad and may be set aside."""
        try:
            with Counting() as counted:
                maps.add(source, record)
        except Exception as error:
            if not may_be_of_one_record(error):
                raise
            is_batch = _is_batch(record)
            if is_batch or not self.has_room:
                _note(error, _IN_A_BATCH if is_batch else self.overflow_note)
                raise
            self._forget()
            return _described(error)
        add_counts(counted)
        try:
            self._release()
        except Exception as error:
            self.explain(error)
            raise
        return None

    def explain(self, error: Exception) -> None:
        """Say why an error from downstream was not skipped."""
        if self._holder and may_be_of_one_record(error):
            _note(error, _AFTER_A_HOLDER.format(self._holder))

    def set_aside(self, reject: Reject) -> None:
        error = self._secrets.hide(reject.error)[:_ERROR_CHARS]
        text = self._secrets.hide_in_data(reject.text)[: self._text_chars]
        self.rejects.append(replace(reject, error=error, text=text))

    def _release(self) -> None:
        if self._spilled:
            self._overflow.seek(0)
            for _ in range(self._spilled):
                self._pass_on(pickle.load(self._overflow))
        self._pass_on(self._held)
        self._forget()

    @functools.cached_property
    def _overflow(self) -> IO[bytes]:
        return self._stack.enter_context(scratch_opener(self._scratch)())

    def _pass_on(self, held: list[tuple[Any, Any, bool]]) -> None:
        for key, value, is_pickled in held:
            self._downstream.add(key, pickle.loads(value) if is_pickled else value)

    def _forget(self) -> None:
        if self._spilled:
            self._overflow.seek(0)
        self._held = []
        self._held_bytes = 0
        self._spilled = 0

    def _hold(self, key: Any, value: Any) -> None:
        is_pickled = type(value) not in _IMMUTABLE  # since the map may go on to change it
        if is_pickled:
            value = _pickled(value)
        self._held.append((key, value, is_pickled))
        self._held_bytes += sys.getsizeof(key) + sys.getsizeof(value)
        if self._held_bytes > _HELD_BYTES:
            pickle.dump(self._held, self._overflow)
            self._held = []
            self._held_bytes = 0
            self._spilled += 1


def may_be_of_one_record(error: Exception) -> bool:
    if isinstance(error, CartwheelError | TaskFailureError | MemoryError | ImportError):
        return isinstance(error, BadValue)  # every record would meet the others
    return not (isinstance(error, OSError) and error.errno in MACHINE_ERRORS)


def _is_batch(record: object) -> bool:
    arrow = sys.modules.get("pyarrow")
    return arrow is not None and isinstance(record, arrow.RecordBatch)


def _note(error: Exception, note: str) -> None:
    vars(error).setdefault("__notes__", []).append(note)


def _described(error: Exception) -> str:
    if isinstance(error, BadValue):
        return str(error)
    return "".join(traceback.format_exception_only(error)).strip()


def _pickled(value: Any) -> bytes:
    with suppress(Exception):
        return pickle.dumps(value)
    return pickler.captured(value)
