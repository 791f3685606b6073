# Dates, times, timedeltas, UUIDs, Decimals and large ints as values.

cdef enum:
    KEPT_ZONES = 4096

cdef Memo ZONE_NAMES = Memo(zone_name)
cdef dict zones_by_name = {}


cdef int put_scalar_value(Buffer* out, value, Tree tree) except -1:
    """Return 0, perhaps part-way, if the value has to be pickled."""
    cdef void* kind = Py_TYPE(value)
    cdef int64_t clock
    cdef Duration duration
    cdef Span text
    if kind == DATETIME_TYPE or kind == TIME_TYPE:
        put_byte(out, VALUE_TIME if kind == TIME_TYPE else VALUE_DATETIME)
        clock = micros_from_clock(clock_of(value)) if kind == TIME_TYPE else wall_micros_of(value)
        clock = 2 * clock + fold_of(value)
        put(out, span(<Bytes>&clock, 8))
        return put_zone(out, zone_of(value), tree)
    if kind == DATE_TYPE:
        put_byte(out, VALUE_DATE)
        put_signed(out, days_of(value))
    elif kind == DECIMAL_TYPE:
        spelled = PyObject_Str(value)
        if not read_utf8(spelled, &text):
            return 0
        put_blob(out, VALUE_DECIMAL, text)
    elif kind == TIMEDELTA_TYPE:
        duration = duration_of(value)
        put_byte(out, VALUE_TIMEDELTA)
        put_signed(out, duration.days)
        put_signed(out, duration.seconds * SECOND_MICROS + duration.microseconds)
    elif kind == UUID_TYPE:
        if value.is_safe is not UNKNOWN_SAFETY:
            return 0
        put_byte(out, VALUE_UUID)
        read_uuid(value, reserve(out, 16))
        out.size += 16
    else:
        blob = value.to_bytes(value.bit_length() // 8 + 1, "big", signed=True)
        put_blob(out, VALUE_BIG_INT, span_of(blob))
    return 1


cdef inline int put_zone(Buffer* out, zone, Tree tree) except -1:
    cdef TimezoneObject* fixed = <TimezoneObject*>zone
    if zone is None or zone is UTC_ZONE:
        name = None if zone is None else True
    elif Py_TYPE(zone) == TIMEZONE_TYPE and fixed.name == NULL:  # often a new one for each row
        name = <int64_t>micros_of_delta(<object>fixed.offset)
    else:
        name = ZONE_NAMES.get(zone)
    return name is not False and put_part(out, name, 0, tree)


cdef object take_scalar_value(Span* source, int tag, list numbered):
    cdef Span body
    cdef int64_t days, micros
    if tag == VALUE_DATETIME or tag == VALUE_TIME:
        take(source, 8, &body)
        micros = <int64_t>load8(body.data)
        if tag == VALUE_TIME:
            return new_time(micros >> 1, take_zone(source, numbered), micros & 1)
        return new_datetime(micros >> 1, take_zone(source, numbered), micros & 1)
    if tag == VALUE_UUID:
        take(source, 16, &body)
        return new_uuid(body.data)
    take_int(source, &days)
    if tag == VALUE_DATE:
        return new_date(days)
    take_int(source, &micros)
    return new_timedelta(days, micros)


cdef inline object take_zone(Span* source, list numbered):
    check_leaf(source)
    if source.data[0] <= VALUE_TRUE:
        return None if take_byte(source) == VALUE_NONE else UTC_ZONE
    name = take_name(source, 0, numbered)
    zone = zones_by_name.get(name)
    if zone is None:
        if len(zones_by_name) >= KEPT_ZONES:
            zones_by_name.clear()
        zone = zones_by_name[name] = zone_named(name)
    return zone


cdef int skip_scalar_value(Span* source, int tag) except -1:
    cdef Span body
    cdef int64_t number
    if tag == VALUE_UUID:
        return take(source, 16, &body)
    if tag == VALUE_DATETIME or tag == VALUE_TIME:
        take(source, 8, &body)
        check_leaf(source)
        return skip_value(source, 0)
    if tag == VALUE_TIMEDELTA:
        take_int(source, &number)
    return take_int(source, &number)
