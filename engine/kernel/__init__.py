"""The hot loops: encoding, grouping, folding, sorting, merging and writing text.

`native` is the Cython build. `reference` does the same in plain Python: it is the specification,
the oracle in tests, and what runs where there was no compiler.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING

IS_NATIVE = find_spec("cartwheel.engine.kernel.native") is not None

if IS_NATIVE and not TYPE_CHECKING:
    from cartwheel.engine.kernel.native import (
        BlockWriter,
        Grouper,
        Mapper,
        Merger,
        Sink,
        TextWriter,
        crc32,
        joined_blocks,
        read_pairs,
        routing_key_at,
        split_lines,
    )
else:
    from cartwheel.engine.kernel.reference import (
        BlockWriter,
        Grouper,
        Mapper,
        Merger,
        Sink,
        TextWriter,
        crc32,
        joined_blocks,
        read_pairs,
        routing_key_at,
        split_lines,
    )

__all__ = [
    "IS_NATIVE",
    "BlockWriter",
    "Grouper",
    "Mapper",
    "Merger",
    "Sink",
    "TextWriter",
    "crc32",
    "joined_blocks",
    "read_pairs",
    "routing_key_at",
    "split_lines",
]
