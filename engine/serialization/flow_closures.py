"""Captures a flow's functions as they are when they are passed.

A top-level function is normally pickled by name, and a task imports its module afresh. That keeps
cached models loaded, but would lose whatever the flow has done to the module's variables. So once
the flow has changed one, the plugin's functions are pickled with the variables that they use.
"""

import gc
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any

from cartwheel.engine import own_cloudpickle as cloudpickle
from cartwheel.engine.errors import PluginError
from cartwheel.engine.serialization.pickler import Pickler, captured, package_of, pickled
from cartwheel.engine.serialization.reachability import LOOKUPS

# A module and a name in it
_Variable = tuple[str, str]
# Among names, it stands for every variable.
_ANY = "*"
_CONSTANTS = (type(None), int, float, str, bytes, type, ModuleType)
_watching: list["FlowCapture"] = []


def capture(item: object) -> bytes:
    return _watching[-1].capture(item) if _watching else captured(item)


class FlowCapture:
    """Watches the plugin's variables. Open it after the import, and before the flow runs."""

    def __init__(self, packages: tuple[str, ...]) -> None:
        self._packages = packages
        self._as_imported = {
            place: (value, _content(value, self._owns)) for place, value in self._variables()
        }
        self._imported = {module for module, _ in self._as_imported}
        self._mentions: dict[_Variable, set[str]] = {}

    def __enter__(self) -> None:
        _watching.append(self)

    def __exit__(self, *exception: object) -> None:
        _watching.remove(self)

    def capture(self, item: object) -> bytes:
        changed = self._changed_within_reach_of(item)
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
        return package_of(item) in self._packages

    def _variables(self) -> Iterator[tuple[_Variable, object]]:
        for module in filter(self._owns, list(sys.modules.values())):
            for name, value in list(vars(module).items()):
                if _is_variable(name, value):
                    yield (module.__name__, name), value

    def _changed_within_reach_of(self, item: object) -> set[_Variable]:
        """Find the changed variables that the item may use. Looking at the others would be slow."""
        modules = [vars(sys.modules[name]) for name in self._imported if name in sys.modules]
        changed: set[_Variable] = set()
        # What the item itself holds goes with it, or else is met again through its name.
        seen = _names_mentioned_in(item, self._owns) - {_ANY}
        pending = list(seen)
        while pending:
            name = pending.pop()
            if name == _ANY or name in LOOKUPS:
                return {
                    place
                    for place, value in self._variables()
                    if place[0] in self._imported and not self._is_as_imported(place, value)
                }
            for variables in (variables for variables in modules if name in variables):
                place = (variables["__name__"], name)
                value = variables[name]
                if _is_variable(name, value) and not self._is_as_imported(place, value):
                    changed.add(place)
                    mentions = _names_mentioned_in(value, self._owns)
                elif place in self._mentions:
                    mentions = self._mentions[place]
                else:
                    mentions = self._mentions[place] = _names_mentioned_in(value, self._owns)
                pending += mentions - seen
                seen |= mentions
        return changed

    def _is_as_imported(self, place: _Variable, value: object) -> bool:
        before = self._as_imported.get(place)
        if before is None:
            return False
        return before[0] is value and before[1] == _content(value, self._owns)


def _is_variable(name: str, value: object) -> bool:
    return not (name.startswith("__") and name != "__name__") and not inspect.ismodule(value)


def _names_mentioned_in(item: object, owns: Callable[[Any], bool]) -> set[str]:
    """Return the names of the plugin's code within the item, and those that this code mentions."""
    names: set[str] = set()
    level = [item]
    seen = {id(item)}
    while level:
        parts: list[object] = []
        for part in level:
            if _holds_data(part):
                names.add(_ANY)
            if isinstance(part, ModuleType):
                names.update(vars(part) if owns(part) else ())
            elif inspect.isfunction(part):
                if owns(part):
                    names.update(_names_in_code(part.__code__), [part.__name__])
                parts += [part.__closure__, part.__defaults__, part.__kwdefaults__, vars(part)]
            elif not isinstance(part, type):
                parts += gc.get_referents(part)
            elif owns(part):
                names.add(part.__name__)
                parts += [*part.__bases__, type(part), *vars(part).values()]
        # What the collector does not track holds nothing but plain data.
        level = list({id(p): p for p in filter(gc.is_tracked, parts) if id(p) not in seen}.values())
        seen.update(map(id, level))
    return names


def _holds_data(item: Any) -> bool:
    """Return whether a default, a cell or `self` may be a module's variable under another name."""
    if inspect.isfunction(item):
        cells = [cloudpickle._get_cell_contents(cell) for cell in item.__closure__ or ()]
        held = [*cells, *(item.__defaults__ or ()), *(item.__kwdefaults__ or {}).values()]
    else:
        held = [getattr(item, "__self__", None)] if inspect.isroutine(item) else []
    return not all(isinstance(part, _CONSTANTS) or inspect.isfunction(part) for part in held)


def _names_in_code(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in_code(inner)


def _content(value: object, owns: Callable[[Any], bool]) -> bytes:
    """Return bytes that change when the value does, or a function's or class's data attributes."""
    if isinstance(value, type) or inspect.isroutine(value):
        attributes = getattr(value, "__dict__", {}).items() if owns(value) else ()
        data = (part for name, part in attributes if name[:2] != "__" and not _methods_of(part))
        return b"".join(_content(part, lambda _: False) for part in data)
    try:
        return hashlib.sha256(pickled(value)).digest()
    except Exception:
        return ascii(getattr(value, "__dict__", value)).encode()


def _methods_of(part: Any) -> list[Any]:
    """Return the functions behind a class's attribute."""
    inner = (getattr(part, name, None) for name in ("fget", "fset", "func", "__func__"))
    return [function for function in (part, *inner) if inspect.isfunction(function)]


def _refuse_if_stale(part: Any, changed: set[_Variable], owns: Callable[[Any], bool]) -> None:
    """Refuse a class, cached function or module that needs a changed variable: it goes by name."""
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
        names.update(_names_in_code(function.__code__))
        parts = [function.__globals__.get(name) for name in names]
    else:
        kind = item if isinstance(item, type) else type(item)
        attributes = [part for base in kind.__mro__ for part in vars(base).values()]
        parts = [found for part in attributes for found in _methods_of(part) or [part]]
    return names.union(*(_names_used(part, owns, seen) for part in parts))
