/* zlib's CRC-32 on Arm and on x86-64. It needs nothing of Python, so a test can build it for each. */

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__aarch64__) && defined(__linux__)

#include <sys/auxv.h>

static int has_crc_instructions(void) { return (getauxval(AT_HWCAP) & HWCAP_CRC32) != 0; }

static uint32_t crc_by_instructions(const uint8_t* data, size_t size, uint32_t value) {
    uint32_t crc = ~value;
    for (uint64_t word; size >= 8; data += 8, size -= 8) {
        memcpy(&word, data, 8);
        __asm__(".arch_extension crc\ncrc32x %w0, %w0, %x1" : "+r"(crc) : "r"(word));
    }
    for (; size; data++, size--)
        __asm__(".arch_extension crc\ncrc32b %w0, %w0, %w1" : "+r"(crc) : "r"((uint32_t)*data));
    return ~crc;
}

#elif defined(__x86_64__)

/* Its own crc32 instruction has another polynomial, so this multiplies without carries instead.
 *
 * A CRC is the remainder of the message by the polynomial P. So 16 bytes may be dropped, if their
 * product with x^n mod P is added to those that lie n bits later. Bits are in reverse order
 * throughout, which is why each power of x below is also shifted up by one. */

#include <immintrin.h>

#define CARRYLESS __attribute__((target("pclmul,sse4.1")))
#define X_TO_544 0x154442BD4
#define X_TO_480 0x1C6E41596
#define X_TO_160 0x1751997D0
#define X_TO_96 0x0CCAA009E
#define POLYNOMIAL 0x1DB710641
#define INVERSE 0xB4E5B025F7011641 /* its product with POLYNOMIAL is 1, in the low 64 bits */

static int has_crc_instructions(void) {
    return __builtin_cpu_supports("pclmul") && __builtin_cpu_supports("sse4.1");
}

static inline __m128i crc_load(const uint8_t* data) { return _mm_loadu_si128((const void*)data); }

CARRYLESS static inline __m128i crc_fold(__m128i earlier, __m128i powers, __m128i later) {
    __m128i low = _mm_clmulepi64_si128(earlier, powers, 0x00);
    return low ^ _mm_clmulepi64_si128(earlier, powers, 0x11) ^ later;
}

/* Take the word's first 1 to 8 bytes, by Barrett's reduction. */
CARRYLESS static inline uint32_t crc_step(uint32_t crc, uint64_t word, size_t size) {
    __m128i constants = _mm_set_epi64x(POLYNOMIAL, (int64_t)INVERSE);
    __m128i taken = _mm_cvtsi64_si128((int64_t)((word ^ crc) << (64 - 8 * size)));
    __m128i quotient = _mm_clmulepi64_si128(taken, constants, 0x00);
    uint32_t remainder = _mm_extract_epi32(_mm_clmulepi64_si128(quotient, constants, 0x10), 2);
    return size < 4 ? remainder ^ crc >> 8 * size : remainder;
}

CARRYLESS static uint32_t crc_by_instructions(const uint8_t* data, size_t size, uint32_t value) {
    const uint8_t* end = data + size;
    uint32_t crc = ~value;
    uint64_t word;
    if (size >= 64) {
        __m128i by_64_bytes = _mm_set_epi64x(X_TO_480, X_TO_544);
        __m128i by_16_bytes = _mm_set_epi64x(X_TO_96, X_TO_160);
        __m128i lanes[4]; /* so that no product waits for the one before it */
        for (int lane = 0; lane < 4; lane++, data += 16) lanes[lane] = crc_load(data);
        lanes[0] ^= _mm_cvtsi32_si128((int)crc);
        while (end - data >= 64)
            for (int lane = 0; lane < 4; lane++, data += 16)
                lanes[lane] = crc_fold(lanes[lane], by_64_bytes, crc_load(data));
        __m128i all = lanes[0];
        for (int lane = 1; lane < 4; lane++) all = crc_fold(all, by_16_bytes, lanes[lane]);
        for (; end - data >= 16; data += 16) all = crc_fold(all, by_16_bytes, crc_load(data));
        crc = crc_step(crc_step(0, _mm_cvtsi128_si64(all), 8), _mm_extract_epi64(all, 1), 8);
    }
    for (; end - data >= 8; data += 8) {
        memcpy(&word, data, 8);
        crc = crc_step(crc, word, 8);
    }
    if (data < end) {
        word = 0;
        memcpy(&word, data, end - data);
        crc = crc_step(crc, word, end - data);
    }
    return ~crc;
}

#else

#define has_crc_instructions() 0
#define crc_by_instructions(data, size, value) 0

#endif
