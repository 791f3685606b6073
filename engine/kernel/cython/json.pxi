# Parses JSON Lines. Most of the time goes to making objects, so strings that recur are made once.
#
# A line's UTF-8 ends with a NUL. No token may hold one, so every scan stops there at the latest.
# Whatever is invalid or rare raises a bare ValueError, which leaves the line to the json module.

from libc.math cimport INFINITY, ldexp

import json

cdef extern from "Python.h":
    const char* utf8_of "PyUnicode_AsUTF8AndSize"(object, Py_ssize_t*) except NULL

cdef extern from *:
    int trailing_zeros "__builtin_ctzll"(uint64_t)

cdef enum:
    JSON_DEPTH = 64  # deeper lines are left to the json module, which knows the stack's limit
    STRING_CACHE_BITS = 9
    CACHED_NAME_BYTES = 64
    CACHED_VALUE_BYTES = 16

cdef uint64_t EACH_BYTE = 0x0101010101010101ULL
cdef object JSON_NAN = json.loads("NaN")  # always one object, so lists that hold it are equal
cdef uint8_t[256] UNESCAPED = [ord(json.decoder.BACKSLASH.get(chr(n), "\0")) for n in range(256)]
cdef int[256] HEX_VALUES = ["0123456789abcdef".find(chr(n).lower()) for n in range(256)]

cdef struct CachedString:
    uint64_t head  # the first 8 bytes
    uint64_t tail  # the last 8, if there are more
    size_t size
    PyObject* string


@cython.final
cdef class JsonParser:
    cdef object parse_float
    cdef Bytes at
    cdef Bytes end
    cdef Buffer unescaped
    # Apart, so that values that never recur do not push the names out
    cdef CachedString names[1 << STRING_CACHE_BITS]
    cdef CachedString values[1 << STRING_CACHE_BITS]

    def __init__(self, parse_float):
        self.parse_float = parse_float

    def __dealloc__(self):
        cdef size_t index
        free(self.unescaped.data)
        for index in range(1 << STRING_CACHE_BITS):
            Py_XDECREF(self.names[index].string)
            Py_XDECREF(self.values[index].string)

    def leading_values(self, list lines not None, size_t start):
        cdef list values = []
        try:
            while start < <size_t>len(lines):
                values.append(self.line(lines[start]))
                start += 1
        except Exception:
            pass  # the json module will say what is wrong, if anything is
        return values

    cdef inline object line(self, text):
        cdef Py_ssize_t size
        self.at = <Bytes>utf8_of(text, &size)
        self.end = self.at + size
        value = self.value(0)
        self.peek()
        if self.at != self.end:
            raise ValueError
        return value

    cdef inline uint8_t peek(self) noexcept:
        """Pass over spaces, and return the byte after them."""
        while self.at[0] == c" " or self.at[0] == c"\t":
            self.at += 1
        return self.at[0]

    cdef inline bint take(self, uint8_t mark) noexcept:
        if self.at[0] != mark and self.peek() != mark:
            return False
        self.at += 1
        return True

    cdef inline int expect(self, uint8_t mark) except -1:
        if not self.take(mark):
            raise ValueError
        return 0

    cdef inline bint take_word(self, const char* word, size_t size) noexcept:
        if <size_t>(self.end - self.at) < size or memcmp(self.at, word, size):
            return False
        self.at += size
        return True

    cdef inline object value(self, int depth):
        cdef uint8_t first = self.peek()
        if first == c'"':
            self.at += 1
            return self.string(self.values, CACHED_VALUE_BYTES)
        if is_digit(first) or (first == c"-" and self.at[1] != c"I"):
            return self.number()
        if depth < JSON_DEPTH:
            if first == c"{":
                return self.members(depth + 1)
            if first == c"[":
                return self.elements(depth + 1)
        if self.take_word(b"null", 4):
            return None
        if self.take_word(b"true", 4):
            return True
        if self.take_word(b"false", 5):
            return False
        if self.take_word(b"NaN", 3):
            return JSON_NAN
        if self.take_word(b"Infinity", 8):
            return INFINITY
        if self.take_word(b"-Infinity", 9):
            return -INFINITY
        raise ValueError

    cdef dict members(self, int depth):
        cdef dict members = {}
        self.at += 1
        if self.take(c"}"):
            return members
        while True:
            self.expect(c'"')
            name = self.string(self.names, CACHED_NAME_BYTES)
            self.expect(c":")
            members[name] = self.value(depth)
            if not self.take(c","):
                self.expect(c"}")
                return members

    cdef list elements(self, int depth):
        cdef list elements = []
        self.at += 1
        if self.take(c"]"):
            return elements
        while True:
            elements.append(self.value(depth))
            if not self.take(c","):
                self.expect(c"]")
                return elements

    cdef inline object string(self, CachedString* cache, size_t most_cached):
        """Parse the string whose opening quote has been taken."""
        cdef Bytes stop = end_of_plain_text(self.at, self.end)
        if stop[0] != c'"':
            return self.escaped_string(stop)
        cdef Span text = span(self.at, stop - self.at)
        self.at = stop + 1
        return cached_string(cache, text) if text.size <= most_cached else utf8_string(text)

    cdef object escaped_string(self, Bytes stop):
        self.unescaped.size = 0
        while True:
            put(&self.unescaped, span(self.at, stop - self.at))
            self.at = stop
            if self.take_word(b'"', 1):
                return utf8_string(contents(&self.unescaped))  # refuses a lone surrogate
            put_utf8(&self.unescaped, self.escape())
            stop = end_of_plain_text(self.at, self.end)

    cdef inline int escape(self) except -1:
        """Return the code point that an escape, or a pair of them, stands for."""
        cdef int high, low, plain
        if self.at[0] == c"\\" and (plain := UNESCAPED[self.at[1]]):
            self.at += 2
            return plain
        high = self.code_unit()
        if not 0xD800 <= high < 0xDC00:
            return high
        low = self.code_unit()
        if not 0xDC00 <= low < 0xE000:
            raise ValueError
        return 0x10000 + (high - 0xD800 << 10) + (low - 0xDC00)

    cdef inline int code_unit(self) except -1:
        cdef int unit = 0, index
        if not self.take_word(b"\\u", 2):
            raise ValueError
        for index in range(4):
            if HEX_VALUES[self.at[index]] < 0:
                raise ValueError
            unit = unit << 4 | HEX_VALUES[self.at[index]]
        self.at += 4
        return unit

    cdef object number(self):
        cdef Bytes start = self.at
        cdef bint is_negative = self.take(c"-")
        cdef Bytes first_digit = self.at
        cdef uint64_t digits = 0
        cdef size_t places = 0, whole = self.take_digits(&digits)
        if whole > 1 and first_digit[0] == c"0":
            raise ValueError
        if self.at[0] == c".":
            self.at += 1
            places = self.take_digits(&digits)
        cdef bint has_exponent = self.at[0] == c"e" or self.at[0] == c"E"
        if has_exponent:
            self.at += 2 if self.at[1] == c"+" or self.at[1] == c"-" else 1
            self.take_digits(&digits)
        cdef Span text = span(start, self.at - start)

        if not (places or has_exponent):
            if whole > 18:
                return int(utf8_string(text))
            return -<int64_t>digits if is_negative else <int64_t>digits
        if self.parse_float is not None:
            return self.parse_float(utf8_string(text))
        if has_exponent or whole + places > 19:
            return float(utf8_string(text))
        cdef double magnitude = nearest_double(digits, places)
        return -magnitude if is_negative else magnitude

    cdef inline size_t take_digits(self, uint64_t* number) except 0:
        """Append one or more digits to `number`, which wraps past 19. Return how many."""
        cdef Bytes start = self.at, at = self.at
        cdef uint64_t total = number[0]
        while is_digit(at[0]):
            total = total * 10 + (at[0] - c"0")
            at += 1
        if at == start:
            raise ValueError
        number[0], self.at = total, at
        return at - start


