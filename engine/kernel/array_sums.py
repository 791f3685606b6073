"""Exact sums of NumPy arrays, element by element. Nothing here runs unless a job emits one."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from cartwheel.engine.errors import PluginError, type_name
from cartwheel.engine.kernel.scalars import is_numpys_own

_LARGEST_FLOAT = 1e280  # beyond it, the splitting below could overflow


def is_array(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray)


def checked(array: Any) -> Any:
    if hasattr(array, "mask") or not is_numpys_own(array):
        raise PluginError(f"Sum and Mean add plain arrays, not a {type_name(array)}. Convert it")
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise PluginError(
            f"Sum and Mean add plain arrays of ints or floats, not this {array.dtype} one"
        )
    return sys.modules["numpy"].asarray(array)


def compact(arrays: Sequence[Any]) -> list[Any]:
    """Return a few arrays that have the same exact sum."""
    numpy = sys.modules["numpy"]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise PluginError(f"arrays of different shapes cannot be added: {sorted(shapes)}")
    ints = [array.astype(object) for array in arrays if array.dtype.kind != "f"]
    floats = [array for array in arrays if array.dtype.kind == "f"]
    parts = [numpy.asarray(sum(ints), dtype=object)] if ints else []
    return parts + (_float_parts(numpy, numpy.array(floats, dtype=float)) if floats else [])


def _float_parts(numpy: Any, rows: Any) -> list[Any]:
    """Sum by Rump's extraction: each pass peels off leading bits that add up without rounding."""
    is_finite = numpy.isfinite(rows)
    with numpy.errstate(invalid="ignore"):
        non_finite = numpy.where(is_finite, 0.0, rows).sum(axis=0)
    huge = numpy.where(is_finite & (abs(rows) >= _LARGEST_FLOAT), rows, 0.0)
    rows = numpy.where(is_finite, rows, 0.0) - huge
    parts = [row for row in (non_finite, *huge) if row.any()]
    headroom = (len(rows) + 2).bit_length()
    while rows.any() or not parts:
        scale = numpy.ldexp(1.0, numpy.frexp(abs(rows).max(axis=0))[1] + headroom)
        leading = (rows + scale) - scale
        parts.append(leading.sum(axis=0))
        rows = rows - leading
    return [numpy.asarray(part) for part in parts]


def finish(arrays: Sequence[Any], finish_one: Callable[[Sequence[Any]], Any]) -> Any:
    """Return the sum as float64, as int64, or as Python ints if they are too large for that."""
    numpy = sys.modules["numpy"]
    parts = compact(arrays)
    totals = [
        finish_one(column) for column in zip(*(p.ravel().tolist() for p in parts), strict=True)
    ]
    is_float = any(isinstance(total, float) for total in totals) or parts[-1].dtype.kind == "f"
    fits = is_float or all(-(1 << 63) <= total < 1 << 63 for total in totals)
    dtype = float if is_float else "int64" if fits else object
    return numpy.array(totals, dtype).reshape(parts[0].shape)
