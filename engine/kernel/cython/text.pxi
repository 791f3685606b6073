# Rows as text. Cells other than str, int and float are formatted by text_cells.py.

from cartwheel.engine.kernel.text_rows import csv_lines, json_lines

cdef enum:
    TEXT_FLUSH_BYTES = 256 * 1024
    SURROGATE_LEAD = 0xED
    KEPT_NESTINGS = 4096
    KEPT_NESTING_BYTES = 256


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
    cdef object write, note_layout
    cdef bint tsv
    cdef Buffer text
    # A row's nesting lists the cells at which its tuples begin and end, so most rows have none.
    cdef size_t cells
    cdef Buffer nesting, last_nesting
    cdef set nestings

    def __init__(self, write, bint tsv, note_layout=None):
        self.write = write
        self.tsv = tsv
        self.note_layout = note_layout
        self.nestings = set()
        put_byte(&self.last_nesting, 0xFF)  # which no row has

    def __dealloc__(self):
        free(self.text.data)
        free(self.nesting.data)
        free(self.last_nesting.data)

    cdef int accept(self, key, value) except -1:
        cdef size_t start = self.begin_row()
        key = plain_key(key)
        if self.tsv:
            self.put_cells(key)
        if self.end_row(start, value):
            self.note_layout(key, value)
        return 0

    cdef inline size_t begin_row(self) noexcept:
        self.cells = self.nesting.size = 0
        return self.text.size

    cdef inline int end_row(self, size_t start, value) except -1:
        """Finish the row, and return whether the caller must note its layout."""
        self.put_cells(value)
        if self.text.size > start:
            self.text.size -= 1  # the last cell's tab
        put_byte(&self.text, c'\n')
        if self.text.size >= TEXT_FLUSH_BYTES:
            self.flush()
        if equal(contents(&self.nesting), contents(&self.last_nesting)):
            return 0
        return self.note_layout is not None and self.is_new_nesting()

    cdef int is_new_nesting(self) except -1:
        self.last_nesting.size = 0
        put(&self.last_nesting, contents(&self.nesting))
        nesting = as_bytes(contents(&self.last_nesting))
        if nesting in self.nestings:
            return 0
        if self.nesting.size <= KEPT_NESTING_BYTES and len(self.nestings) < KEPT_NESTINGS:
            self.nestings.add(nesting)
        return 1

    cdef inline int mark_tuple(self, bint is_end) except -1:
        return put_varint(&self.nesting, self.cells << 1 | is_end)

    cdef int put_key_cells(self, Span* key, int depth) except -1:
        """Write an encoded key of plain text. For any other, return 0, perhaps part-way."""
        cdef int tag = take_byte(key)
        cdef uint8_t* out
        cdef uint8_t byte
        cdef size_t size
        if tag == KEY_TUPLE:
            self.mark_tuple(False)
            while not at_tuple_end(key, depth):
                if not self.put_key_cells(key, depth + 1):
                    return 0
            self.mark_tuple(True)
            return 1
        if tag != KEY_STR:
            return 0
        self.cells += 1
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
            self.cells += 1
            put_decimal(&self.text, whole)
            return put_byte(&self.text, c'\t')
        if PyFloat_CheckExact(item):
            item = repr(item)
        if not (PyUnicode_CheckExact(item) and read_utf8(item, &cell)):
            if PyTuple_Check(item):
                return self.spread(item)
            item = cell_bytes(item, self.cells + 1)
            cell = span_of(item)
        self.cells += 1
        if self.tsv and may_need_escapes(cell):
            put_escaped(&self.text, cell)
        else:
            put(&self.text, cell)
        return put_byte(&self.text, c'\t')

    cdef int spread(self, items) except -1:
        cdef Py_ssize_t index
        self.mark_tuple(False)
        Py_EnterRecursiveCall(" while writing a tuple")
        try:
            for index in range(Py_SIZE(items)):
                self.put_cells(<object>PyTuple_GetItem(items, index))
        finally:
            Py_LeaveRecursiveCall()
        return self.mark_tuple(True)

    cpdef flush(self):
        if self.text.size:
            self.write(as_bytes(contents(&self.text)))
            self.text.size = 0
