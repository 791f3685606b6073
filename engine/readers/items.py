"""The stored form of `Items`, and the format that reads it.

    pickle ...   one for each item, so that a task loads only its own
    index        the offset of each, and of the index itself (u64 each)
    footer       the number of items (u64)

All is little-endian. A range of these bytes stands for that share of the items.
"""

import inspect
import os
import pickle
import struct
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple

from cartwheel.engine.errors import InputError, PluginError, note_place
from cartwheel.engine.readers.base import InputFormat, ReadContext
from cartwheel.engine.serialization.pickler import Pickler, captured
from cartwheel.model.job.inputs import InputFile
from cartwheel.model.limits import LIMITS, KiB, MiB

_OFFSET = struct.Struct("<Q")
_BATCH_BYTES = 64 * KiB
_PLAIN = {type(None), bool, int, float, str, bytes}
_PYTHON = "{}.{}".format(*sys.version_info)


class Packed(NamedTuple):
    data: bytes
    items: int
    # The version of Python that they need, if they hold functions or classes
    python: str
    functions: tuple[str, ...]


def pack(items: Iterable[Any]) -> Packed:
    python = ""
    functions: set[str] = set()

    class NoticingCode(Pickler):
        def reducer_override(self, part: Any) -> Any:
            nonlocal python
            python = _PYTHON if type(part) is CodeType else python
            if inspect.isroutine(part):
                functions.add(getattr(part, "__name__", ""))
            return super().reducer_override(part)

    data, index = bytearray(), bytearray(_OFFSET.pack(0))
    count = 0
    for count, item in enumerate(items, 1):
        is_plain = type(item) in _PLAIN
        data += (
            pickle.dumps(item, 5) if is_plain else captured(item, NoticingCode, f"item {count - 1}")
        )
        index += _OFFSET.pack(len(data))
        if count > LIMITS.items or len(data) + len(index) > LIMITS.closure_bytes:
            raise PluginError(
                f"Items may have {LIMITS.items:,} items, of {LIMITS.closure_bytes // MiB} MiB in "
                "all. Make each item a range of the work, or write them to a file"
            )
    return Packed(
        bytes(data + index + _OFFSET.pack(count)), count, python, tuple(sorted(functions))
    )


@dataclass(frozen=True)
class StoredItems(InputFormat):
    """Each record is a `(position, item)`."""

    unit = "item"

    def check(self, file: InputFile) -> None:
        if file.pickled_by not in ("", _PYTHON):
            raise InputError(
                f"{file.source} holds functions or classes of Python {file.pickled_by}, which "
                f"cannot go to the workers' Python {_PYTHON}. Make the items plain data"
            )

    def is_splittable(self, file: InputFile, encoding: str) -> bool:
        return True

    def value_of(self, record: Any) -> Any:
        return record[1]

    def costly_records(self, files: Sequence[InputFile]) -> int:
        return sum(file.items or 0 for file in files)

    def read(self, context: ReadContext) -> None:
        raw, span = context.raw, context.file_range
        footer_at = raw.seek(-_OFFSET.size, os.SEEK_END)
        (count,) = _OFFSET.unpack(raw.read())
        first, end = (
            (byte * count + span.file.size // 2) // span.file.size
            for byte in (span.start, span.end)
        )
        raw.seek(footer_at - _OFFSET.size * (count + 1 - first))
        offsets = struct.unpack(f"<{end - first + 1}Q", raw.read(_OFFSET.size * (end - first + 1)))
        raw.seek(offsets[0])
        batch: list[tuple[int, Any]] = []
        batch_at = offsets[0]
        for position, (start, stop) in enumerate(pairwise(offsets), first):
            try:
                batch.append((position, pickle.loads(raw.read(stop - start))))
            except Exception as error:
                if batch:  # which may be all that the job wants
                    context.emit(batch, batch[0][0].__add__, to_come=end - position)
                note_place(error, f"while loading {context.place(position)}")
                raise
            if stop - batch_at >= _BATCH_BYTES or position + 1 == end:
                context.emit(batch, batch[0][0].__add__, to_come=end - position - 1)
                batch, batch_at = [], stop
