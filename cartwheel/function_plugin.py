"""`Plugin`: a job made of functions from a script or a notebook."""

import dis
import functools
import importlib.util
import pickle
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from cartwheel.client.dependencies import requirements
from cartwheel.client.dependencies.installed_pins import installed_versions
from cartwheel.client.packaging import source_files
from cartwheel.client.packaging.builder import BuiltPlugin, PluginBuilder
from cartwheel.client.packaging.source_files import import_root, is_user_code
from cartwheel.client.packaging.static_analysis import literal_variables
from cartwheel.common.wheels.interpreters import this_interpreter
from cartwheel.engine.api.columns import columns_from
from cartwheel.engine.errors import PluginError
from cartwheel.engine.readers.base import InputFormat
from cartwheel.engine.readers.whole_files import ReadFunction
from cartwheel.engine.serialization import notebook
from cartwheel.engine.serialization.pickler import Pickler, captured, pickling_by_value
from cartwheel.model.errors import InvalidRequest

_NOT_GIVEN: Any = object()
_LOADER = """\
import pathlib

from cartwheel.engine.stable_names import resolve

globals().update(resolve("load")(pathlib.Path(__file__).with_suffix(".pickle")))
"""

# Which modules are pickled by value is a setting of the whole process.
_pickling = threading.Lock()


class Plugin:
    """A job made of functions. `map` is a plugin module's `Map`, `reduce` its `Reduce`, and so on.

    They are pickled when the job is submitted, with the variables that they use, and so run only on
    this minor version of Python. Your own modules that they use are sent along. A requirement that
    is installed here gets that version, if it allows it.
    """

    def __init__(
        self,
        map: Callable[..., Any] = _NOT_GIVEN,
        reduce: Callable[..., Any] | None = _NOT_GIVEN,
        *,
        combine: Callable[..., Any] | None = _NOT_GIVEN,
        partition: Callable[..., Any] | None = _NOT_GIVEN,
        sort_values: Callable[..., Any] | bool = _NOT_GIVEN,
        input: InputFormat | ReadFunction = _NOT_GIVEN,
        columns: Any = _NOT_GIVEN,
        flow: Callable[..., Any] = _NOT_GIVEN,
        requirements: Iterable[str] = (),
        name: str = "functions",
    ) -> None:
        parts: dict[str, Any] = {
            "Map": map,
            "Reduce": reduce,
            "Combine": combine,
            "Partition": partition,
            "SortValues": sort_values,
            "Input": input,
            "Columns": columns,
            "Flow": flow,
        }
        self._parts = {role: part for role, part in parts.items() if part is not _NOT_GIVEN}
        if "Flow" not in self._parts and not self._parts.keys() >= {"Map", "Reduce"}:
            raise TypeError("Plugin takes map and reduce (None for a map-only job), or else flow")
        self.requirements = [requirements] if isinstance(requirements, str) else list(requirements)
        self.name = name

    def _with_plain_schema(self) -> dict[str, Any]:
        """Read a schema here, where its annotations resolve. Not every type can be pickled."""
        declared = columns_from(self._parts.get("Columns", ())).declared
        return self._parts | {"Columns": declared} if declared else self._parts

    def _pack(self, builder: PluginBuilder) -> BuiltPlugin:
        used: set[str] = set()
        # What is in memory is what the user means, and their module may import much else.
        homes = filter(_is_local, map(_home_of, self._parts.values()))
        with _pickling, pickling_by_value(homes):
            try:
                pickled = captured(
                    self._with_plain_schema(), functools.partial(_Recorder, used=used)
                )
            except PluginError as error:
                raise InvalidRequest(str(error)) from None
        files: source_files.SourceFiles = {}
        for root, names in _by_folder(used).items():
            files |= source_files.with_siblings({}, root, builder.file_filter, also=names)
        settings = _changed_variables(set(files.values())) if files else {}
        for name, data in {
            f"{notebook.MODULE}.py": _LOADER.encode(),
            notebook.PICKLE: pickle.dumps((settings, pickled)),
        }.items():
            files[name] = builder.scratch / name
            files[name].write_bytes(data)
        python = f"=={this_interpreter().minor}.*"
        pins = installed_versions(self.requirements)
        declared = requirements.listed(
            self.requirements, Path.cwd(), requirements.IN_CALL, python, pins
        )
        return builder.from_files(self.name, files, notebook.MODULE, declared)


class _Recorder(Pickler):
    """Notes each module that the pickle will import, when it is loaded or when it is called."""

    def __init__(self, *arguments: Any, used: set[str], **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._used = used

    def reducer_override(self, item: Any) -> Any:
        reduced = super().reducer_override(item)
        if isinstance(item, ModuleType):
            self._used.add(item.__name__)
        elif isinstance(item, CodeType):
            module = ""
            for step in dis.get_instructions(item):
                module = step.argval if step.opname == "IMPORT_NAME" else module
                if step.opname in ("IMPORT_NAME", "IMPORT_FROM"):
                    self._used.update([module, f"{module}.{step.argval}"])
        elif reduced is NotImplemented and callable(item):
            self._used.add(_home_of(item))
        return reduced


def _home_of(item: Any) -> str:
    while isinstance(item, functools.partial):
        item = item.func
    return str(getattr(item, "__module__", None))


def _is_local(name: str) -> bool:
    return name in sys.modules and import_root(sys.modules[name]) is not None


def _by_folder(modules: set[str]) -> dict[Path, set[str]]:
    """Group the user's own modules among these by the folder that they are imported from."""
    found = defaultdict(set)
    for name in modules:
        with suppress(ImportError, ValueError):
            # Found but not imported, since a function may import it only when it is called.
            top = name.partition(".")[0]
            if top not in ("__main__", "cartwheel") and (spec := importlib.util.find_spec(top)):
                place = spec.origin or next(iter(spec.submodule_search_locations or ()), None)
                if place and is_user_code(Path(place)):
                    path = Path(place)
                    found[path.parents[path.stem == "__init__"]].add(name)
    return found


def _changed_variables(shipped: set[Path]) -> dict[str, dict[str, bytes]]:
    """Find settings such as `helper.LIMIT = 5`, which importing the module would not bring."""
    changed: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
    for name in filter(_is_local, list(sys.modules)):
        module = sys.modules[name]
        file = Path(str(module.__file__)).resolve()
        if name != "__main__" and file in shipped:
            for variable, literal in literal_variables(file).items():
                value = getattr(module, variable, literal)
                # What cannot be pickled is state, such as an open connection, and is made afresh.
                with suppress(PluginError):
                    data = captured(value)
                    if data != captured(literal):
                        changed[name][variable] = data
    return dict(changed)
