# The text of each plain type, as text_cells.py specifies it.

from binascii import b2a_base64

cdef extern from "Python.h":
    char* PyOS_double_to_string(double, char, int, int, int*) except NULL
    enum: Py_DTSF_ADD_DOT_0
    void PyMem_Free(void*)
    size_t strlen(const char*)

cdef enum CellType:  # text_cells.CELL_TYPES in order, then the rest
    CELL_NONE, CELL_BOOL, CELL_INT, CELL_FLOAT, CELL_DECIMAL, CELL_STR, CELL_BYTES
    CELL_DATE, CELL_DATETIME, CELL_TIME, CELL_TIMEDELTA, CELL_UUID
    CELL_JSON, CELL_UNWRITTEN

cdef Bytes HEX_DIGITS = <Bytes>b"0123456789abcdef"


cdef inline int put_ascii(Buffer* out, const char* text) except -1:
    return put(out, span(<Bytes>text, strlen(text)))


cdef inline Span written_since(Buffer* out, size_t start) noexcept:
    return span(out.data + start, out.size - start)


cdef inline object taken_back(Buffer* out, size_t start):
    """Remove the end of the buffer and return it, so that it can be written another way."""
    text = as_bytes(written_since(out, start))
    out.size = start
    return text


cdef inline int put_int_text(Buffer* out, int64_t number) except -1:
    cdef uint64_t magnitude = -(<uint64_t>number) if number < 0 else <uint64_t>number
    cdef uint64_t bound = 10
    cdef size_t size = 1 + (number < 0)
    cdef uint8_t* at = reserve(out, 20)
    while magnitude >= bound:  # which stops by 10**19, before it can overflow
        bound *= 10
        size += 1
    out.size += size
    at[0] = c'-'
    write_digits_before(at + size, magnitude)
    return 0


cdef int put_float_text(Buffer* out, double number) except -1:
    """Write its repr. For the usual sizes, Steele and White's method is exact in 128 bits."""
    if not 1e-4 <= fabs(number) < 1e15:
        return put_float_repr(out, number)
    cdef uint64_t bits = load8(<Bytes>&number)
    # The number is scaled / 2**shift, and so is any that is within `margin` of `scaled`.
    cdef uint128_t scaled = (bits << 12 >> 11) | <uint64_t>1 << 53
    cdef int shift = 1076 - <int>(bits >> 52 & 0x7FF)
    cdef uint128_t margin = 1
    cdef uint128_t one = margin << shift
    cdef uint128_t rest = scaled & (one - 1)
    cdef uint8_t digit
    if number < 0:
        put_byte(out, c'-')
    put_int_text(out, <int64_t>(scaled >> shift))
    put_byte(out, c'.')
    while True:
        rest *= 10
        margin *= 10
        digit = <uint8_t>(rest >> shift)
        rest &= one - 1
        if rest < margin or one - rest < margin:
            return put_byte(out, c'0' + digit + (2 * rest + (digit & 1) > one))  # half to even
        put_byte(out, c'0' + digit)


cdef int put_float_repr(Buffer* out, double number) except -1:
    cdef char* text = PyOS_double_to_string(number, c'r', 0, Py_DTSF_ADD_DOT_0, NULL)
    try:
        return put_ascii(out, text)
    finally:
        PyMem_Free(text)


cdef int put_decimal_text(Buffer* out, number) except -1:
    """Return 0 for NaN, an infinity, or an exponent of three digits."""
    cdef Span text
    cdef size_t index
    spelled = PyObject_Str(number)
    if not read_utf8(spelled, &text):
        return 0
    for index in range(text.size):
        if text.data[index] > c'9':
            if text.data[index] | 0x20 != c'e' or text.size - index > len("E+99"):
                return 0
            spelled = format(number, "f")
            if not read_utf8(spelled, &text):
                return 0
            break
    put(out, text)
    return 1


cdef inline int put_field(Buffer* out, uint8_t mark, uint32_t number) except -1:
    """Write the mark, unless it is 0, and then two digits."""
    cdef uint8_t* at = reserve(out, 3)
    at[0] = mark
    at += mark != 0
    at[0], at[1] = c'0' + number // 10, c'0' + number % 10
    out.size = at + 2 - out.data
    return 0


