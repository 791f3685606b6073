"""Pickles values for `results()`. A client cannot import the plugin, so its classes go along."""

import functools
import pickle
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from types import CodeType, ModuleType
from typing import Any, TypeVar

from cartwheel.engine import own_cloudpickle as cloudpickle
from cartwheel.engine.errors import PluginError
from cartwheel.engine.serialization import pickler
from cartwheel.engine.serialization.pickler import Pickler, package_of, pickling_by_value
from cartwheel.model.job.environment import JobEnvironment

_received: dict[str, type] = {}
_finder: ContextVar[Callable[[str, bytes], type]] = ContextVar("finder of classes")
# The kernel's cache of the classes that it has unpickled, which depend on the finder
loaded_classes: ContextVar[dict[bytes, Any]] = ContextVar("loaded classes", default={})  # noqa: B039


def pickle_for_client(environment: JobEnvironment, *, until: ExitStack) -> None:
    """Pickle the task's rows for the client, until the stack is closed."""
    packages = environment.plugin.packages
    sent: set[str] = set()

    def goes_by_value(item: object) -> bool:
        if not isinstance(item, type) or item.__module__ == "builtins":
            return False
        return package_of(item) in packages or not cloudpickle._should_pickle_by_reference(item)

    class WholeClasses(Pickler):
        def reducer_override(self, item: Any) -> Any:
            # Bytecode from another minor version can crash the interpreter that loads it.
            if type(item) is CodeType and environment.python != environment.client_python:
                raise PluginError(
                    "results() cannot bring functions or the plugin's classes from Python "
                    f"{environment.python} to {environment.client_python}. Emit plain data"
                )
            has_name = callable(item) or type(item) in (ModuleType, TypeVar)
            if not (has_name and package_of(item) in packages):
                return super().reducer_override(item)
            if isinstance(item, type):
                _identity(item, environment)
            # Only during this call, so that shuffled values are still pickled by reference.
            with pickling_by_value(packages):
                return self.dispatch_table.get(type(item), super().reducer_override)(item)

    class EachClassOnce(WholeClasses):
        @staticmethod
        def has_yet_to_send(kind: type) -> bool:
            return goes_by_value(kind) and _identity(kind, environment) not in sent

        def reducer_override(self, item: Any) -> Any:
            if not goes_by_value(item):
                return super().reducer_override(item)
            identity = _identity(item, environment)
            if identity in sent:
                return _class_of, (identity, b"")
            sent.add(identity)
            return _class_of, (identity, pickler.dumps(item, WholeClasses))

    pickler.row_picklers.append(EachClassOnce)
    until.callback(pickler.row_picklers.pop)


def _identity(kind: type, environment: JobEnvironment) -> str:
    """Give a class the same id in every task, so that its instances are equal on the client."""
    known: dict[type, str] = cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS
    if kind not in known and cloudpickle._lookup_module_and_qualname(kind):
        code = " ".join(wheel.digest for wheel in environment.user_wheels)
        known[kind] = f"{code} {kind.__module__}.{kind.__qualname__}"
    return str(cloudpickle._get_or_create_tracker_id(kind))


class ClassNotSent(Exception):
    """A row was read before the one that brings its class, whose identity is the argument."""

    @property
    def has_come(self) -> bool:
        return self.args[0] in _received


@contextmanager
def unpickling_in_a_task(is_same_python: bool) -> Iterator[None]:
    """Unpickle rows for the next job, whose own classes stand for those of the same name."""
    imported = functools.cache(_imported)

    def find(identity: str, pickled: bytes) -> type:
        if own := imported(identity):
            return own
        if not is_same_python:
            raise PluginError(
                "the earlier job's classes cannot be brought to another version of Python. "
                "Have it emit plain data, or define them in a module that both plugins import"
            )
        return _received_class(identity, pickled)

    token = _finder.set(find)
    cache_token = loaded_classes.set({})
    try:
        yield
    finally:
        _finder.reset(token)
        loaded_classes.reset(cache_token)


def _class_of(identity: str, pickled: bytes) -> type:
    return _finder.get(_received_class)(identity, pickled)


def _received_class(identity: str, pickled: bytes) -> type:
    """Load a class, once. A class that came from this process is left as it is."""
    if identity not in _received:
        ours = cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.get(identity)
        if not (ours or pickled):
            raise ClassNotSent(identity)
        _received[identity] = ours or pickle.loads(pickled)
    return _received[identity]


def _imported(identity: str) -> type | None:
    """Return the class that has the name with which the identity ends, if there is one here."""
    _, has_name, name = identity.rpartition(" ")
    with suppress(ImportError, AttributeError, ValueError):
        if has_name and isinstance(found := pkgutil.resolve_name(name), type):
            return found
    return None
