"""The names by which stored pickles refer to our classes and functions.

Pickles outlive a release: in journals, in runs and in published wheels. So they name only `resolve`
in this module, which must stay where it is, and pass it a public name or a key of `PLACES`. When
something in `PLACES` moves or is renamed, change its value. Never change or remove a key.

An instance's attributes are stored by name too, so a new one needs a default on its class.
"""

import functools
import importlib
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from cartwheel.engine import own_cloudpickle

PLACES = {
    "Column": "cartwheel.engine.readers.columns:Column",
    "ColumnType": "cartwheel.engine.tables.column_types:ColumnType",
    "Filter": "cartwheel.engine.api.filters:Filter",
    "Findings": "cartwheel.engine.tables.findings:Findings",
    "Function": "cartwheel.engine.api.user_function:UserFunction",
    "Given": "cartwheel.engine.api.plugin_options:GivenOptions",
    "Grouping": "cartwheel.engine.kernel.grouping:Grouping",
    "Join": "cartwheel.engine.api.joins:Join",
    "Keying": "cartwheel.engine.api.joins:Keying",
    "NewFields": "cartwheel.engine.api.joins:NewFields",
    "NoneKeys": "cartwheel.engine.api.joins:NoneKeys",
    "Observed": "cartwheel.engine.tables.observed:Observed",
    "OwnFormat": "cartwheel.engine.readers.whole_files:OwnFormat",
    "PartitionsFound": "cartwheel.engine.writers.partitioned_chunks:PartitionsFound",
    "Program": "cartwheel.engine.program:Program",
    "Reduction": "cartwheel.engine.api.shuffle_spec:Reduction",
    "Spread": "cartwheel.model.execution.layout:Spread",
    "StoredItems": "cartwheel.engine.readers.items:StoredItems",
    "StoredPairs": "cartwheel.engine.readers.stored_pairs:StoredPairs",
    "Writing": "cartwheel.engine.writers.base:WriterOptions",
    "as_pair": "cartwheel.engine.readers.stored_pairs:as_pair",
    "by_partition": "cartwheel.engine.writers.partitioned_chunks:by_partition",
    "cache_again": "cartwheel.engine.serialization.pickler:_cache_again",
    "class_of": "cartwheel.engine.serialization.results:_class_of",
    "cloudpickle": "cartwheel.engine:own_cloudpickle",
    "cloudpickle._make_function": "cartwheel.engine.serialization.for_pools:make_function",
    "code_from": "cartwheel.engine.serialization.pickler:_code_from",
    "first_of_each": "cartwheel.engine.api.joins:first_of_each",
    "itself": "cartwheel.engine.api.shuffle_spec:_itself",
    "load": "cartwheel.engine.serialization.notebook:load",
    "load_map": "cartwheel.engine.api.plugin_loader:_load_map",
    "load_reduction": "cartwheel.engine.api.plugin_loader:_load_reduction",
    "named_tuple": "cartwheel.engine.kernel.named_tuples:named_tuple",
    "unwrapped": "cartwheel.engine.api.flow:_unwrapped",
    "wrapped": "cartwheel.engine.api.flow:_wrapped",
}

_CLOUDPICKLE = own_cloudpickle.Pickler.__module__


@functools.cache
def resolve(name: str) -> Any:
    """Return what a stable name stands for. Attributes may follow it, after dots."""
    first, *attributes = [name] if name in PLACES else name.split(".")
    # Not by pkgutil.resolve_name, which compiles a pattern in each task process.
    module, _, inside = PLACES.get(first, f"cartwheel:{first}").partition(":")
    path = [*inside.split("."), *attributes]
    return functools.reduce(getattr, path, importlib.import_module(module))


def stable_name(item: object) -> str | None:
    """Return the stable name of a class or function, or None if it has none."""
    if not isinstance(item, type | FunctionType):
        return None
    module = str(item.__module__)
    name = item.__name__
    if module == _CLOUDPICKLE:
        # A job that uses cloudpickle's public functions itself must get those of its own version.
        is_helper = name.startswith("_") or name.endswith("subimport")
        return f"cloudpickle.{name}" if is_helper else None
    if not module.startswith("cartwheel."):
        return None
    return next((stable for stable in _candidates(name) if resolve(stable) is item), None)


@functools.cache
def _candidates(name: str) -> list[str]:
    # A public name may be an instance, as Sum is of _Sum.
    if (public := name.removeprefix("_")) in dir(sys.modules["cartwheel"]):
        return [public, f"{public}.__class__"]
    return [stable for stable, place in PLACES.items() if place.endswith(f":{name}")]


def reduce_by_stable_name(item: object) -> tuple[Callable[[str], Any], tuple[str]] | None:
    """Return what a pickler's `reducer_override` must return for an item with a stable name."""
    name = stable_name(item)
    return None if name is None else (resolve, (name,))
