"""Captures a flow's functions as they are when they are passed.

A top-level function is normally pickled by name, and a task imports its module afresh. That keeps
cached models loaded, but would lose whatever the flow has done to the module's variables. So once
the flow has changed one, the plugin's functions are pickled with the variables that they use.
"""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any

from cartwheel.engine.blame import PluginError
from cartwheel.engine.pickling import Pickler, captured, pickled

_watching: list["FlowCapture"] = []


def capture(item: object) -> bytes:
    return _watching[-1].capture(item) if _watching else captured(item)


class FlowCapture:
    """Open it after the plugin is imported, and before its flow runs."""

    def __init__(self, packages: tuple[str, ...]) -> None:
        self._packages = packages
        self._as_imported = dict(self._variables())

    def __enter__(self) -> None:
        _watching.append(self)

    def __exit__(self, *exception: object) -> None:
        _watching.remove(self)

    def capture(self, item: object) -> bytes:
        imported = {module for module, _ in self._as_imported}
        changed = {
            (module, name)
            for (module, name), (value, content) in self._variables()
            if module in imported
            and not _is_same(self._as_imported.get((module, name)), value, content)
        }
        if not changed:
            return captured(item)
        owns = self._owns

        class ByValue(Pickler):
            def reducer_override(self, part: Any) -> Any:
                if inspect.isfunction(part) and owns(part):
                    return self._dynamic_function_reduce(part)
                reduced = super().reducer_override(part)
                if (reduced is NotImplemented and callable(part)) or isinstance(part, ModuleType):
                    _refuse_if_stale(part, changed, owns)
                return reduced

        return captured(item, ByValue)

    def _owns(self, item: object) -> bool:
        name = item.__name__ if isinstance(item, ModuleType) else getattr(item, "__module__", "")
        return str(name).partition(".")[0] in self._packages

    def _variables(self) -> Iterator[tuple[tuple[str, str], tuple[object, bytes]]]:
        for module in filter(self._owns, list(sys.modules.values())):
            for name, value in list(vars(module).items()):
                if not (name.startswith("__") and name != "__name__") and not inspect.ismodule(
                    value
                ):
                    yield (module.__name__, name), (value, _content(value, self._owns))


def _content(value: object, owns: Callable[[Any], bool]) -> bytes:
    """For noticing a change in place. Of a function or a class, that is in its data attributes."""
    if isinstance(value, type) or inspect.isroutine(value):
        attributes = getattr(value, "__dict__", {}).items() if owns(value) else ()
        data = (part for name, part in attributes if name[:2] != "__" and not _methods_of(part))
        return b"".join(_content(part, lambda _: False) for part in data)
    try:
        return hashlib.sha256(pickled(value)).digest()
    except Exception:
        return ascii(getattr(value, "__dict__", value)).encode()


def _methods_of(part: Any) -> list[Any]:
    """The functions behind a class's attribute."""
    inner = (getattr(part, name, None) for name in ("fget", "fset", "func", "__func__"))
    return [function for function in (part, *inner) if inspect.isfunction(function)]


def _is_same(before: tuple[object, bytes] | None, value: object, content: bytes) -> bool:
    return before is not None and before[0] is value and before[1] == content


def _refuse_if_stale(part: Any, changed: set[tuple[str, str]], owns: Callable[[Any], bool]) -> None:
    """A class, a cached function or a module goes by name, and cannot bring its variables."""
    if not owns(part):
        return
    if isinstance(part, ModuleType):
        stale = {name for module, name in changed if module == part.__name__}
    else:
        used = {getattr(part, "__name__", ""), *_names_used(part, owns, set())}
        stale = {name for _, name in changed} & used
    if stale:
        raise PluginError(
            f"Flow changed the variable {min(stale)}, but {getattr(part, '__name__', part)} would "
            "not see that in a task. Pass the value in, with a lambda or functools.partial"
        )


def _names_used(item: Any, owns: Callable[[Any], bool], seen: set[int]) -> set[str]:
    if id(item) in seen or not callable(item) or not owns(item):
        return set()
    seen.add(id(item))
    names: set[str] = set()
    function = inspect.unwrap(item)
    if inspect.isfunction(function):
        codes = [function.__code__]
        for code in codes:
            names.update(code.co_names)
            codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        parts = [function.__globals__.get(name) for name in names]
    else:
        kind = item if isinstance(item, type) else type(item)
        attributes = [part for base in kind.__mro__ for part in vars(base).values()]
        parts = [found for part in attributes for found in _methods_of(part) or [part]]
    return names.union(*(_names_used(part, owns, seen) for part in parts))
