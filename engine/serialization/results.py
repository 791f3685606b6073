"""Pickles values for `results()`. A client cannot import the plugin, so its classes go along."""

import pickle
from contextlib import ExitStack
from types import CodeType
from typing import Any

from cartwheel.engine import own_cloudpickle as cloudpickle
from cartwheel.engine.errors import PluginError
from cartwheel.engine.serialization import pickler
from cartwheel.engine.serialization.pickler import Pickler, pickling_by_value
from cartwheel.model.job.environment import JobEnvironment

_received: dict[str, type] = {}


def pickle_for_client(environment: JobEnvironment, *, until: ExitStack) -> None:
    """Pickle the task's rows for the client, until the stack is closed."""
    sent: set[str] = set()

    class WholeClasses(Pickler):
        def reducer_override(self, item: Any) -> Any:
            # Bytecode from another minor version can crash the interpreter that loads it.
            if type(item) is CodeType and environment.python != environment.client_python:
                raise PluginError(
                    "results() cannot bring functions or the plugin's classes from Python "
                    f"{environment.python} to {environment.client_python}. Emit plain data"
                )
            if _goes_by_value(item):
                _identity(item, environment)
            return super().reducer_override(item)

    class EachClassOnce(WholeClasses):
        def reducer_override(self, item: Any) -> Any:
            if not _goes_by_value(item):
                return super().reducer_override(item)
            identity = _identity(item, environment)
            if identity in sent:
                return _class_of, (identity, b"")
            sent.add(identity)
            return _class_of, (identity, pickler.dumps(item, WholeClasses))

    def dump_row(value: object) -> bytes:
        with pickling_by_value(environment.plugin.packages):
            return pickler.dumps(value, EachClassOnce)

    pickler.row_dumpers.append(dump_row)
    until.callback(pickler.row_dumpers.pop)


def _goes_by_value(item: object) -> bool:
    is_class = isinstance(item, type) and item.__module__ != "builtins"
    return is_class and not cloudpickle._should_pickle_by_reference(item)


def _identity(kind: type, environment: JobEnvironment) -> str:
    """Give a class the same id in every task, so that its instances are equal on the client."""
    known: dict[type, str] = cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS
    if kind not in known and cloudpickle._lookup_module_and_qualname(kind):
        code = " ".join(wheel.digest for wheel in environment.user_wheels)
        known[kind] = f"{code} {kind.__module__}.{kind.__qualname__}"
    return str(cloudpickle._get_or_create_tracker_id(kind))


def _class_of(identity: str, pickled: bytes) -> type:
    """Load a class on the client, once. A class that came from there is left as it is."""
    if identity not in _received:
        ours = cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.get(identity)
        _received[identity] = ours or pickle.loads(pickled)
    return _received[identity]
