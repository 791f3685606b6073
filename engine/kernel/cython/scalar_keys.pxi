# Dates, times, timedeltas, UUIDs and Decimals as keys.

cdef enum:  # the subtags of KEY_AWARE
    KEY_NAIVE_TIME = 0x50
    KEY_AWARE_TIME = 0x51
    KEY_TIMEDELTA = 0x52
    KEY_UUID = 0x53

cdef enum:
    EXACT_POWERS_OF_TEN = 18  # in both an int64 and a float

# What 1970 is written as
cdef int64_t KEY_EPOCH_MICROS = (1LL << 62) - FIRST_DAY * DAY_MICROS
cdef int64_t KEY_DAYS_BIAS = 1LL << 31


cdef int put_scalar_key(Buffer* out, key) except -1:
    """Encode the key, and return whether it needs a spelling."""
    cdef void* kind = Py_TYPE(key)
    cdef int64_t offset
    cdef Duration duration
    if kind == DATE_TYPE:
        put_byte(out, KEY_DATE)
        return put_big_endian(out, days_of(key) + EPOCH_ORDINAL, 3)
    if kind == DECIMAL_TYPE:
        return put_decimal_key(out, key) or put_rare_key(out, key)
    if kind == UUID_TYPE:
        put_big_endian(out, KEY_AWARE << 8 | KEY_UUID, 2)
        read_uuid(key, reserve(out, 16))
        out.size += 16
        return 0
    if kind == TIMEDELTA_TYPE:
        duration = duration_of(key)
        put_big_endian(out, KEY_AWARE << 8 | KEY_TIMEDELTA, 2)
        put_big_endian(out, duration.days + KEY_DAYS_BIAS, 4)
        return put_big_endian(out, duration.seconds * SECOND_MICROS + duration.microseconds, 5)
    cdef bint is_aware = read_utc_offset(key, &offset)
    if kind == DATETIME_TYPE:
        put_byte(out, KEY_AWARE if is_aware else KEY_NAIVE)
        put_big_endian(out, wall_micros_of(key) - offset + KEY_EPOCH_MICROS, 8)
    else:
        put_big_endian(out, KEY_AWARE << 8 | (KEY_AWARE_TIME if is_aware else KEY_NAIVE_TIME), 2)
        put_big_endian(out, micros_from_clock(clock_of(key)) - offset + DAY_MICROS, 5)
    zone = zone_of(key)
    return fold_of(key) or not (zone is None or zone is UTC_ZONE or zone == UTC_ZONE)


cdef int put_decimal_key(Buffer* out, key) except -1:
    """Return 0, with nothing written, unless it is a ratio of two ints that floats can hold."""
    cdef DecimalParts parts
    if not read_decimal(key, &parts):
        return 0
    while parts.coefficient and parts.coefficient % 10 == 0 and parts.exponent < 0:
        parts.coefficient //= 10
        parts.exponent += 1
        parts.digits -= 1
    if parts.coefficient >> 53 or not -EXACT_POWERS_OF_TEN <= parts.exponent <= 0:
        return 0
    cdef int64_t top = <int64_t>parts.coefficient * (-1 if parts.negative else 1), bottom = 1
    cdef int64_t place
    for place in range(-parts.exponent):
        bottom *= 10
    cdef int64_t whole = floor_divide(top, bottom)
    if whole * bottom == top:
        return put_int_key(out, whole) | 1
    cdef double below = <double>top / <double>bottom
    cdef double excess = fma(below, <double>bottom, -(<double>top))  # whose sign is exact
    if excess > 0:
        below = nextafter(below, below - fabs(below))
    if below > <double>whole:
        put_float_key(out, below)
    else:
        put_int_key(out, whole)
        put_byte(out, KEY_MORE)
        put_big_endian(out, 0, 8)
    if excess != 0:
        put_decimal_digits(out, &parts)
    return 1


cdef int put_decimal_digits(Buffer* out, DecimalParts* parts) except -1:
    cdef int64_t magnitude = parts.exponent + parts.digits - 1
    cdef int index
    put_byte(out, KEY_MORE)
    put_int_key(out, -magnitude if parts.negative else magnitude)
    cdef uint8_t* digits = reserve(out, parts.digits + 1)
    write_digits_before(digits + parts.digits, parts.coefficient)
    digits[parts.digits] = KEY_END
    if parts.negative:
        for index in range(parts.digits + 1):
            digits[index] ^= 0xFF
    out.size += parts.digits + 1
    return 0


cdef int skip_fraction(Span* source, bint negative) except -1:
    cdef Span body
    take(source, 9, &body)
    if not goes_on(source):
        return 0
    take_byte(source)
    cdef int tag = take_byte(source)
    take(source, abs(tag - KEY_ZERO), &body)
    cdef Bytes last = <Bytes>memchr(source.data, KEY_MORE if negative else KEY_END, source.size)
    if last == NULL:
        malformed()
    return take(source, last + 1 - source.data, &body)


cdef inline size_t scalar_key_size(int tag, Span* body) noexcept:
    if tag != KEY_AWARE or body.size == 0 or body.data[0] < KEY_NAIVE_TIME:
        return 3 if tag == KEY_DATE else 8
    return 17 if body.data[0] == KEY_UUID else 10 if body.data[0] == KEY_TIMEDELTA else 6


cdef inline int64_t big_endian_at(Bytes data, int width) noexcept:
    return swap_bytes(load_up_to_8(data, width)) >> 8 * (8 - width)


cdef object scalar_key_from(int tag, Span body):
    cdef int subtag = body.data[0]
    cdef Bytes rest = body.data + 1
    if tag == KEY_DATE:
        return new_date(big_endian_at(body.data, 3) - EPOCH_ORDINAL)
    if body.size == 8:
        zone = UTC_ZONE if tag == KEY_AWARE else None
        return new_datetime(big_endian_at(body.data, 8) - KEY_EPOCH_MICROS, zone, False)
    if subtag == KEY_UUID:
        return new_uuid(rest)
    if subtag == KEY_TIMEDELTA:
        return new_timedelta(big_endian_at(rest, 4) - KEY_DAYS_BIAS, big_endian_at(rest + 4, 5))
    zone = UTC_ZONE if subtag == KEY_AWARE_TIME else None
    return new_time(big_endian_at(rest, 5) - DAY_MICROS, zone, False)
