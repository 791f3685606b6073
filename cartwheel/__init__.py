"""MapReduce for plain Python.

Names are imported when first used: a plugin that wants `Sum` must not pay for gRPC, which its venv
does not even have.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cartwheel.api import Client as Client
    from cartwheel.api import submit as submit
    from cartwheel.client.summary import JobFailed as JobFailed
    from cartwheel.client.summary import JobRefused as JobRefused
    from cartwheel.client.summary import Summary as Summary
    from cartwheel.engine.api.aggregate import Aggregate as Aggregate
    from cartwheel.engine.api.flow import Data as Data
    from cartwheel.engine.api.flow import Files as Files
    from cartwheel.engine.api.items import Items as Items
    from cartwheel.engine.api.reducers import Count as Count
    from cartwheel.engine.api.reducers import CountDistinct as CountDistinct
    from cartwheel.engine.api.reducers import Max as Max
    from cartwheel.engine.api.reducers import Mean as Mean
    from cartwheel.engine.api.reducers import Min as Min
    from cartwheel.engine.api.reducers import Quantile as Quantile
    from cartwheel.engine.api.reducers import Sum as Sum
    from cartwheel.engine.api.reducers import Top as Top
    from cartwheel.engine.api.step import step as step
    from cartwheel.engine.counters import count as count
    from cartwheel.engine.readers.csv.reader import Csv as Csv
    from cartwheel.engine.readers.lines import JsonLines as JsonLines
    from cartwheel.engine.readers.lines import Lines as Lines
    from cartwheel.engine.readers.parquet.reader import Parquet as Parquet
    from cartwheel.engine.readers.paths import Paths as Paths
    from cartwheel.engine.readers.tsv import Tsv as Tsv
    from cartwheel.engine.readers.whole_files import WholeFiles as WholeFiles
    from cartwheel.function_plugin import Plugin as Plugin
    from cartwheel.model.errors import CartwheelError as CartwheelError

# The same names as above, which only type checkers read
_NAMES_BY_MODULE = {
    "api": ("Client", "submit"),
    "client.summary": ("JobFailed", "JobRefused", "Summary"),
    "engine.api.aggregate": ("Aggregate",),
    "engine.api.flow": ("Data", "Files"),
    "engine.api.items": ("Items",),
    "engine.api.reducers": (
        "Count",
        "CountDistinct",
        "Max",
        "Mean",
        "Min",
        "Quantile",
        "Sum",
        "Top",
    ),
    "engine.api.step": ("step",),
    "engine.counters": ("count",),
    "engine.readers.csv.reader": ("Csv",),
    "engine.readers.lines": ("JsonLines", "Lines"),
    "engine.readers.parquet.reader": ("Parquet",),
    "engine.readers.paths": ("Paths",),
    "engine.readers.tsv": ("Tsv",),
    "engine.readers.whole_files": ("WholeFiles",),
    "function_plugin": ("Plugin",),
    "model.errors": ("CartwheelError",),
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name

    def __getattr__(name: str) -> Any:
        if name == "__all__":  # inside a job, that is only the engine's names
            can_submit = find_spec("cartwheel.api") is not None
            return [n for n, m in _MODULE_OF.items() if can_submit or m.startswith("engine")]
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'cartwheel' has no attribute {name!r}")
        try:
            module = import_module(f"cartwheel.{_MODULE_OF[name]}")
        except ModuleNotFoundError as error:
            if not str(error.name).startswith("cartwheel."):
                raise
            raise ImportError(
                f"cartwheel.{name} submits jobs, and is not there inside one. "
                'Move its use under `if __name__ == "__main__":`'
            ) from None
        globals()[name] = getattr(module, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted(_MODULE_OF)
