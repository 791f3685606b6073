# The loops that call the user's Map and pass on what it emits.

cdef class Sink:
    cdef readonly uint64_t added
    cdef public bint is_stopping

    cdef int accept(self, key, value) except -1:
        raise NotImplementedError

    cdef inline int push(self, key, value) except -1:
        self.accept(key, value)
        self.added += 1
        return 0

    cdef inline int push_pair(self, pair) except -1:
        if not (PyTuple_CheckExact(pair) or PyTuple_Check(pair)) or Py_SIZE(pair) != 2:
            raise checks.not_a_pair(pair)
        return self.push(<object>PyTuple_GetItem(pair, 0), <object>PyTuple_GetItem(pair, 1))

    cdef int push_pairs(self, returned) except -1:
        cdef PyObject* following
        cdef int status
        if returned is None:
            return 0
        if PyList_CheckExact(returned):
            for pair in <list>returned:
                self.push_pair(pair)
            return 0
        if Py_TYPE(returned) != GENERATOR_TYPE:
            returned = checks.pairs_in(returned)
        while True:
            status = PyIter_Send(returned, None, &following)
            pair = <object>following
            Py_DECREF(following)
            if status == PYGEN_RETURN:
                if pair is not None:
                    raise checks.generator_returned(pair)
                return 0
            self.push_pair(pair)
            pair = None  # lets the next pair reuse this one's memory while it is in cache

    def add(self, key, value):
        self.push(key, value)

    def add_pairs(self, returned):
        self.push_pairs(returned)

    def add_records(self, source, records):
        for record in records:
            self.push(source, record)
            if self.is_stopping:
                break

    def add_stored(self, pairs):
        for pair in pairs:
            self.push_pair(pair)
            if self.is_stopping:
                break


@cython.final
cdef class Mapper(Sink):
    cdef object function
    cdef Sink sink

    def __init__(self, function, Sink sink not None):
        self.function = function
        self.sink = sink

    cdef int accept(self, key, value) except -1:
        return self.sink.push_pairs(call(self.function, plain_key(key), value))
