# Reads and makes dates, times, UUIDs and Decimals with no call to Python code.
#
# A reader takes an object of exactly its type: check `Py_TYPE(item) == DATE_TYPE` first.
# A maker checks its arguments, and raises ValueError or OverflowError.

from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID, SafeUUID

cdef extern from *:
    """
    /* datetime.h is not in the limited API. check_layouts() tests these copies of its structs. */
    typedef struct {
        PyObject_HEAD Py_hash_t hash; char has_zone; uint8_t data[10], fold; PyObject* zone;
    } DateTimeObject; /* A date is the same, up to data[3]. */
    typedef struct {
        PyObject_HEAD Py_hash_t hash; char has_zone; uint8_t data[6], fold; PyObject* zone;
    } TimeObject;
    typedef struct { PyObject_HEAD Py_hash_t hash; int days, seconds, microseconds; } DeltaObject;
    typedef struct { PyObject_HEAD PyObject *offset, *name; } TimezoneObject;
    typedef struct {
        void* types_and_utc[6];
        PyObject* (*date)(int, int, int, void*);
        void* without_fold[2];
        PyObject* (*delta)(int, int, int, int, void*);
        void* timezone_and_timestamps[3];
        PyObject* (*datetime)(int, int, int, int, int, int, int, PyObject*, int, void*);
        PyObject* (*time)(int, int, int, int, PyObject*, int, void*);
    } DateTimeApi;
    """
    ctypedef struct DateTimeObject:
        char has_zone
        uint8_t[10] data
        uint8_t fold
        PyObject* zone
    ctypedef struct TimeObject:
        char has_zone
        uint8_t[6] data
        uint8_t fold
        PyObject* zone
    ctypedef struct DeltaObject:
        int days, seconds, microseconds
    ctypedef struct TimezoneObject:
        PyObject* offset
        PyObject* name
    ctypedef struct DateTimeApi:
        object (*date)(int, int, int, void*)
        object (*delta)(int, int, int, int, void*)
        object (*datetime)(int, int, int, int, int, int, int, object, int, void*)
        object (*time)(int, int, int, int, object, int, void*)

    ctypedef long long int128_t "__int128_t"
    ctypedef unsigned long long uint128_t "__uint128_t"
    void* PyCapsule_Import(const char*, int) except NULL
    int PyObject_GenericSetAttr(object, object, object) except -1
    object PyObject_Str(object)
    uint64_t PyLong_AsUnsignedLongLongMask(object) except? 0xFFFFFFFFFFFFFFFF

cdef DateTimeApi* DATETIME_API = <DateTimeApi*>PyCapsule_Import("datetime.datetime_CAPI", 0)
cdef void* DATE_TYPE = <void*>date
cdef void* DATETIME_TYPE = <void*>datetime
cdef void* TIME_TYPE = <void*>time
cdef void* TIMEDELTA_TYPE = <void*>timedelta
cdef void* TIMEZONE_TYPE = <void*>timezone
cdef void* DECIMAL_TYPE = <void*>Decimal
cdef void* UUID_TYPE = <void*>UUID
cdef object UTC_ZONE = timezone.utc
cdef object UNKNOWN_SAFETY = SafeUUID.unknown

cdef extern from *:
    """
    #define SECOND_MICROS 1000000LL
    #define DAY_MICROS (86400 * SECOND_MICROS)
    """
    const int64_t SECOND_MICROS, DAY_MICROS

cdef enum:
    EPOCH_ORDINAL = 719163  # date(1970, 1, 1).toordinal(). "Days" count from that date.
    FIRST_DAY = 1 - EPOCH_ORDINAL
    LAST_DAY = 3652059 - EPOCH_ORDINAL
    DECIMAL_DIGITS = 38  # the most that always fit 127 bits

cdef struct Civil:
    int year, month, day

cdef struct Clock:
    int hour, minute, second, microsecond

