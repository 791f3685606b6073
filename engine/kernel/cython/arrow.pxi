# Makes Python values of Arrow arrays, through Arrow's C data interface.
#
# A column with any type or value that is not handled here goes to from_arrow.py, errors included.

from cartwheel.engine.kernel import from_arrow

cdef extern from "Python.h":
    void* PyCapsule_GetPointer(object, const char*) except NULL

# These two are as in https://arrow.apache.org/docs/format/CDataInterface.html, up to `release`.

cdef struct ArrowSchema:
    const char* format
    const char* name
    Bytes metadata
    int64_t flags, n_children
    ArrowSchema** children
    ArrowSchema* dictionary

cdef struct ArrowArray:
    int64_t length, null_count, offset, n_buffers, n_children
    Bytes* buffers
    ArrowArray** children
    ArrowArray* dictionary

cdef enum ArrowKind:
    ARROW_NULL, ARROW_BOOL, ARROW_INT, ARROW_UNSIGNED, ARROW_FLOAT, ARROW_DECIMAL
    ARROW_STR, ARROW_BYTES, ARROW_STR_VIEW, ARROW_BYTES_VIEW, ARROW_FIXED_BYTES, ARROW_UUID
    ARROW_DATE, ARROW_TIME, ARROW_TIMESTAMP, ARROW_DURATION
    ARROW_LIST, ARROW_FIXED_LIST, ARROW_MAP, ARROW_STRUCT, ARROW_DICTIONARY

# For a format string up to its colon: the kind, and the bytes of a value or an offset
cdef dict ARROW_FORMATS = {
    "n": (ARROW_NULL, 0), "b": (ARROW_BOOL, 0), "f": (ARROW_FLOAT, 4), "g": (ARROW_FLOAT, 8),
    "c": (ARROW_INT, 1), "s": (ARROW_INT, 2), "i": (ARROW_INT, 4), "l": (ARROW_INT, 8),
    "C": (ARROW_UNSIGNED, 1), "S": (ARROW_UNSIGNED, 2),
    "I": (ARROW_UNSIGNED, 4), "L": (ARROW_UNSIGNED, 8), "d": (ARROW_DECIMAL, 16),
    "u": (ARROW_STR, 4), "U": (ARROW_STR, 8), "vu": (ARROW_STR_VIEW, 16),
    "z": (ARROW_BYTES, 4), "Z": (ARROW_BYTES, 8), "vz": (ARROW_BYTES_VIEW, 16),
    "w": (ARROW_FIXED_BYTES, 0), "tdD": (ARROW_DATE, 4),
    "tts": (ARROW_TIME, 4), "ttm": (ARROW_TIME, 4), "ttu": (ARROW_TIME, 8), "ttn": (ARROW_TIME, 8),
    **{"ts" + unit: (ARROW_TIMESTAMP, 8) for unit in "smun"},
    **{"tD" + unit: (ARROW_DURATION, 8) for unit in "smun"},
    "+l": (ARROW_LIST, 4), "+L": (ARROW_LIST, 8), "+w": (ARROW_FIXED_LIST, 0),
    "+m": (ARROW_MAP, 4), "+s": (ARROW_STRUCT, 0),
}

cdef enum:
    RECENT_SLOTS = 8192
    RECENT_STR_BYTES = 32

# Columns repeat their short strings and dates. To use one again saves making and hashing it.
cdef PyObject* recent_arrow_strs[RECENT_SLOTS]
cdef uint64_t recent_arrow_hashes[RECENT_SLOTS]
cdef PyObject* recent_arrow_dates[RECENT_SLOTS]
cdef int64_t recent_arrow_days[RECENT_SLOTS]


class NotNative(ValueError):
    pass


cdef inline void replace_object(PyObject** slot, item) noexcept:
    Py_INCREF(item)
    Py_XDECREF(slot[0])
    slot[0] = <PyObject*>item


