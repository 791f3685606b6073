"""Tells a job's author what went wrong in their code, and on which record or key."""

import errno
import os
import re
import reprlib
import threading
import traceback
from types import FrameType

from cartwheel.engine.redaction import hide
from cartwheel.model.errors import CartwheelError
from cartwheel.model.execution.failures import TaskFailureError
from cartwheel.model.execution.faults import FaultKind
from cartwheel.model.limits import LIMITS

MACHINE_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.ENFILE}

_ENGINE_FOLDER = os.path.dirname(__file__)
_BRIEF_CHARS = 120


class _Brief(reprlib.Repr):
    """Masks secrets in each item before shortening it. The base class cuts only huge items."""

    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxlong = self.maxother = 50 * _BRIEF_CHARS

    def repr_str(self, x: str, level: int) -> str:
        return _shortened(super().repr_str(x, level), _BRIEF_CHARS, "...")

    def repr_int(self, x: int, level: int) -> str:
        try:
            return _shortened(repr(x), _BRIEF_CHARS, "...")
        except ValueError:  # Python spells out only so many digits.
            return f"<an int of {x.bit_length():,} bits>"

    def repr_instance(self, x: object, level: int) -> str:
        return _shortened(super().repr_instance(x, level), _BRIEF_CHARS, "...")


brief = _Brief().repr


class PluginError(CartwheelError):
    """The plugin broke a rule. The message says which, and how to fix it."""


class StepError(PluginError):
    """A step's settings are wrong, which refuses the job even if `Flow` has begun."""


class RecordError(PluginError):
    """The rule was broken for one record, and may hold for the others."""


class FormatError(PluginError):
    """The rows cannot be written in the output's format, and could be in another."""


class PartitionError(PluginError):
    """The rows cannot be partitioned by the columns that were asked for."""


class InputError(CartwheelError):
    """An input cannot be read. The message names the file, unless `place` does.

    Its first sentence says what is wrong, and the web UI leads with that. So only later ones may
    speak of Python or of flags.
    """

    def __init__(self, problem: str, place: str = "", kind: FaultKind = "unreadable") -> None:
        super().__init__(f"{place} {problem}" if place else problem)
        self.problem = problem
        self.place = place
        self.kind = kind


class NotStarted(Exception):
    """The job cannot start, because of this exception's cause."""


class _PlaceNote(str):
    """An exception note that says what was being processed."""

    # The input's place and its record, if that is what it was
    record = "", ""


def type_name(item: object) -> str:
    kind = type(item)
    prefix = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
    return prefix + kind.__qualname__


def note_place(error: BaseException, place: str, record: tuple[str, str] = ("", "")) -> None:
    """Note what was being processed. The first note wins, as it is from nearest the fault."""
    # Not add_note, which fails on an exception that is a frozen dataclass.
    notes = vars(error).setdefault("__notes__", [])
    if not any(isinstance(note, _PlaceNote) for note in notes):
        notes.append(note := _PlaceNote(place))
        note.record = record


def note_record(error: BaseException, place: str, record: object) -> None:
    shown = _shortened(record, _BRIEF_CHARS, "...") if isinstance(record, str) else brief(record)
    note_place(error, f"at {place}: {brief(record)}", (place, shown))


def noted_record(error: BaseException) -> tuple[str, str]:
    notes = getattr(error, "__notes__", ())
    return next((note.record for note in notes if isinstance(note, _PlaceNote)), ("", ""))


def add_note(error: BaseException, note: str) -> None:
    notes = vars(error).setdefault("__notes__", [])
    if note and note not in notes:
        notes.append(note)


def note_pair(error: BaseException, key: object, value: object) -> None:
    if key == ():  # which all the rows of a table have
        note_place(error, f"at the row {brief(value)}")
    note_place(error, f"at key {brief(key)}: {brief(value)}")


def note_key(error: BaseException, key: object) -> None:
    note_place(error, f"at key {brief(key)}")


def may_be_of_one_record(error: BaseException | None) -> bool:
    if not isinstance(error, Exception):
        return False
    if isinstance(error, CartwheelError | TaskFailureError | MemoryError | ImportError):
        return isinstance(error, RecordError)  # every record would meet the others
    return not (isinstance(error, OSError) and error.errno in MACHINE_ERRORS)


def explain(error: BaseException) -> str:
    """Format an error for the job's author, with their frames and none of ours."""
    summary = traceback.TracebackException.from_exception(error)
    # Whoever called the engine is not the user either.
    ours = (depth for depth, frame in enumerate(summary.stack) if _is_ours(frame.filename))
    del summary.stack[: next(ours, 0)]
    _drop_engine_frames(summary)
    if isinstance(error, CartwheelError):
        lines = [str(error), *getattr(error, "__notes__", ()), *summary.stack.format()]
    else:
        lines = list(summary.format())
    text = "\n".join(line.rstrip("\n") for line in lines)
    return _shortened(_without_venv(text), LIMITS.error_chars, "\n[...]\n")


def _shortened(text: str, most: int, gap: str) -> str:
    text = hide(text)
    if len(text) <= most:
        return text
    head, odd = divmod(most - len(gap), 2)
    return text[:head] + gap + text[-head - odd :]


def users_stack(frame: FrameType) -> str:
    frames = (entry for entry in traceback.extract_stack(frame) if not _is_ours(entry.filename))
    return _without_venv("".join(traceback.format_list(list(frames))))


def _without_venv(text: str) -> str:
    return re.sub(r'(?<=File ")[^"\n]*/site-packages/', "", text)


def _drop_engine_frames(summary: traceback.TracebackException) -> None:
    pending = [summary]
    while pending:
        current = pending.pop()
        current.stack[:] = [frame for frame in current.stack if not _is_ours(frame.filename)]
        linked = [current.__cause__, current.__context__, *(current.exceptions or ())]
        pending += [other for other in linked if other is not None]


def _is_ours(filename: str) -> bool:
    return filename.startswith(
        (_ENGINE_FOLDER, "<frozen importlib", "<frozen runpy", threading.__file__)
    ) or filename.endswith((".pyx", ".pxi", os.path.join("importlib", "__init__.py")))
