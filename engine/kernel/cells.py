"""Converts what a plugin emits to the plain types that a table's cells have."""

import dataclasses
import enum
import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel.scalars import is_numpys_own, plain_scalar, unpacked_array
from cartwheel.engine.kernel.value_sequence import ValueSequence
from cartwheel.model.limits import LIMITS

_NUMPY_SCALARS: dict[str, Callable[[Any], Any]] = {"b": bool, "i": int, "u": int, "f": float}


@functools.lru_cache(1024)
def record_fields(cls: Any) -> tuple[str, ...] | None:
    """Return the fields of a dataclass or a pydantic model, or None for any other class."""
    if not issubclass(cls, enum.Enum) and dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    if hasattr(cls, "__pydantic_serializer__") and hasattr(cls, "model_fields"):
        return tuple(name for name, field in cls.model_fields.items() if not field.exclude)
    return None


def is_record(item: Any) -> bool:
    """Return whether it spreads over columns by name."""
    return isinstance(item, dict) or record_fields(item.__class__) is not None


def is_batch(item: Any) -> bool:
    """Return whether it is an Arrow batch or table, or a data frame that can give one."""
    return conversion_of(item.__class__) is unconverted_batch


def plain_cell(item: Any) -> Any:
    """Return it as a plain scalar, a list or a dict, without looking inside those.

    What has no such form is returned as it is.
    """
    if type(item) is list or type(item) is dict:
        return item
    if is_record(item):
        return fields_in(item)
    if _is_array_of_numbers(item):
        return item.tolist()
    item = plain_scalar(unpacked_array(item))
    if is_record(item):  # an enum's value
        return fields_in(item)
    return list(item) if isinstance(item, list | tuple | ValueSequence) else item


def fields_in(record: Any) -> dict[Any, Any]:
    if isinstance(record, dict):
        return dict(record.items())
    extra = getattr(record, "__pydantic_extra__", None) or {}
    names = record_fields(record.__class__) or ()
    return {name: getattr(record, name) for name in names} | extra


def unconverted_batch(batch: Any) -> Any:
    return batch


def _is_array_of_numbers(item: Any) -> bool:
    numpy = sys.modules.get("numpy")
    if numpy is None or not (isinstance(item, numpy.ndarray) and is_numpys_own(item)):
        return False
    return item.dtype.kind in _NUMPY_SCALARS and item.itemsize <= 8


@functools.lru_cache(1024)
def conversion_of(cls: Any) -> tuple[str, ...] | Callable[[Any], Any]:
    """Return how to do what `plain_cell` does without running Python code, where there is a way.

    That is the names of a record's attributes, or a built-in function. Otherwise it is a function
    of this module, which also tells records and batches from the rest.
    """
    if issubclass(cls, dict):
        return fields_in
    if (names := record_fields(cls)) is not None:
        takes_extras = getattr(cls, "model_config", {}).get("extra") == "allow"
        return fields_in if takes_extras else names
    if hasattr(cls, "__arrow_c_stream__") and hasattr(cls, "columns"):
        return unconverted_batch
    if issubclass(cls, enum.Enum):
        return operator.attrgetter("_value_")
    if issubclass(cls, list | tuple | ValueSequence):
        return list
    if (numpy := sys.modules.get("numpy")) and issubclass(cls, numpy.number | numpy.bool_):
        dtype = numpy.dtype(cls)
        return _NUMPY_SCALARS.get(dtype.kind, plain_cell) if dtype.itemsize <= 8 else plain_cell
    return plain_cell


def too_deep() -> PluginError:
    return PluginError(
        f"a cell may nest at most {LIMITS.cell_depth} lists and dicts deep, and may not hold itself"
    )
