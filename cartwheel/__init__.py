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
    from cartwheel.client.results import JobFailed as JobFailed
    from cartwheel.client.results import JobRefused as JobRefused
    from cartwheel.client.results import Summary as Summary
    from cartwheel.engine.counters import count as count
    from cartwheel.engine.flow import Data as Data
    from cartwheel.engine.flow import Files as Files
    from cartwheel.engine.readers.csv_format import Csv as Csv
    from cartwheel.engine.readers.lines import JsonLines as JsonLines
    from cartwheel.engine.readers.lines import Lines as Lines
    from cartwheel.engine.readers.parquet import Parquet as Parquet
    from cartwheel.engine.readers.whole import WholeFiles as WholeFiles
    from cartwheel.engine.reducers import Count as Count
    from cartwheel.engine.reducers import Max as Max
    from cartwheel.engine.reducers import Mean as Mean
    from cartwheel.engine.reducers import Min as Min
    from cartwheel.engine.reducers import Sum as Sum
    from cartwheel.engine.reducers import Top as Top
    from cartwheel.functions import Plugin as Plugin
    from cartwheel.model.failures import CartwheelError as CartwheelError

_NAMES_BY_MODULE = {
    "api": ("Client", "submit"),
    "client.results": ("JobFailed", "JobRefused", "Summary"),
    "engine.counters": ("count",),
    "engine.flow": ("Data", "Files"),
    "engine.readers.csv_format": ("Csv",),
    "engine.readers.lines": ("JsonLines", "Lines"),
    "engine.readers.parquet": ("Parquet",),
    "engine.readers.whole": ("WholeFiles",),
    "engine.reducers": ("Count", "Max", "Mean", "Min", "Sum", "Top"),
    "functions": ("Plugin",),
    "model.failures": ("CartwheelError",),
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
