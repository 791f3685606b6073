# The encoding of values.py, and the sequence that decodes it on each read.

cdef enum:
    VALUE_NONE, VALUE_FALSE, VALUE_TRUE, VALUE_INT, VALUE_FLOAT, VALUE_STR, VALUE_BYTES
    VALUE_TUPLE, VALUE_LIST, VALUE_DICT, VALUE_PICKLE


cdef inline int put_int_value(Buffer* out, int64_t number) except -1:
    put_byte(out, VALUE_INT)
    return put_varint(out, <uint64_t>number << 1 ^ <uint64_t>(number >> 63))


cdef inline int put_float_value(Buffer* out, double number) except -1:
    put_byte(out, VALUE_FLOAT)
    return put(out, span(<Bytes>&number, 8))


cdef inline int put_blob(Buffer* out, uint8_t tag, Span blob) except -1:
    put_byte(out, tag)
    return put_sized(out, blob)


cdef inline int put_value(Buffer* out, value) except -1:
    return put_value_or_row(out, value, False)


cdef inline int put_value_or_row(Buffer* out, value, bint is_row) except -1:
    cdef size_t start = out.size
    if not put_shallow(out, value, 0):
        out.size = start
        blob = pickled(value, is_row)
        put_blob(out, VALUE_PICKLE, span_of(blob))
    return 0


cdef int put_shallow(Buffer* out, value, int depth) except -1:
    """Return 0 if the value has to be pickled."""
    cdef int64_t whole
    cdef Span text
    if read_int64(value, &whole):
        put_int_value(out, whole)
    elif PyUnicode_CheckExact(value):
        if not read_utf8(value, &text):
            blob = value.encode("utf-8", "surrogatepass")
            text = span_of(blob)
        put_blob(out, VALUE_STR, text)
    elif PyFloat_CheckExact(value):
        put_float_value(out, PyFloat_AsDouble(value))
    elif value is None or value is True or value is False:
        put_byte(out, VALUE_NONE if value is None else VALUE_FALSE + (value is True))
    elif PyBytes_CheckExact(value):
        put_blob(out, VALUE_BYTES, span_of(value))
    elif depth < VALUE_DEPTH:
        return put_container(out, value, depth + 1)
    else:
        return 0
    return 1


cdef int put_container(Buffer* out, value, int depth) except -1:
    if PyDict_CheckExact(value):
        put_byte(out, VALUE_DICT)
        put_varint(out, 2 * len(value))
        for name, item in (<dict>value).items():
            if not (put_shallow(out, name, depth) and put_shallow(out, item, depth)):
                return 0
        return 1
    if not (PyTuple_CheckExact(value) or PyList_CheckExact(value)):
        return 0
    put_byte(out, VALUE_TUPLE if PyTuple_CheckExact(value) else VALUE_LIST)
    put_varint(out, Py_SIZE(value))
    for item in value:
        if not put_shallow(out, item, depth):
            return 0
    return 1


cdef inline int take_int(Span* source, int64_t* number) except -1:
    cdef uint64_t zigzag
    take_varint(source, &zigzag)
    number[0] = <int64_t>(zigzag >> 1 ^ -(zigzag & 1))
    return 0


cdef inline int take_float(Span* source, double* number) except -1:
    cdef Span body
    take(source, 8, &body)
    memcpy(number, body.data, 8)
    return 0


cdef inline Py_ssize_t take_length(Span* source, int tag, int depth) except -1:
    cdef uint64_t length
    take_varint(source, &length)
    if tag > VALUE_DICT or length > source.size or depth >= VALUE_DEPTH:
        malformed()
    return length


cdef object take_value(Span* source, int depth):
    cdef int tag = take_byte(source)
    cdef Span body
    cdef int64_t whole
    cdef double number
    if tag == VALUE_INT:
        take_int(source, &whole)
        return whole
    if tag == VALUE_STR:
        take_sized(source, &body)
        return as_str(body)
    if tag == VALUE_FLOAT:
        take_float(source, &number)
        return number
    if tag <= VALUE_TRUE:
        return None if tag == VALUE_NONE else tag == VALUE_TRUE
    if tag == VALUE_BYTES or tag == VALUE_PICKLE:
        take_sized(source, &body)
        return as_bytes(body) if tag == VALUE_BYTES else loads(as_bytes(body))
    return take_container(source, tag, take_length(source, tag, depth), depth + 1)


