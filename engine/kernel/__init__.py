"""The hot loops: encoding, grouping, folding, sorting, merging and writing text.

`native` is the Cython build. `reference` does the same in plain Python: it is the specification,
the oracle in tests, and what runs where there was no compiler.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

_NATIVE = "cartwheel.engine.kernel.native"
IS_NATIVE = find_spec(_NATIVE) is not None

if IS_NATIVE and not TYPE_CHECKING:
    _kernel = import_module(_NATIVE)
else:
    from cartwheel.engine.kernel import reference as _kernel

BlockWriter = _kernel.BlockWriter
CsvParser = _kernel.CsvParser
Grouper = _kernel.Grouper
JsonParser = _kernel.JsonParser
Mapper = _kernel.Mapper
Merger = _kernel.Merger
RowSink = _kernel.RowSink
Sink = _kernel.Sink
TextWriter = _kernel.TextWriter
arrow_rows = _kernel.arrow_rows
arrow_values = _kernel.arrow_values
columns_of = _kernel.columns_of
crc32 = _kernel.crc32
csv_lines = _kernel.csv_lines
joined_blocks = _kernel.joined_blocks
json_lines = _kernel.json_lines
read_pairs = _kernel.read_pairs
routing_key_at = _kernel.routing_key_at
split_after_ends = _kernel.split_after_ends
split_lines = _kernel.split_lines
unlike_earlier = _kernel.unlike_earlier
