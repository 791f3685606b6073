# zlib's CRC-32, by the instructions that Linux's zlib often does not use.

import zlib

cdef extern from "cython/crc.h":
    bint has_crc_instructions()
    uint32_t crc_by_instructions(Bytes, size_t, uint32_t)

cdef bint HAS_CRC_INSTRUCTIONS = has_crc_instructions()


cdef int64_t crc_of(Span source, uint32_t value) except -1:
    if not HAS_CRC_INSTRUCTIONS:
        return zlib.crc32(as_bytes(source), value)
    return crc_by_instructions(source.data, source.size, value)


def _crc32_by_instructions(data, uint32_t value=0):
    return crc_of(span_of(data), value) if PyBytes_CheckExact(data) else zlib.crc32(data, value)


crc32 = _crc32_by_instructions if HAS_CRC_INSTRUCTIONS else zlib.crc32
