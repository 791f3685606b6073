"""Finds in an exception what someone who cannot change the plugin can do something about."""

import dis
import re
from types import TracebackType

from cartwheel.engine.errors import (
    FormatError,
    InputError,
    PartitionError,
    RecordError,
    may_be_of_one_record,
    noted_record,
)
from cartwheel.engine.redaction import hide
from cartwheel.model.execution.faults import Fault
from cartwheel.model.job.environment import PluginModule

_SAID_CHARS = 1000
# A full stop inside a quoted cell ends nothing.
_QUOTED_OR_END = re.compile(r"""(?<!\w)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|(?P<end>\. |\n)""")


def fault_of(error: BaseException, plugin: PluginModule) -> Fault:
    if isinstance(error, InputError):
        return fault_of_input(error)
    if isinstance(error, PartitionError):
        return fault_of_partitioning(str(error))
    if isinstance(error, FormatError):
        return Fault("format", _fit(f"{_first_sentence(str(error))}."))
    # A record is not to blame for what every record would meet.
    place, record = noted_record(error) if may_be_of_one_record(error) else ("", "")
    if isinstance(error, RecordError):
        return Fault("error", _fit(f"{_first_sentence(str(error))}."), hide(place), record)
    if _is_objection(error, plugin):
        return Fault("objection", _fit(error.args[0]), hide(place), record)
    return Fault("error", "", hide(place), record)


def fault_of_input(error: InputError) -> Fault:
    said = f"{error.place} {_first_sentence(error.problem)}.".lstrip()
    return Fault(error.kind, _fit(said))


def fault_of_partitioning(message: str) -> Fault:
    return Fault("partitions", _fit(f"{_first_sentence(message)}."))


def _first_sentence(message: str) -> str:
    """Our messages say first what is wrong, and then what the plugin's author can change."""
    ends = (found.start() for found in _QUOTED_OR_END.finditer(message) if found["end"])
    return message[: next(ends, None)]


def _fit(text: str) -> str:
    return hide(text)[:_SAID_CHARS]


def _is_objection(error: BaseException, plugin: PluginModule) -> bool:
    """Whether a `raise` or an `assert` of the plugin's own made it, with words for a message."""
    has_words = len(error.args) == 1 and isinstance(error.args[0], str) and " " in error.args[0]
    last = _last_step(error.__traceback__)
    if last is None or not has_words:
        return False
    code = last.tb_frame.f_code
    is_raised = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    module = last.tb_frame.f_globals.get("__name__", "")
    return is_raised and module.partition(".")[0] in (*plugin.packages, "__main__")


def _last_step(step: TracebackType | None) -> TracebackType | None:
    while step is not None and step.tb_next is not None:
        step = step.tb_next
    return step
