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
def record_fields(cls: type) -> tuple[str, ...] | None:
    """Return the fields of a dataclass or a pydantic model, or None for any other class."""
    if dataclasses.is_dataclass(cls):
        return (
            None if issubclass(cls, enum.Enum) else tuple(f.name for f in dataclasses.fields(cls))
        )
    if hasattr(cls, "__pydantic_serializer__") and hasattr(cls, "model_fields"):
        return tuple(name for name, field in cls.model_fields.items() if not field.exclude)
    return None


def is_record(item: object) -> bool:
    """Return whether it spreads over columns by name."""
    return isinstance(item, dict) or record_fields(type(item)) is not None  # type: ignore[arg-type]


def is_batch(item: object) -> bool:
    """Return whether it is an Arrow batch or table, or a data frame that can give one."""
    cls = type(item)
    return hasattr(cls, "__arrow_c_stream__") and hasattr(cls, "columns")


def plain_cell(item: Any) -> Any:
    """Return it as a plain scalar, a list or a dict, without looking inside those.

    What has no such form is returned as it is.
    """
    if type(item) is list or type(item) is dict:
        return item
    if (names := record_fields(type(item))) is not None:  # type: ignore[arg-type]
        extra = getattr(item, "__pydantic_extra__", None) or {}
        return {name: getattr(item, name) for name in names} | extra
    if _is_array_of_numbers(item):
        return item.tolist()
    item = plain_scalar(unpacked_array(item))
    if isinstance(item, list | tuple | ValueSequence):
        return list(item)
    return dict(item.items()) if isinstance(item, dict) else item


def _is_array_of_numbers(item: Any) -> bool:
    numpy = sys.modules.get("numpy")
    if numpy is None or not (isinstance(item, numpy.ndarray) and is_numpys_own(item)):
        return False
    return item.dtype.kind in _NUMPY_SCALARS and item.itemsize <= 8


def conversion_of(cls: type) -> tuple[str, ...] | Callable[[Any], Any]:
    """Return how to do what `plain_cell` does without running Python code, where there is a way.

    That is the names of a record's attributes, or a built-in function.
    """
    takes_extras = getattr(cls, "model_config", {}).get("extra") == "allow"
    if (names := record_fields(cls)) is not None:
        return plain_cell if takes_extras else names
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