cdef inline object arrow_str(Span text):
    cdef Span known
    if text.size > RECENT_STR_BYTES:
        return PyUnicode_DecodeUTF8(<const char*>text.data, text.size, NULL)
    cdef uint64_t digest = text.size
    cdef size_t at
    for at in range(0, text.size, 8):
        digest = folded_product(
            digest ^ load_up_to_8(text.data + at, text.size - at), 0x9E3779B97F4A7C15ULL
        )
    cdef size_t slot = digest % RECENT_SLOTS
    if recent_arrow_hashes[slot] == digest and recent_arrow_strs[slot] != NULL:
        item = <object>recent_arrow_strs[slot]
        if read_utf8(item, &known) and equal(known, text):
            return item
    item = PyUnicode_DecodeUTF8(<const char*>text.data, text.size, NULL)
    replace_object(&recent_arrow_strs[slot], item)
    recent_arrow_hashes[slot] = digest
    return item


cdef inline object arrow_date(int64_t days):
    cdef size_t slot = <uint64_t>days % RECENT_SLOTS
    if recent_arrow_days[slot] != days or recent_arrow_dates[slot] == NULL:
        replace_object(&recent_arrow_dates[slot], new_date(days))
        recent_arrow_days[slot] = days
    return <object>recent_arrow_dates[slot]


cdef inline int64_t signed_at(Bytes data, int64_t index, int64_t width) noexcept:
    if width == 8:
        return <int64_t>load8(data + 8 * index)
    cdef int unused = 64 - 8 * width
    return <int64_t>(load_up_to_8(data + width * index, width) << unused) >> unused


cdef bytes extension_name(Bytes metadata):
    """Metadata is a count, then that many keys and values, each after its size."""
    if metadata == NULL:
        return None
    cdef list texts = []
    cdef Bytes at = metadata + 4
    for _ in range(2 * signed_at(metadata, 0, 4)):
        texts.append(as_bytes(span(at + 4, signed_at(at, 0, 4))))
        at += 4 + signed_at(at, 0, 4)
    return dict(zip(texts[::2], texts[1::2])).get(b"ARROW:extension:name")


