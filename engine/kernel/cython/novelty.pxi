# Makes cells plain, and notices the few that are unlike all before them.
#
# Only those go to Python, which alone decides on types. So each measure of tables/observed.py needs
# one here that grows whenever it does.

from libc.float cimport FLT_MAX
from libc.math cimport isfinite

from cartwheel.engine.kernel.scalars import has_nanoseconds

cdef enum CellKind:
    NONE_CELL, BOOL_CELL, INT_CELL, BIG_INT_CELL, FLOAT_CELL, DECIMAL_CELL, STR_CELL, BYTES_CELL
    DATE_CELL, TIME_CELL, NAIVE_CELL, AWARE_CELL, TIMEDELTA_CELL, UUID_CELL, LIST_CELL, DICT_CELL
    CELL_KINDS

cdef enum:
    MEASURES = 4
    CELL_OVERHEAD_BYTES = 32

cdef int CELL_DEPTH = LIMITS.cell_depth
# Only a workbook minds how long a text is.
cdef size_t LONG_TEXT_BYTES = LIMITS.sheet_cell_chars
cdef Py_ssize_t MOST_FIELDS = LIMITS.columns


@cython.final
cdef class Seen:
    """What one column, field or list has held."""

    cdef uint32_t kinds
    cdef int64_t[CELL_KINDS][MEASURES] greatest
    cdef dict fields
    # By class or dtype, its values that were not plain. By "item", "key" and "value", their parts.
    cdef dict variants
    cdef object name
    # Rows mostly have their fields in one order. These borrow from the `fields` that hold them.
    cdef PyObject* first_field
    cdef PyObject* next_field
    cdef bint is_always_present
    cdef Py_ssize_t always_present  # how many of its fields are

    def __cinit__(self):
        self.fields = {}
        self.variants = {}

    cdef inline Seen variant(self, name):
        found = self.variants.get(name)
        if found is None:
            found = self.variants[name] = Seen()
        return <Seen>found


cdef inline int unit_for(int microseconds) noexcept:
    return (microseconds != 0) + (microseconds % 1000 != 0)


cdef inline int digits_in(uint64_t number) noexcept:
    cdef int digits = 0
    while number >= 10000:
        number //= 10000
        digits += 4
    return digits + (number >= 1) + (number >= 10) + (number >= 100) + (number >= 1000)


cdef inline int float_bits_for(double number) noexcept:
    if fabs(number) > FLT_MAX or <double><float>number != number:
        return 64
    cdef double steps = number * (1 << 24)  # the least step of a 16-bit float
    cdef bint is_short = load8(<Bytes>&number) << 22 == 0 and floor(steps) == steps
    return 16 if is_short and fabs(number) <= 65504 else 32


