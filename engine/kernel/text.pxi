# Rows as text. Cells other than str, int and float are formatted by cells.py.

cdef enum:
    TEXT_FLUSH_BYTES = 256 * 1024
    SURROGATE_LEAD = 0xED


cdef inline bint may_need_escapes(Span text) noexcept:
    cdef uint8_t found = 0
    cdef size_t index
    for index in range(text.size):  # no early exit, so that it is vectorised
        found |= (text.data[index] <= c'\r') | (text.data[index] == c'\\')
    return found


cdef int put_escaped(Buffer* out, Span text) except -1:
    cdef size_t index
    cdef uint8_t byte, letter
    for index in range(text.size):
        byte = text.data[index]
        letter = c't' if byte == c'\t' else c'n' if byte == c'\n' else c'r' if byte == c'\r' else byte
        if letter != byte or byte == c'\\':
            put_byte(out, c'\\')
        put_byte(out, letter)
    return 0


cdef inline int put_decimal(Buffer* out, int64_t number) except -1:
    cdef uint8_t[20] digits
    cdef size_t start = 20
    cdef uint64_t rest = -(<uint64_t>number) if number < 0 else <uint64_t>number
    if number < 0:
        put_byte(out, c'-')
    while rest or start == 20:
        start -= 1
        digits[start] = c'0' + rest % 10
        rest //= 10
    return put(out, span(&digits[start], 20 - start))


@cython.final
cdef class TextWriter(Sink):
    cdef object write
    cdef bint tsv
    cdef Buffer text

    def __init__(self, write, bint tsv):
        self.write = write
        self.tsv = tsv

    def __dealloc__(self):
        free(self.text.data)

    cdef int accept(self, key, value) except -1:
        cdef size_t start = self.text.size
        key = plain_key(key)
        if self.tsv:
            self.put_cells(key)
        return self.end_row(start, value)

    cdef inline int end_row(self, size_t start, value) except -1:
        self.put_cells(value)
        if self.text.size > start:
            self.text.size -= 1  # the last cell's tab
        put_byte(&self.text, c'\n')
        if self.text.size >= TEXT_FLUSH_BYTES:
            self.flush()
        return 0

    cdef int put_key_cells(self, Span* key, int depth) except -1:
        """Straight from an encoded key of plain text. Returns 0, having written anything, if not."""
        cdef int tag = take_byte(key)
        cdef uint8_t* out
        cdef uint8_t byte
        cdef size_t size
        if tag == KEY_TUPLE:
            while not at_tuple_end(key, depth):
                if not self.put_key_cells(key, depth + 1):
                    return 0
            return 1
        if tag != KEY_STR:
            return 0
        out = reserve(&self.text, key.size)
        for size in range(key.size):
            byte = out[size] = key.data[size]
            if (byte <= c'\r') | (byte == c'\\') | (byte == SURROGATE_LEAD):
                out[size] = c'\t'
                self.text.size += size + 1
                key[0] = span(key.data + size + 1, key.size - size - 1)
                return byte == KEY_END and not goes_on(key)
        return 0

    cdef int put_cells(self, item) except -1:
        cdef Span cell
        cdef int64_t whole
        if read_int64(item, &whole):
            put_decimal(&self.text, whole)
            return put_byte(&self.text, c'\t')
        if PyFloat_CheckExact(item):
            item = repr(item)
        if not (PyUnicode_CheckExact(item) and read_utf8(item, &cell)):
            if PyTuple_Check(item):
                return self.spread(item)
            item = cell_bytes(item)
            cell = span_of(item)
        if self.tsv and may_need_escapes(cell):
            put_escaped(&self.text, cell)
        else:
            put(&self.text, cell)
        return put_byte(&self.text, c'\t')

    cdef int spread(self, items) except -1:
        cdef Py_ssize_t index
        Py_EnterRecursiveCall(" while writing a tuple")
        try:
            for index in range(Py_SIZE(items)):
                self.put_cells(<object>PyTuple_GetItem(items, index))
        finally:
            Py_LeaveRecursiveCall()
        return 0

    cpdef flush(self):
        if self.text.size:
            self.write(as_bytes(contents(&self.text)))
            self.text.size = 0
