"""Pickles users' values and functions, and says what was in the way when it cannot."""

import functools
import inspect
import io
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any, ClassVar

from cartwheel.engine import own_cloudpickle as cloudpickle
from cartwheel.engine.errors import PluginError, type_name
from cartwheel.engine.serialization import first_release
from cartwheel.engine.stable_names import reduce_by_stable_name
from cartwheel.model.limits import LIMITS, MiB

_CACHED_FUNCTION = type(functools.cache(len))
_DEEPEST_SEARCH = 6
_CANNOT_PICKLE = (TypeError, ValueError, AttributeError, RuntimeError, pickle.PicklingError)

# Whatever loads a stored pickle has imported this module.
first_release.install_import_hook()


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    # The kernel's cache of how it stores each class's instances, which depends on the pickler
    class_descriptions: ClassVar[dict[type, Any]] = {}

    def __init_subclass__(cls) -> None:
        cls.class_descriptions = {}

    @staticmethod
    def has_yet_to_send(kind: type) -> bool:
        """Return whether the class's next pickle defines it, and later ones only refer to that."""
        return False

    def reducer_override(self, item: Any) -> Any:
        kind = type(item)
        if kind is CodeType:
            # cloudpickle drops the file's name, which tracebacks and debuggers need.
            name = item.co_filename.rpartition("/site-packages/")[2]
            return _code_from, (name, *self.dispatch_table[CodeType](item))
        if kind is _CACHED_FUNCTION:
            # By itself, it is pickled by name, even where the name will not be found.
            found = cloudpickle._lookup_module_and_qualname(item)
            if found is None or cloudpickle._is_registered_pickle_by_value(found[0]):
                return _cache_again, (item.__wrapped__, item.cache_parameters())
        if not callable(item):
            return NotImplemented
        reduced: Any = reduce_by_stable_name(item) or super().reducer_override(item)
        if kind is FunctionType and reduced is not NotImplemented and len(reduced) > 2:
            _forget_our_submodules(reduced[2][1]["_cloudpickle_submodules"])
        return reduced


def _forget_our_submodules(modules: list[ModuleType]) -> None:
    """Drop our submodules from those that cloudpickle imports on load: a venv may lack them."""
    modules[:] = [module for module in modules if not module.__name__.startswith("cartwheel.")]


def _code_from(name: str, build: Callable[..., CodeType], arguments: tuple[Any, ...]) -> CodeType:
    """Rebuild a code object with its file's path in this worker's venv."""
    paths = (os.path.join(folder, name) for folder in sys.path if folder.endswith("site-packages"))
    return build(*arguments).replace(co_filename=next(filter(os.path.exists, paths), name))


def _cache_again(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def dumps(item: object, pickler: Any = Pickler, buffer: type[io.BytesIO] = io.BytesIO) -> bytes:
    file = buffer()
    pickler(file, protocol=5).dump(item)
    return file.getvalue()


# The last of these pickles the values of the pairs that leave a task.
row_picklers: list[type[Pickler]] = [Pickler]


def pickled(value: object, is_row: bool = False) -> bytes:
    try:
        return dumps(value, row_picklers[-1] if is_row else Pickler)
    except _CANNOT_PICKLE as error:
        raise PluginError(
            f"a value of type {type_name(value)} cannot be pickled ({error}). Emit plain data"
        ) from None


def captured(item: object, pickler: Any = Pickler, called: str = "a function") -> bytes:
    """Pickle functions, or what holds them, with all that they refer to as it is now."""
    try:
        return dumps(item, pickler, _Bounded)
    except _TooLarge:
        raise PluginError(
            f"{_largest(called, item, _DEEPEST_SEARCH)} takes over "
            f"{LIMITS.closure_bytes // MiB} MiB, which is the most that goes to a task with a "
            "function. Make it a side file, or a Data to join with"
        ) from None
    except _CANNOT_PICKLE as error:
        name, culprit = _culprit(called, item, _DEEPEST_SEARCH)
        raise PluginError(
            f"{name} is a {type_name(culprit)}, which cannot be sent to a task ({error}). "
            "Create it inside the function that uses it; functools.cache does that once per process"
        ) from None


class _TooLarge(Exception):
    pass


class _Bounded(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > LIMITS.closure_bytes:
            raise _TooLarge
        return super().write(data)


def _largest(name: str, item: object, depth: int) -> str:
    """Name the function's variable that is too large by itself, if one is."""
    for part_name, part in _parts(name, item) if depth else ():
        try:
            with suppress(*_CANNOT_PICKLE):
                dumps(part, Pickler, _Bounded)
        except _TooLarge:
            is_data = callable(item) and not callable(part)
            return part_name if is_data else _largest(part_name, part, depth - 1)
    return name


def _culprit(name: str, item: object, depth: int) -> tuple[str, object]:
    """Return the innermost part that cannot be pickled, and what to call it."""
    for part_name, part in _parts(name, item) if depth else ():
        try:
            dumps(part)
        except _CANNOT_PICKLE:
            if part is not item:
                return _culprit(part_name, part, depth - 1)
    return name, item


def _parts(name: str, item: Any) -> Iterator[tuple[str, object]]:
    item = item.__wrapped__ if type(item) is _CACHED_FUNCTION else item
    if inspect.isfunction(item):
        state = cloudpickle._function_getstate(item)[1]
        cells = zip(item.__code__.co_freevars, item.__closure__ or (), strict=True)
        used = {variable: cloudpickle._get_cell_contents(cell) for variable, cell in cells}
        used |= state["__globals__"] | (item.__kwdefaults__ or {})
        # Data first: a function that refers back to this one fails too, but only because of it.
        for variable in sorted(used, key=lambda variable: callable(used[variable])):
            yield f"`{variable}`, which {item.__qualname__} uses,", used[variable]
    elif isinstance(item, functools.partial):
        yield from ((name, part) for part in (item.func, *item.args, *item.keywords.values()))
    elif inspect.ismethod(item):
        yield name, item.__self__
    elif isinstance(item, dict | list | tuple):
        parts = item.values() if isinstance(item, dict) else item
        yield from ((name if callable(part) else f"an item of {name}", part) for part in parts)
    else:
        owner = item.__name__ if isinstance(item, type) else type(item).__name__
        for attribute, part in getattr(item, "__dict__", {}).items():
            if attribute not in ("__dict__", "__weakref__"):
                yield f"`{owner}.{attribute}`", part


def package_of(item: object) -> str:
    """Return the top-level package of a module, or of the module that defined the item."""
    module = item.__name__ if isinstance(item, ModuleType) else getattr(item, "__module__", None)
    return str(module or "builtins").partition(".")[0]


@contextmanager
def pickling_by_value(names: Iterable[str]) -> Iterator[None]:
    """Pickle these modules' code by value, for a process that cannot import them."""
    added = set(names) - cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in added if name in sys.modules]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
