"""NumPy's numeric arrays and scalars as bytes. Nothing here runs unless a job emits one.

The bytes are a header, the length of each dimension, and the elements in C order.
"""

import functools
import importlib
import struct
import sys
from typing import Any

_SCALAR, _READ_ONLY, _WRITABLE = range(3)
_HEADER = struct.Struct("<BB4s")  # one of those three, the number of dimensions, the dtype


def array_bytes(value: Any) -> bytes | None:
    """Return None for anything but a plain numeric array in C order, or such a scalar."""
    numpy = sys.modules.get("numpy")
    if numpy is None:
        return None
    if type(value) is numpy.ndarray and value.flags.c_contiguous:
        form = _WRITABLE if value.flags.writeable else _READ_ONLY
    elif isinstance(value, numpy.generic) and type(value) is value.dtype.type:
        form = _SCALAR
    else:
        return None
    dtype = value.dtype
    if dtype.kind not in "biufc" or not dtype.isnative or dtype.metadata is not None:
        return None
    header = _HEADER.pack(form, value.ndim, _name_of(dtype))
    return b"".join([header, struct.pack(f"<{value.ndim}Q", *value.shape), value.data])


@functools.cache
def _name_of(dtype: Any) -> bytes:
    return str(dtype.str).ljust(4).encode()


def read_array(data: bytes) -> Any:
    numpy = sys.modules.get("numpy") or importlib.import_module("numpy")
    form, dimensions, dtype = _HEADER.unpack_from(data)
    elements = numpy.frombuffer(data, dtype.rstrip(), -1, _HEADER.size + 8 * dimensions)
    if form == _SCALAR:
        return elements[0]
    array = elements.reshape(struct.unpack_from(f"<{dimensions}Q", data, _HEADER.size)).copy()
    if form == _READ_ONLY:
        array.flags.writeable = False
    return array
