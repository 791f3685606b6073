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
    """A few arrays that have the same exact sum."""
    numpy = sys.modules["numpy"]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise PluginError(f"arrays of different shapes cannot be added: {sorted(shapes)}")
    ints = [array.astype(object) for array in arrays if array.dtype.kind != "f"]
    floats = [array for array in arrays if array.dtype.kind == "f"]
    parts = [numpy.asarray(sum(ints), dtype=object)] * bool(ints)
    return parts + (_float_parts(numpy, numpy.array(floats, dtype=float)) if floats else [])


def _float_parts(numpy: Any, rows: Any) -> list[Any]:
    """By Rump's extraction: each pass peels off leading bits that can be added with no rounding."""
    is_finite = numpy.isfinite(rows)
    with numpy.errstate(invalid="ignore"):
        odd = numpy.where(is_finite, 0.0, rows).sum(axis=0)
    huge = numpy.where(is_finite & (abs(rows) >= _LARGEST_FLOAT), rows, 0.0)
    rows = numpy.where(is_finite, rows, 0.0) - huge
    parts = [odd] * bool(odd.any()) + [row for row in huge if row.any()]
    headroom = (len(rows) + 2).bit_length()
    while rows.any() or not parts:
        scale = numpy.ldexp(1.0, numpy.frexp(abs(rows).max(axis=0))[1] + headroom)
        leading = (rows + scale) - scale
        parts.append(leading.sum(axis=0))
        rows = rows - leading
    return [numpy.asarray(part) for part in parts]


def finish(arrays: Sequence[Any], finish_one: Callable[[Sequence[Any]], Any]) -> Any:
    """Floats come out as float64. Ints come out as int64, unless they are too large for it."""
    numpy, parts = sys.modules["numpy"], compact(arrays)
    totals = [
        finish_one(column) for column in zip(*(p.ravel().tolist() for p in parts), strict=True)
    ]
    is_float = any(isinstance(total, float) for total in totals) or parts[-1].dtype.kind == "f"
    fits = is_float or all(-(1 << 63) <= total < 1 << 63 for total in totals)
    return numpy.array(totals, float if is_float else "int64" if fits else object).reshape(
        parts[0].shape
    )