cdef inline bint is_digit(uint8_t byte) noexcept:
    return c"0" <= byte <= c"9"


cdef inline object utf8_string(Span text):
    return PyUnicode_DecodeUTF8(<const char*>text.data, text.size, NULL)


cdef inline int put_utf8(Buffer* buffer, int code) except -1:
    if code < 0x80:
        return put_byte(buffer, code)
    cdef int following = 1 + (code >= 0x800) + (code >= 0x10000)
    put_byte(buffer, 0xFF80 >> following | code >> 6 * following)
    while following:
        following -= 1
        put_byte(buffer, 0x80 | code >> 6 * following & 0x3F)
    return 0


cdef inline Bytes end_of_plain_text(Bytes at, Bytes end) noexcept:
    """Find the first quote, backslash or control character, 8 bytes at a time, or else `end`."""
    cdef uint64_t word, found
    while True:
        word = load_up_to_8(at, end - at)  # padded with NULs, which are control characters
        # A subtraction sets the top bit of an ASCII byte only if that byte is the smaller.
        found = ~word & EACH_BYTE * 0x80 & (
            (word ^ EACH_BYTE * c'"') - EACH_BYTE
            | (word ^ EACH_BYTE * c"\\") - EACH_BYTE
            | word - EACH_BYTE * c" "
        )
        if found:
            return at + (trailing_zeros(found) >> 3)
        at += 8


cdef inline object cached_string(CachedString* cache, Span text):
    """Return the last string that took this one's slot if it is equal, and else replace it."""
    cdef uint64_t head = load_up_to_8(text.data, text.size)
    cdef uint64_t tail = load8(text.data + text.size - 8) if text.size > 8 else 0
    cdef uint64_t hash = mixed(mixed(text.size, head), tail)
    cdef CachedString* slot = cache + (hash >> 64 - STRING_CACHE_BITS)
    if slot.head == head and slot.tail == tail and slot.size == text.size and slot.string:
        if text.size <= 16 or not memcmp(utf8_of(<object>slot.string, NULL), text.data, text.size):
            return <object>slot.string
    string = utf8_string(text)
    Py_INCREF(string)
    Py_XDECREF(slot.string)
    slot[0] = CachedString(head, tail, text.size, <PyObject*>string)
    return string


cdef inline double nearest_double(uint64_t digits, size_t places) noexcept:
    """Return digits / 10**places, rounded only once. `places` is at most 19."""
    cdef uint64_t divisor = 1
    while places:
        divisor *= 10
        places -= 1
    if digits <= 1ULL << 53:  # both are exact as doubles
        return <double>digits / <double>divisor
    # The quotient gets 63 or 64 bits. The last is set if there is a remainder, to break a tie.
    cdef int shift = 63 + leading_zeros(digits) - leading_zeros(divisor)
    cdef uint128_t dividend = <uint128_t>digits << shift
    cdef uint64_t quotient = dividend // divisor
    return ldexp(<double>(quotient | (dividend % divisor != 0)), -shift)
