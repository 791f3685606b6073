"""Reads the pairs of an earlier job that had no output, which the client has copied into a run."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cartwheel.engine.errors import InputError, PluginError
from cartwheel.engine.kernel import read_pairs
from cartwheel.engine.readers.base import InputFormat, ReadContext
from cartwheel.engine.readers.lines import Lines
from cartwheel.engine.serialization.results import ClassNotSent, unpickling_in_a_task
from cartwheel.engine.shuffle.run_file import DamagedRun, blocks_beginning_in, read_blocks
from cartwheel.model.job.inputs import InputFile


def are_stored_pairs(files: Sequence[InputFile], format: object) -> bool:
    """Whether an input is a job's pairs. Those are refused unless `format` is the default."""
    if not any(file.pickled_by for file in files):
        return False
    if format != Lines():
        raise PluginError(
            f"the input {files[0].source} is pairs of Python objects, which no input format "
            "reads. Leave out the format, to get each key and value, or give that job an output"
        )
    return True


def as_pair(source: str, pair: tuple[Any, Any]) -> list[tuple[Any, Any]]:
    """The map that follows `StoredPairs`, since a format's records have their source as the key."""
    return [pair]


@dataclass(frozen=True)
class StoredPairs(InputFormat):
    """Each record is a `(key, value)`."""

    unit = ""

    def is_splittable(self, file: InputFile, encoding: str) -> bool:
        return True

    def read(self, context: ReadContext) -> None:
        file, span = context.file, context.file_range
        try:
            start, end = blocks_beginning_in(context.raw, file.size, span.start, span.end)
            # These have no use but the classes in them, and are read only if one is lacking.
            earlier = read_blocks(context.raw, 0, start)
            number = start  # A pair takes a byte or more, so no two tasks use the same number.
            with unpickling_in_a_task(file.pickled_by == "{}.{}".format(*sys.version_info)):
                for block in read_blocks(context.raw, start, end):
                    at = context.raw.tell()
                    pairs = _pairs_in(block, earlier)
                    context.emit(pairs, number.__add__, at)
                    number += len(pairs)
        except DamagedRun as error:
            raise InputError(f"the copy of {file.source} is damaged: {error}") from None


def _pairs_in(block: bytes, earlier: Iterator[bytes]) -> list[tuple[Any, Any]]:
    """Decode a block. A class travels with its first instance, which may be in an earlier one."""
    while True:
        try:
            return read_pairs(block)
        except ClassNotSent as lacking:
            while not lacking.has_come:
                read_pairs(next(earlier))
