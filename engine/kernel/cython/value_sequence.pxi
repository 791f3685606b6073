# The sequence of a key's values, which decodes them on each read.

# Counted for the whole process, so that an iterator needs no reference to its merger
cdef uint64_t values_read = 0


@cython.final
@cython.no_gc
cdef class ValueIterator:
    cdef object data
    cdef Span rest

    def __iter__(self):
        return self

    def __next__(self):
        global values_read
        if self.rest.size == 0:
            raise StopIteration
        values_read += 1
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
