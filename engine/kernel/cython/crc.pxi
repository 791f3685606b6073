# zlib's CRC-32. Arm has an instruction for it, which Linux's zlib often does not use.

import zlib

cdef extern from *:
    """
    #if defined(__aarch64__) && defined(__linux__)
    #include <sys/auxv.h>
    #define has_crc_instruction() (getauxval(AT_HWCAP) & HWCAP_CRC32)
    static inline uint32_t crc_step(uint32_t crc, uint64_t word) {
        __asm__(".arch_extension crc\\ncrc32x %w0, %w0, %x1" : "+r"(crc) : "r"(word));
        return crc;
    }
    static inline uint32_t crc_byte_step(uint32_t crc, uint32_t byte) {
        __asm__(".arch_extension crc\\ncrc32b %w0, %w0, %w1" : "+r"(crc) : "r"(byte));
        return crc;
    }
    #else
    #define has_crc_instruction() 0
    #define crc_step(crc, word) 0
    #define crc_byte_step(crc, byte) 0
    #endif
    """
    bint has_crc_instruction()
    uint32_t crc_step(uint32_t, uint64_t)
    uint32_t crc_byte_step(uint32_t, uint32_t)


cdef bint HAS_CRC_INSTRUCTION = has_crc_instruction() != 0


cdef int64_t crc_of(Span source, uint32_t value) except -1:
    cdef uint32_t crc = ~value
    cdef size_t index
    if not HAS_CRC_INSTRUCTION:
        return zlib.crc32(as_bytes(source), value)
    for index in range(source.size // 8):
        crc = crc_step(crc, load8(source.data + 8 * index))
    for index in range(source.size // 8 * 8, source.size):
        crc = crc_byte_step(crc, source.data[index])
    return <uint32_t>~crc


def _crc32_by_instruction(data, uint32_t value=0):
    return crc_of(span_of(data), value) if PyBytes_CheckExact(data) else zlib.crc32(data, value)


crc32 = _crc32_by_instruction if HAS_CRC_INSTRUCTION else zlib.crc32