@cython.final
cdef class CellWalker:
    cdef bint uuids_as_bytes
    cdef size_t novelties
    # The fields of the outermost dict that had any
    cdef list novel_fields
    cdef size_t size  # roughly, of the cells so far

    def __init__(self, bint uuids_as_bytes):
        self.uuids_as_bytes = uuids_as_bytes
        self.novel_fields = []

    cdef inline void note(
        self, Seen seen, CellKind kind, int64_t a, int64_t b, int64_t c, int64_t d
    ) noexcept:
        cdef int64_t* most = seen.greatest[<int>kind]
        if not seen.kinds >> kind & 1:
            seen.kinds |= 1 << kind
            most[0], most[1], most[2], most[3] = a, b, c, d
            self.novelties += 1
        elif (a > most[0]) | (b > most[1]) | (c > most[2]) | (d > most[3]):
            most[0], most[1] = max(a, most[0]), max(b, most[1])
            most[2], most[3] = max(c, most[2]), max(d, most[3])
            self.novelties += 1

    cdef inline object plain(self, item, Seen seen, int depth):
        cdef Span text
        cdef int64_t whole
        self.size += CELL_OVERHEAD_BYTES
        if PyUnicode_CheckExact(item):
            if read_utf8(item, &text):
                self.size += text.size
                self.note(seen, STR_CELL, 0, max(text.size, LONG_TEXT_BYTES), 0, 0)
            else:
                self.size += len(item)
                self.note(seen, STR_CELL, 1, 0, 0, 0)
        elif read_int64(item, &whole):
            self.note_int(seen, whole)
        elif PyFloat_CheckExact(item):
            self.note_float(seen, PyFloat_AsDouble(item))
        elif item is None:
            self.note(seen, NONE_CELL, 0, 0, 0, 0)
        else:
            return self.plain_other(item, seen, depth)
        return item

    cdef inline void note_int(self, Seen seen, int64_t whole) noexcept:
        cdef uint64_t bits = ~whole if whole < 0 else whole
        cdef int length = 64 - leading_zeros(bits) if bits else 0
        self.note(seen, INT_CELL, length, whole < 0, digits_in(bits + (whole < 0)), 0)

    cdef inline void note_float(self, Seen seen, double number) noexcept:
        cdef int reach = (fabs(number) > 65504) + (fabs(number) > FLT_MAX)
        if isfinite(number):
            self.note(seen, FLOAT_CELL, reach, float_bits_for(number), 0, 0)
        else:
            self.note(seen, FLOAT_CELL, 0, 0, isinf(number) != 0, 0)

    cdef object plain_other(self, item, Seen seen, int depth):
        cdef void* kind = Py_TYPE(item)
        cdef uint8_t[16] identifier
        if depth > CELL_DEPTH:
            raise cells.too_deep()
        if kind == DATETIME_TYPE or kind == TIME_TYPE:
            self.note_moment(seen, item)
        elif kind == DATE_TYPE:
            self.note(seen, DATE_CELL, 0, 0, 0, 0)
        elif item is True or item is False:
            self.note(seen, BOOL_CELL, 0, 0, 0, 0)
        elif PyList_CheckExact(item) or PyTuple_CheckExact(item):
            return self.plain_list(list(item), seen, depth + 1)
        elif PyDict_CheckExact(item):
            return self.plain_dict(<dict>item, seen, depth + 1)
        elif kind == DECIMAL_TYPE:
            self.note_decimal(seen, item)
        elif kind == UUID_TYPE:
            self.note(seen, UUID_CELL, 0, 0, 0, 0)
            if self.uuids_as_bytes:
                read_uuid(item, identifier)
                return as_bytes(span(identifier, 16))
        elif PyBytes_CheckExact(item):
            self.size += Py_SIZE(item)
            self.note(seen, BYTES_CELL, Py_SIZE(item), -Py_SIZE(item), 0, 0)
        elif kind == TIMEDELTA_TYPE:
            self.note_timedelta(seen, duration_of(item))
        elif PyLong_CheckExact(item):
            self.note_big_int(seen, item)
        else:
            return self.converted(item, seen, depth)
        return item

    cdef int note_moment(self, Seen seen, moment) except -1:
        cdef int64_t offset
        cdef bint is_aware = read_utc_offset(moment, &offset)
        cdef int unit = unit_for(clock_of(moment).microsecond)
        cdef bint is_far
        if Py_TYPE(moment) == TIME_TYPE:
            self.note(seen, TIME_CELL, unit, is_aware, not is_aware, 0)
        else:
            is_far = not 1678 <= civil_of(moment).year < 2262
            self.note(seen, AWARE_CELL if is_aware else NAIVE_CELL, unit, is_far, 0, 0)
        return 0

    cdef void note_timedelta(self, Seen seen, Duration duration) noexcept:
        cdef int days = max(duration.days, -duration.days)
        cdef int reach = (days >= 106_751) + (days >= 106_751_991)
        self.note(seen, TIMEDELTA_CELL, unit_for(duration.microseconds), reach, 0, 0)

    cdef int note_decimal(self, Seen seen, number) except -1:
        cdef DecimalParts parts
        if not read_decimal(number, &parts):
            return self.note_odd_decimal(seen, number)
        cdef int64_t needed = -parts.exponent if parts.coefficient else 0
        while needed > 0 and parts.coefficient % 10 == 0:
            parts.coefficient //= 10
            needed -= 1
        self.note(
            seen, DECIMAL_CELL, parts.digits + parts.exponent, -parts.exponent, needed, parts.digits
        )
        return 0

    cdef int note_odd_decimal(self, Seen seen, number) except -1:
        if not number.is_finite():
            self.note(seen.variant(Decimal), NONE_CELL, number.is_infinite(), 0, 0, 0)
            return 0
        _, digits, exponent = number.as_tuple()
        cdef int64_t length = len(digits), zeros = length - len(bytes(digits).rstrip(b"\0"))
        self.size += length
        self.note(seen, DECIMAL_CELL, length + exponent, -exponent, -exponent - zeros, length)
        return 0

    cdef int note_big_int(self, Seen seen, number) except -1:
        cdef bint is_negative = number < 0
        cdef int64_t bits = (~number if is_negative else number).bit_length()
        cdef int64_t digits = len(str(abs(number))) if bits <= 256 else bits
        self.size += bits // 8
        self.note(seen, BIG_INT_CELL, bits, is_negative, digits, 0)
        return 0

    cdef list plain_list(self, list items, Seen seen, int depth):
        cdef Seen inner = seen.variant("item")
        cdef Py_ssize_t index
        self.note(seen, LIST_CELL, len(items), -len(items), 0, 0)
        for index in range(len(items)):
            items[index] = self.plain(items[index], inner, depth)
        return items

    cdef dict plain_dict(self, dict item, Seen seen, int depth):
        for name in item:
            if not PyUnicode_CheckExact(name):
                return self.plain_map(item, seen, depth)
        return self.plain_fields(item.copy(), seen, depth)

    cdef dict plain_map(self, dict item, Seen seen, int depth):
        cdef Seen of_keys = seen.variant("key")
        cdef Seen of_values = seen.variant("value")
        cdef dict renamed = {}
        cdef void* kind = NULL
        for name, cell in item.items():
            plain_name = self.plain(name, of_keys, depth)
            # JSON would write 1 and "1" alike.
            self.novelties += kind != NULL and Py_TYPE(plain_name) != kind
            kind = Py_TYPE(plain_name)
            if PyList_CheckExact(plain_name) or PyDict_CheckExact(plain_name):
                plain_name = name
                self.novelties += 1
            renamed[plain_name] = cell
        self.novelties += len(renamed) < len(item)
        if kind == <void*>str:
            return self.plain_fields(renamed, seen, depth)
        for name, cell in renamed.items():
            renamed[name] = self.plain(cell, of_values, depth)
        return renamed

    cdef dict plain_fields(self, dict record, Seen seen, int depth):
        """Make the values of a dict of our own plain, in place."""
        cdef bint is_first = not seen.kinds >> DICT_CELL & 1
        cdef Py_ssize_t present = 0
        cdef Seen field
        cdef PyObject** expected = &seen.first_field
        cdef size_t before
        self.note(seen, DICT_CELL, 0, 0, 0, 0)
        for name, cell in record.items():
            before = self.novelties
            if expected[0] == NULL or (<Seen>expected[0]).name is not name:
                field = seen.fields.get(name) or self.new_field(seen, name, is_first)
                expected[0] = <PyObject*>field
            field = <Seen>expected[0]
            expected = &field.next_field
            present += field.is_always_present
            plain = self.plain(cell, field, depth)
            if plain is not cell:
                record[name] = plain
            if self.novelties > before and depth == 0:
                self.novel_fields.append(name)
        if present < seen.always_present:
            self.novelties += 1
            seen.always_present = present
            for name, field in seen.fields.items():
                field.is_always_present &= name in record
        return record

    cdef Seen new_field(self, Seen seen, name, bint is_always_present):
        if len(seen.fields) > MOST_FIELDS:  # by now, Python too takes these dicts for maps
            self.novelties += not PyUnicode_CheckExact(name)
            self.plain(name, seen.variant("key"), 0)
            return seen.variant("value")
        cdef Seen field = Seen()
        field.name = name
        field.is_always_present = is_always_present
        seen.always_present += is_always_present
        seen.fields[name] = field
        self.novelties += 1
        return field

    cdef object converted(self, item, Seen seen, int depth):
        conversion = conversion_for(item)
        cell = converted_by(conversion, item)
        if cell is item:  # Of these, only pandas' times with nanoseconds can be written.
            likeness = type(item), has_nanoseconds(item), getattr(item, "tzinfo", None) is None
            self.note(seen.variant(likeness), NONE_CELL, 0, 0, 0, 0)
            return item
        if conversion is PLAIN_CELL:
            seen = seen.variant(getattr(item, "dtype", None))
        return self.plain(cell, seen.variant(type(item)), depth)


def unlike_earlier(list values not None):
    cdef CellWalker walker = CellWalker(False)
    cdef Seen seen = Seen()
    cdef list novel = []
    for value in values:
        walker.novelties = 0
        walker.plain(value, seen, 0)
        if walker.novelties:
            novel.append(value)
    return novel