cdef object take_container(Span* source, int tag, Py_ssize_t length, int depth):
    cdef Py_ssize_t index
    if tag == VALUE_LIST:
        return [take_value(source, depth) for index in range(length)]
    if tag == VALUE_DICT:
        result = {}
        for index in range(length // 2):
            name = take_value(source, depth)
            result[name] = take_value(source, depth)
        return result
    result = PyTuple_New(length)
    for index in range(length):
        set_item(result, index, take_value(source, depth))
    return result


cdef int skip_value(Span* source, int depth) except -1:
    cdef int tag = take_byte(source)
    cdef Span body
    cdef uint64_t number
    if tag == VALUE_INT:
        take_varint(source, &number)
    elif tag == VALUE_FLOAT:
        take(source, 8, &body)
    elif tag == VALUE_STR or tag == VALUE_BYTES or tag == VALUE_PICKLE:
        take_sized(source, &body)
    elif tag > VALUE_TRUE:
        for number in range(<uint64_t>take_length(source, tag, depth)):
            skip_value(source, depth + 1)
    return 0


def encode_value(value):
    cdef Buffer out = Buffer(NULL, 0, 0)
    try:
        put_value(&out, value)
        return as_bytes(contents(&out))
    finally:
        free(out.data)


@cython.final
@cython.no_gc
cdef class ValueIterator:
    cdef object data
    cdef Span rest

    def __iter__(self):
        return self

    def __next__(self):
        if self.rest.size == 0:
            raise StopIteration
        return take_value(&self.rest, 0)


cdef inline ValueIterator iterate_values(data):
    cdef ValueIterator iterator = ValueIterator.__new__(ValueIterator)
    iterator.data = data
    iterator.rest = span_of(data)
    return iterator


@cython.no_gc
cdef class PackedValues:
    cdef PyObject* data  # a pointer, so that zeroed memory is a valid object
    cdef Py_ssize_t length
    cdef Buffer starts  # size_t offsets, found as far as indexing has needed them

    def __init__(self, bytes data not None, Py_ssize_t length):
        Py_INCREF(data)
        Py_XDECREF(self.data)
        self.data = <PyObject*>data
        self.length = length

    def __dealloc__(self):
        Py_XDECREF(self.data)
        free(self.starts.data)

    def __len__(self):
        return self.length

    def __iter__(self):
        return iterate_values(<object>self.data)

    def _at(self, size_t index):
        cdef Span rest
        cdef size_t start
        while self.starts.size < index * sizeof(size_t):
            rest = values_from(self, self.starts.size // sizeof(size_t))
            skip_value(&rest, 0)
            start = Py_SIZE(<object>self.data) - rest.size
            put(&self.starts, span(<Bytes>&start, sizeof(size_t)))
        rest = values_from(self, index)
        return take_value(&rest, 0)


cdef Span values_from(PackedValues values, size_t index) except *:
    cdef Span whole = span_of(<object>values.data)
    cdef size_t start = (<size_t*>values.starts.data)[index - 1] if index else 0
    return span(whole.data + start, whole.size - start)


class Values(PackedValues, ValueSequence):
    __slots__ = ()


cdef object VALUES_TYPE = Values


cdef inline PackedValues packed_values(Span data, Py_ssize_t length, PyObject* earlier):
    """Make a key's Values without __new__ and __init__, or reuse one that nobody has kept."""
    cdef PackedValues values
    packed = as_bytes(data)
    if earlier != <PyObject*>None and Py_REFCNT(earlier) == 1:
        values = <PackedValues>earlier
        Py_DECREF(values.data)
        values.starts.size = 0
    else:
        values = <PackedValues>PyType_GenericAlloc(<void*>VALUES_TYPE, 0)
    Py_INCREF(packed)
    values.data = <PyObject*>packed
    values.length = length
    return values
