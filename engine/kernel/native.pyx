# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: auto_pickle=False, infer_types=False
"""The kernel in C. twin.py specifies each public name; here the comments are about speed.

It is one module, so that the compiler can inline across its files.
"""

include "python.pxi"
include "buffers.pxi"
include "crc.pxi"
include "keys.pxi"
include "values.pxi"
include "sort.pxi"
include "sinks.pxi"
include "lines.pxi"
include "text.pxi"
include "blocks.pxi"
include "sums.pxi"
include "groups.pxi"
include "pages.pxi"
include "table.pxi"
include "grouper.pxi"
include "merger.pxi"
