"""Lets the pickles and wheels that the first release stored be loaded.

They name that release's modules, before there were stable names. An import hook provides those
modules, with only the names that could be stored. It serves pickles within pickles and the import
in a published wheel alike, and costs other pickles nothing.
"""

import sys
from collections.abc import Callable
from enum import IntEnum
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from cartwheel.engine.errors import PluginError
from cartwheel.engine.stable_names import resolve

# Each old module, and the names that it had. Without its leading underscore, each is a stable name.
# Modules that still exist are listed so that they may move. `api` and `engine.own_cloudpickle`
# are stored too, and must stay where they are.
_MODULES = {
    "client.results": ("JobFailed", "JobRefused", "Summary"),
    "engine.counters": ("count",),
    "engine.flow": ("Data", "Files", "_unwrapped", "_wrapped"),
    "engine.for_client": ("_class_of",),
    "engine.functions": ("Function",),
    "engine.kernel.rules": ("Fold", "Grouping"),
    "engine.notebook": ("load",),
    "engine.options": ("Given",),
    "engine.outputs": ("Writing",),
    "engine.pickling": ("_cache_again", "_code_from"),
    "engine.planner": ("Program",),
    "engine.plugin": ("_load_map", "_load_reduction"),
    "engine.readers.csv_cells": ("Column",),
    "engine.readers.csv_format": ("Csv",),
    "engine.readers.lines": ("JsonLines", "Lines"),
    "engine.readers.parquet": ("Parquet",),
    "engine.readers.whole": ("OwnFormat", "WholeFiles"),
    "engine.reducers": ("BuiltinReducer", "Top"),
    "engine.reduction": ("Reduction", "_itself"),
    "engine.writers.columns": ("ShapeFinder",),
    "functions": ("Plugin",),
    "model.failures": ("CartwheelError",),
}

_Fold = IntEnum("_Fold", ["NONE", "COUNT", "SUM", "MEAN", "MIN", "MAX", "TOP"], start=0)


def _reducer(fold: _Fold, keep: int, rank: Any) -> Any:
    if fold is _Fold.NONE:
        return None
    reducer = resolve(fold.name.title())
    return reducer(keep, rank) if fold is _Fold.TOP else reducer


def _grouping(fold: _Fold, keep: int, rank: Any, **others: Any) -> Any:
    return resolve("Grouping")(aggregator=_reducer(fold, keep, rank), **others)


def _find_no_shape(**_: Any) -> NoReturn:
    """Only a replay gets here: a master plans such a job again before it runs any of its tasks."""
    raise PluginError("this task found a table's columns for Cartwheel 0.1.0. Resume its job")


def _upgraded_by(upgrade: Callable[..., Any]) -> type:
    """Stand in for a class whose attributes have changed. `upgrade` takes the old ones."""

    class Upgraded:
        def __setstate__(self, state: dict[str, Any]) -> None:
            current = upgrade(**state)
            vars(self).update(vars(current))
            self.__class__ = type(current)

    return Upgraded


_CHANGED = {
    "BuiltinReducer": _upgraded_by(_reducer),
    "Fold": _Fold,
    "Grouping": _upgraded_by(_grouping),
    "ShapeFinder": _find_no_shape,
    "Writing": _upgraded_by(lambda shape, **others: resolve("Writing")(schema=shape, **others)),
}


class _Importer:
    """A finder and loader. Its base classes in importlib.abc would be slow to import."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != "cartwheel" or module not in _MODULES:
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for name in _MODULES[module.__name__.removeprefix("cartwheel.")]:
            setattr(module, name, _CHANGED.get(name) or resolve(name.removeprefix("_")))


def install_import_hook() -> None:
    """Put the hook last, so that it is asked only for modules that no longer exist."""
    sys.meta_path.append(_Importer())