cdef int put_date_text(Buffer* out, Civil civil) except -1:
    put_field(out, 0, civil.year // 100)
    put_field(out, 0, civil.year % 100)
    put_field(out, c'-', civil.month)
    return put_field(out, c'-', civil.day)


cdef int put_seconds_text(Buffer* out, Clock clock) except -1:
    put_field(out, c':', clock.second)
    if clock.microsecond:
        put_field(out, c'.', clock.microsecond // 10000)
        put_field(out, 0, clock.microsecond // 100 % 100)
        put_field(out, 0, clock.microsecond % 100)
    return 0


cdef int put_time_text(Buffer* out, moment_or_time) except -1:
    cdef Clock clock = clock_of(moment_or_time)
    cdef int64_t offset
    put_field(out, 0, clock.hour)
    put_field(out, c':', clock.minute)
    put_seconds_text(out, clock)
    if read_utc_offset(moment_or_time, &offset):
        clock = clock_from_micros(-offset if offset < 0 else offset)
        put_field(out, c'-' if offset < 0 else c'+', clock.hour)
        put_field(out, c':', clock.minute)
        if clock.second or clock.microsecond:
            put_seconds_text(out, clock)
    return 0


cdef int put_duration_text(Buffer* out, Duration duration) except -1:
    cdef int64_t days = duration.days
    cdef int64_t micros = duration.seconds * SECOND_MICROS + duration.microseconds
    if days < 0:
        put_byte(out, c'-')
        days, micros = -days - 1, DAY_MICROS - micros
    cdef Clock clock = clock_from_micros(micros)
    if days == 0 and clock.hour < 10:
        put_byte(out, c'0')
    put_int_text(out, 24 * days + clock.hour)
    put_field(out, c':', clock.minute)
    return put_seconds_text(out, clock)


cdef int put_uuid_text(Buffer* out, identifier) except -1:
    cdef uint8_t[16] data
    cdef int index
    read_uuid(identifier, data)
    cdef uint8_t* at = reserve(out, 36)
    for index in range(16):
        if index in (4, 6, 8, 10):
            at[0] = c'-'
            at += 1
        at[0], at[1] = HEX_DIGITS[data[index] >> 4], HEX_DIGITS[data[index] & 15]
        at += 2
    out.size += 36
    return 0


cdef int put_scalar_text(Buffer* out, item) except -1:
    """Write an item of a plain type, unescaped, and return its CellType. Or write nothing."""
    cdef void* kind = Py_TYPE(item)
    cdef int64_t whole
    cdef Span text
    if PyUnicode_CheckExact(item) and read_utf8(item, &text):
        put(out, text)
        return CELL_STR
    if read_int64(item, &whole):
        put_int_text(out, whole)
        return CELL_INT
    if PyFloat_CheckExact(item):
        put_float_text(out, PyFloat_AsDouble(item))
        return CELL_FLOAT
    if item is None:
        return CELL_NONE
    if item is True or item is False:
        put_ascii(out, "true" if item is True else "false")
        return CELL_BOOL
    if kind == DATE_TYPE:
        put_date_text(out, civil_of(item))
        return CELL_DATE
    if kind == DATETIME_TYPE:
        put_date_text(out, civil_of(item))
        put_byte(out, c'T')
        put_time_text(out, item)
        return CELL_DATETIME
    if kind == DECIMAL_TYPE and put_decimal_text(out, item):
        return CELL_DECIMAL
    if kind == UUID_TYPE:
        put_uuid_text(out, item)
        return CELL_UUID
    if kind == TIME_TYPE:
        put_time_text(out, item)
        return CELL_TIME
    if kind == TIMEDELTA_TYPE:
        put_duration_text(out, duration_of(item))
        return CELL_TIMEDELTA
    if PyBytes_CheckExact(item):
        encoded = b2a_base64(item, newline=False)
        put(out, span_of(encoded))
        return CELL_BYTES
    return CELL_UNWRITTEN