cdef struct Duration:  # as in a timedelta, only `days` can be negative
    int days, seconds, microseconds

cdef struct DecimalParts:  # the number is coefficient * 10**exponent
    bint negative
    int digits  # of the coefficient, which is 0 for zero
    int64_t exponent
    uint128_t coefficient


cdef inline bint is_typed_scalar(item) noexcept:
    """Return whether it is of exactly one of the types that this file reads."""
    cdef void* kind = Py_TYPE(item)
    return (
        kind == DATETIME_TYPE or kind == DATE_TYPE or kind == DECIMAL_TYPE
        or kind == UUID_TYPE or kind == TIME_TYPE or kind == TIMEDELTA_TYPE
    )


cdef inline int64_t floor_divide(int64_t number, int64_t positive) noexcept:
    return number // positive - (number % positive < 0)


# These two are Howard Hinnant's algorithms, whose years begin in March.

cdef inline int64_t days_from_civil(Civil civil) noexcept:
    cdef uint32_t year = civil.year - (civil.month <= 2)
    cdef uint32_t month = civil.month + (9 if civil.month <= 2 else -3)
    cdef uint32_t day_of_year = (153 * month + 2) // 5 + civil.day - 1
    return <int64_t>(365 * year + year // 4 - year // 100 + year // 400 + day_of_year) - 719468


cdef inline Civil civil_from_days(int64_t days) noexcept:
    """`days` must be from FIRST_DAY to LAST_DAY."""
    cdef uint32_t era = <uint32_t>(days + 719468) // 146097
    cdef uint32_t day = <uint32_t>(days + 719468) % 146097
    cdef uint32_t year = (day - day // 1460 + day // 36524 - day // 146096) // 365
    day -= 365 * year + year // 4 - year // 100
    cdef int month = (5 * day + 2) // 153
    day -= (153 * month + 2) // 5
    return Civil(400 * era + year + (month >= 10), month + (3 if month < 10 else -9), day + 1)


cdef inline int64_t micros_from_clock(Clock clock) noexcept:
    cdef int seconds = 3600 * clock.hour + 60 * clock.minute + clock.second
    return seconds * SECOND_MICROS + clock.microsecond


cdef inline Clock clock_from_micros(int64_t micros) noexcept:
    cdef int seconds = micros // SECOND_MICROS
    return Clock(seconds // 3600, seconds // 60 % 60, seconds % 60, micros % SECOND_MICROS)


cdef inline Clock clock_at(Bytes data) noexcept:
    return Clock(data[0], data[1], data[2], data[3] << 16 | data[4] << 8 | data[5])


cdef inline Civil civil_of(day_or_moment) noexcept:
    cdef Bytes data = (<DateTimeObject*>day_or_moment).data
    return Civil(data[0] << 8 | data[1], data[2], data[3])


cdef inline int64_t days_of(day_or_moment) noexcept:
    return days_from_civil(civil_of(day_or_moment))


cdef inline Clock clock_of(moment_or_time) noexcept:
    if Py_TYPE(moment_or_time) == TIME_TYPE:
        return clock_at((<TimeObject*>moment_or_time).data)
    return clock_at(&(<DateTimeObject*>moment_or_time).data[4])


cdef inline bint fold_of(moment_or_time) noexcept:
    if Py_TYPE(moment_or_time) == TIME_TYPE:
        return (<TimeObject*>moment_or_time).fold
    return (<DateTimeObject*>moment_or_time).fold


cdef inline object zone_of(moment_or_time):
    """Return its tzinfo, or None."""
    if not (<TimeObject*>moment_or_time).has_zone:
        return None
    if Py_TYPE(moment_or_time) == TIME_TYPE:
        return <object>(<TimeObject*>moment_or_time).zone
    return <object>(<DateTimeObject*>moment_or_time).zone


cdef inline int64_t wall_micros_of(moment) noexcept:
    """Return the microseconds since 1970 that its clock shows. Less its offset, they are UTC's."""
    return days_of(moment) * DAY_MICROS + micros_from_clock(clock_of(moment))


cdef inline int read_utc_offset(moment_or_time, int64_t* micros) except -1:
    """Return whether it is aware. If not, the offset is 0."""
    micros[0] = 0
    if not (<TimeObject*>moment_or_time).has_zone:
        return 0
    zone = zone_of(moment_or_time)
    if Py_TYPE(zone) == TIMEZONE_TYPE:
        offset = <object>(<TimezoneObject*>zone).offset
    else:
        offset = moment_or_time.utcoffset()  # which checks that it is a timedelta under a day
        if offset is None:
            return 0
    micros[0] = <int64_t>micros_of_delta(offset)
    return 1


cdef inline Duration duration_of(delta) noexcept:
    cdef DeltaObject* fields = <DeltaObject*>delta
    return Duration(fields.days, fields.seconds, fields.microseconds)


cdef inline int128_t micros_of_delta(delta) noexcept:
    """Beyond 292,000 years, the result does not fit 64 bits."""
    cdef Duration parts = duration_of(delta)
    return <int128_t>parts.days * DAY_MICROS + parts.seconds * SECOND_MICROS + parts.microseconds


cdef inline Civil checked_civil(int64_t days) except *:
    if not FIRST_DAY <= days <= LAST_DAY:
        raise OverflowError("date value out of range")
    return civil_from_days(days)


cdef inline object new_date(int64_t days):
    cdef Civil civil = checked_civil(days)
    return DATETIME_API.date(civil.year, civil.month, civil.day, DATE_TYPE)


cdef inline object new_datetime(int64_t wall_micros, zone, bint fold):
    """Make the datetime whose clock shows this. `zone` is attached, not converted to."""
    cdef int64_t days = floor_divide(wall_micros, DAY_MICROS)
    cdef Civil civil = checked_civil(days)
    cdef Clock clock = clock_from_micros(wall_micros - days * DAY_MICROS)
    return DATETIME_API.datetime(
        civil.year, civil.month, civil.day,
        clock.hour, clock.minute, clock.second, clock.microsecond, zone, fold, DATETIME_TYPE,
    )


cdef inline object new_time(int64_t micros, zone, bint fold):
    if not 0 <= micros < DAY_MICROS:
        raise OverflowError("time value out of range")
    cdef Clock clock = clock_from_micros(micros)
    return DATETIME_API.time(
        clock.hour, clock.minute, clock.second, clock.microsecond, zone, fold, TIME_TYPE
    )


cdef inline object new_timedelta(int64_t days, int64_t micros):
    """Either part may be negative, and `micros` may be more than a day."""
    if not -(1 << 30) < days < 1 << 30:
        raise OverflowError("timedelta value out of range")
    return DATETIME_API.delta(
        days + micros // DAY_MICROS, micros % DAY_MICROS // SECOND_MICROS, micros % SECOND_MICROS,
        True, TIMEDELTA_TYPE,
    )


cdef inline int read_uuid(identifier, uint8_t* out) except -1:
    """Write its 16 bytes, big-endian, as in `UUID.bytes`."""
    cdef uint64_t[2] halves
    number = identifier.int
    halves[0] = swap_bytes(PyLong_AsUnsignedLongLongMask(number >> 64))
    halves[1] = swap_bytes(PyLong_AsUnsignedLongLongMask(number))
    memcpy(out, halves, 16)
    return 0


cdef inline object new_uuid(Bytes data):
    number = <object>swap_bytes(load8(data)) << 64 | <object>swap_bytes(load8(data + 8))
    identifier = PyType_GenericAlloc(UUID_TYPE, 0)
    PyObject_GenericSetAttr(identifier, "int", number)
    PyObject_GenericSetAttr(identifier, "is_safe", UNKNOWN_SAFETY)
    return identifier


cdef inline int read_decimal(number, DecimalParts* parts) except -1:
    """Return 0 for NaN, an infinity, or more than DECIMAL_DIGITS digits."""
    cdef Span text
    spelled = PyObject_Str(number)
    return read_utf8(spelled, &text) and parse_decimal(text, parts)


cdef bint parse_decimal(Span text, DecimalParts* parts) noexcept:
    """Do as read_decimal does, given the str of a Decimal."""
    cdef Bytes at = text.data
    cdef Bytes end = text.data + text.size
    cdef bint in_fraction = False
    cdef uint64_t power = 0
    parts[0] = DecimalParts(at < end and at[0] == c'-', 0, 0, 0)
    at += parts.negative
    while at < end and at[0] | 0x20 != c'e':  # the context chooses the letter's case
        if at[0] == c'.':
            in_fraction = True
        elif c'0' <= at[0] <= c'9' and parts.digits < DECIMAL_DIGITS:
            parts.coefficient = 10 * parts.coefficient + (at[0] - c'0')
            parts.digits += parts.coefficient != 0
            parts.exponent -= in_fraction
        else:
            return False
        at += 1
    if end - at > 2:
        in_fraction = at[1] == c'-'
        at += 2
        while at < end:
            power = 10 * power + (at[0] - c'0')
            at += 1
        parts.exponent += <int64_t>(-power if in_fraction else power)
    return True


cdef inline uint8_t* write_digits_before(uint8_t* end, uint128_t number) noexcept:
    """Write up to 39 digits, and return where they begin."""
    cdef uint64_t rest
    while number >> 64:
        end -= 1
        end[0] = c'0' + <uint8_t>(number % 10)
        number //= 10
    rest = <uint64_t>number
    while True:
        end -= 1
        end[0] = c'0' + rest % 10
        rest //= 10
        if rest == 0:
            return end


cdef object new_decimal(bint negative, uint128_t coefficient, int64_t exponent):
    cdef uint8_t[64] text
    cdef uint8_t* end = &text[0] + 64
    cdef uint8_t* at = write_digits_before(
        end, -(<uint64_t>exponent) if exponent < 0 else <uint64_t>exponent
    ) - 2
    at[0], at[1] = c'E', c'-' if exponent < 0 else c'+'
    at = write_digits_before(at, coefficient) - 1
    at[0] = c'-' if negative else c'+'
    return decimal_from_text(span(at, end - at))


cdef inline object decimal_from_text(Span text):
    spelled = as_str(text)
    cdef PyObject* argument = <PyObject*>spelled
    return PyObject_Vectorcall(<object>DECIMAL_TYPE, &argument, 1, NULL)


cdef int check_layouts() except -1:
    """Refuse to load into a Python that has moved these fields, rather than misread them."""
    offset = timedelta(-1, 7200, 3)
    zone = timezone(offset)
    moment = datetime(2001, 2, 3, 4, 5, 6, 789012, zone, fold=1)
    clock = moment.timetz()
    if not (
        (<DateTimeObject*>moment).zone == (<TimeObject*>clock).zone == <PyObject*>zone
        and (<TimezoneObject*>zone).offset == <PyObject*>offset
        and (<TimezoneObject*>zone).name == NULL
        and zone_of(moment) is zone and zone_of(moment.time()) is None
        and fold_of(moment) and fold_of(clock) and not fold_of(moment.replace(fold=0))
        and new_datetime(wall_micros_of(moment), zone, True) == moment
        and new_date(days_of(moment.date())) == moment.date()
        and new_time(micros_from_clock(clock_of(clock)), zone, True) == clock
        and new_timedelta(0, <int64_t>micros_of_delta(offset)) == offset
        and UUID.__slots__ == ("int", "is_safe", "__weakref__")
    ):
        raise ImportError("the native kernel does not know this Python's types. Upgrade Cartwheel")
    return 0


check_layouts()
