# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: auto_pickle=False, infer_types=False
"""The kernel in C. reference.py specifies each public name; here the comments are about speed.

It is one module, so that the compiler can inline across its files.
"""

include "cython/python.pxi"
include "cython/buffers.pxi"
include "cython/scalars.pxi"
include "cython/crc.pxi"
include "cython/memo.pxi"
include "cython/keys.pxi"
include "cython/scalar_keys.pxi"
include "cython/values.pxi"
include "cython/scalar_values.pxi"
include "cython/classes.pxi"
include "cython/value_sequence.pxi"
include "cython/sort.pxi"
include "cython/sinks.pxi"
include "cython/lines.pxi"
include "cython/json.pxi"
include "cython/text_scalars.pxi"
include "cython/text_json.pxi"
include "cython/text.pxi"
include "cython/text_csv.pxi"
include "cython/blocks.pxi"
include "cython/sums.pxi"
include "cython/groups.pxi"
include "cython/pages.pxi"
include "cython/table.pxi"
include "cython/grouper.pxi"
include "cython/merger.pxi"
include "cython/arrow.pxi"