@cython.final
cdef class ArrowColumn:
    """A view of an exported array, which is valid while the array's capsule lives."""

    cdef ArrowKind kind
    cdef ArrowArray* array
    cdef Bytes validity, data
    cdef int64_t width
    cdef int64_t scale  # a decimal's places, or the microseconds in a unit of time (0 if less)
    cdef object zone
    cdef ArrowColumn inner  # a list's items, a map's keys or a dictionary's values
    cdef ArrowColumn map_values
    cdef list names, fields

    @staticmethod
    cdef ArrowColumn of(ArrowSchema* schema, ArrowArray* array):
        cdef ArrowColumn column = ArrowColumn.__new__(ArrowColumn)
        code, _, parameters = schema.format.decode().partition(":")
        if code not in ARROW_FORMATS:
            raise NotNative
        column.kind, column.width = ARROW_FORMATS[code]
        column.array = array
        column.validity = array.buffers[0] if array.null_count and array.n_buffers else NULL
        column.data = array.buffers[1] if array.n_buffers > 1 else NULL
        column.take_parameters(code, parameters)
        column.take_children(schema)
        extension = extension_name(schema.metadata)
        if extension == b"arrow.uuid" and (code, parameters) == ("w", "16"):
            column.kind = ARROW_UUID
        elif extension not in (None, b"arrow.json"):
            raise NotNative
        return column

    cdef int take_parameters(self, str code, str parameters) except -1:
        if self.kind in (ARROW_TIME, ARROW_TIMESTAMP, ARROW_DURATION):
            self.scale = {"s": 1_000_000, "m": 1000, "u": 1, "n": 0}[code[2]]
            self.zone = from_arrow.time_zone(parameters)
        elif self.kind in (ARROW_FIXED_BYTES, ARROW_FIXED_LIST):
            self.width = int(parameters)
        elif self.kind == ARROW_DECIMAL:
            _, places, bits = (parameters + ",128").split(",")[:3]
            self.scale, self.width = int(places), int(bits) // 8
        return 0

    cdef int take_children(self, ArrowSchema* schema) except -1:
        cdef ArrowArray* array = self.array
        cdef int64_t number
        self.names, self.fields = [], []
        for number in range(schema.n_children):
            self.names.append(schema.children[number].name.decode())
            self.fields.append(ArrowColumn.of(schema.children[number], array.children[number]))
        if schema.dictionary != NULL:
            self.kind = ARROW_DICTIONARY
            self.inner = ArrowColumn.of(schema.dictionary, array.dictionary)
        elif self.kind == ARROW_STRUCT:
            if len(set(self.names)) < len(self.names):
                raise NotNative
        elif self.kind == ARROW_MAP:
            self.inner, self.map_values = (<ArrowColumn>self.fields[0]).fields
            if array.children[0].offset or self.inner.fields or self.inner.inner is not None:
                raise NotNative
        elif self.fields:
            self.inner = self.fields[0]
        return 0

    cdef list values(self, int64_t start, int64_t end):
        if not 0 <= start <= end <= self.array.length:
            raise NotNative
        cdef list values = PyList_New(end - start)
        cdef int64_t index
        for index in range(start, end):
            value = self.value(index)
            set_list_item(values, index - start, value)
        return values

    cdef object value(self, int64_t index):
        cdef ArrowKind kind = self.kind
        if <uint64_t>index >= <uint64_t>self.array.length:
            raise NotNative
        index += self.array.offset
        if self.validity != NULL and not self.validity[index >> 3] >> (index & 7) & 1:
            return None
        if kind == ARROW_FLOAT:
            return self.float_at(index)
        if kind == ARROW_INT:
            return self.number_at(index)
        if kind == ARROW_UNSIGNED:
            return load_up_to_8(self.data + index * self.width, self.width)
        if kind == ARROW_BOOL:
            return <bint>(self.data[index >> 3] >> (index & 7) & 1)
        if kind in (ARROW_STR, ARROW_STR_VIEW):
            return arrow_str(self.text_at(index))
        if kind in (ARROW_BYTES, ARROW_BYTES_VIEW):
            return as_bytes(self.text_at(index))
        if kind == ARROW_FIXED_BYTES:
            return as_bytes(span(self.data + index * self.width, self.width))
        if kind == ARROW_UUID:
            return new_uuid(self.data + 16 * index)
        if kind == ARROW_DECIMAL:
            return self.decimal_at(index)
        if kind == ARROW_DATE:
            return arrow_date(self.number_at(index))
        if kind == ARROW_TIME:
            return new_time(self.micros_at(index), None, False)
        if kind == ARROW_TIMESTAMP:
            return self.timestamp_at(index)
        if kind == ARROW_DURATION:
            return new_timedelta(0, self.micros_at(index))
        if kind == ARROW_DICTIONARY:  # an unsigned index that reads as negative is out of bounds
            return self.inner.value(self.number_at(index))
        if kind == ARROW_LIST:
            return self.inner.values(self.number_at(index), self.number_at(index + 1))
        if kind == ARROW_FIXED_LIST:
            return self.inner.values(index * self.width, (index + 1) * self.width)
        if kind == ARROW_MAP:
            return self.map_of(self.number_at(index), self.number_at(index + 1))
        if kind == ARROW_STRUCT:
            return self.struct_at(index)
        return None

    cdef inline int64_t number_at(self, int64_t index) noexcept:
        return signed_at(self.data, index, self.width)

    cdef inline double float_at(self, int64_t index) noexcept:
        cdef double wide
        cdef float narrow
        if self.width == 8:
            memcpy(&wide, self.data + 8 * index, 8)
            return wide
        memcpy(&narrow, self.data + 4 * index, 4)
        return narrow

    cdef inline Span text_at(self, int64_t index) except *:
        cdef ArrowArray* array = self.array
        if self.width == 16:
            return self.view_at(self.data + 16 * index)
        cdef int64_t start = self.number_at(index), end = self.number_at(index + 1)
        if not 0 <= start <= end <= self.number_at(array.offset + array.length):
            raise NotNative
        return span(array.buffers[2] + start, end - start)

    cdef Span view_at(self, Bytes view) except *:
        """A view is a size, then up to 12 bytes, or else 4 of them, a buffer and a place in it."""
        cdef int64_t size = signed_at(view, 0, 4)
        if 0 <= size <= 12:
            return span(view + 4, size)
        cdef int64_t number = signed_at(view, 2, 4), start = signed_at(view, 3, 4)
        cdef Bytes sizes = self.array.buffers[self.array.n_buffers - 1]
        if not (0 <= number < self.array.n_buffers - 3 and size > 0):
            raise NotNative
        if not 0 <= start <= signed_at(sizes, number, 8) - size:
            raise NotNative
        return span(self.array.buffers[2 + number] + start, size)

    cdef object decimal_at(self, int64_t index):
        cdef int128_t number
        cdef Bytes data = self.data + index * self.width
        if self.width < 16:
            number = self.number_at(index)
        else:
            memcpy(&number, data, 16)
        cdef int64_t sign = -(number < 0)
        if self.width > 16 and not signed_at(data, 2, 8) == signed_at(data, 3, 8) == sign:
            raise NotNative
        cdef uint128_t magnitude = -(<uint128_t>number) if sign else <uint128_t>number
        return new_decimal(sign != 0, magnitude, -self.scale)

    cdef inline int64_t micros_at(self, int64_t index) except? -1:
        cdef int64_t count = self.number_at(index)
        cdef int128_t micros = <int128_t>count * self.scale if self.scale else count // 1000
        if micros != <int64_t>micros or (not self.scale and count % 1000):
            raise NotNative
        return <int64_t>micros

    cdef object timestamp_at(self, int64_t index):
        if not self.scale and self.number_at(index) % 1000:
            return from_arrow.nanosecond_timestamp(self.number_at(index), self.zone)
        if self.zone is None or self.zone is UTC_ZONE:
            return new_datetime(self.micros_at(index), self.zone, False)
        return new_datetime(self.micros_at(index), UTC_ZONE, False).astimezone(self.zone)

    cdef dict map_of(self, int64_t start, int64_t end):
        cdef dict pairs = {}
        cdef int64_t index
        for index in range(start, end):
            PyDict_SetItem(pairs, self.inner.value(index), self.map_values.value(index))
        if len(pairs) != end - start:
            raise NotNative
        return pairs

    cdef dict struct_at(self, int64_t index):
        cdef dict row = {}
        cdef Py_ssize_t number
        for number in range(len(self.names)):
            PyDict_SetItem(row, self.names[number], (<ArrowColumn>self.fields[number]).value(index))
        return row


