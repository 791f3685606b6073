"""INT96, Spark's and Hive's timestamp, which spans more than either of Arrow's nearest types.

Nanoseconds end in 1677 and 2262, and pyarrow wraps around past them. Microseconds drop digits.
"""

import importlib
from collections.abc import Iterator
from typing import Any

from cartwheel.engine.errors import InputError
from cartwheel.model.job.inputs import InputFile

_MOST_MICROSECONDS = (1 << 63) // 1000 - 1


def exact(name: str, in_micros: Any, in_nanos: Any, file: InputFile) -> Any:
    """Return whichever of the two readings of a column has lost nothing."""
    compute = importlib.import_module("pyarrow.compute")
    has_digits = is_far = False
    for micros, nanos in zip(_leaves(in_micros), _leaves(in_nanos), strict=True):
        if micros.type != nanos.type:
            counts = micros.cast("int64")
            # This product wraps around just as the nanoseconds did.
            has_digits |= not compute.multiply(counts, 1000).equals(nanos.cast("int64"))
            is_far |= (compute.max(compute.abs(counts)).as_py() or 0) > _MOST_MICROSECONDS
    if has_digits and is_far:
        raise InputError(
            f"{file.source} has both nanoseconds and years outside 1678 to 2261 in its column "
            f"{name!r}, and no type holds both. Leave it out, or have it written in microseconds"
        )
    return in_nanos if has_digits else in_micros


def _leaves(array: Any) -> Iterator[Any]:
    if not array.type.num_fields:
        yield array
    else:
        is_struct = importlib.import_module("pyarrow").types.is_struct(array.type)
        for inner in array.flatten() if is_struct else [array.values]:
            yield from _leaves(inner)