cdef list native_arrow_values(array):
    """Return None if the reference must do it."""
    cdef ArrowColumn column
    if array.type.num_fields and "\0" in str(array.type):  # a NUL would end a field's name here
        return None
    schema_capsule, array_capsule = array.__arrow_c_array__()
    try:
        column = ArrowColumn.of(
            <ArrowSchema*>PyCapsule_GetPointer(schema_capsule, "arrow_schema"),
            <ArrowArray*>PyCapsule_GetPointer(array_capsule, "arrow_array"),
        )
        return column.values(0, column.array.length)
    except (ValueError, OverflowError, from_arrow.ArrowValueError):
        return None


def arrow_values(array):
    values = native_arrow_values(array)
    return from_arrow.arrow_values(array) if values is None else values


def arrow_rows(batch):
    cdef list names = from_arrow.column_names(batch)
    cdef list columns = []
    cdef Py_ssize_t index, number, count = len(batch), width = len(names)
    for number in range(width):
        values = native_arrow_values(batch.column(number))
        columns.append(from_arrow.column_values(batch, number) if values is None else values)
    template = dict.fromkeys(names)  # to copy it is quicker than to insert the names
    cdef list rows = PyList_New(count)
    for index in range(count):
        row = PyDict_Copy(template)
        for number in range(width):
            PyDict_SetItem(row, names[number], <object>PyList_GetItem(columns[number], index))
        set_list_item(rows, index, row)
    return rows
