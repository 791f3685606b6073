# Parses CSV. A line that is not tidy raises a bare ValueError, which leaves its batch to the csv
# module. As in json.pxi, a line's UTF-8 ends with a NUL, so a look at its end is safe.

@cython.final
cdef class CsvParser:
    cdef uint8_t delimiter
    cdef bint is_spaced
    cdef size_t width
    cdef list names
    cdef object template  # to copy it is quicker than to insert the names
    cdef Buffer unquoted

    def __init__(self, str delimiter not None, bint is_spaced, size_t width, tuple names):
        if not delimiter.isascii() or (names is not None and len(names) != width):
            raise ValueError("the delimiter must be ASCII, and each cell must have a name")
        self.delimiter = ord(delimiter)
        self.is_spaced = is_spaced
        self.width = width
        if names is not None:
            self.names = list(map(sys.intern, names))  # as the user's constants are
            self.template = dict.fromkeys(self.names)

    def __dealloc__(self):
        free(self.unquoted.data)

    def tidy_rows(self, list lines not None):
        cdef Py_ssize_t index, count = len(lines)
        rows = PyList_New(count)
        try:
            for index in range(count):
                set_list_item(rows, index, self.row(<object>PyList_GetItem(lines, index)))
        except ValueError:
            return None
        return rows

    cdef inline object row(self, line):
        cdef Py_ssize_t size
        cdef size_t column
        cdef bint is_filled = False
        cdef Span text
        cdef Bytes at = <Bytes>utf8_of(line, &size), end = at + size
        if end > at and end[-1] == c"\n":
            end -= 1
        if end > at and end[-1] == c"\r":
            end -= 1
        row = PyList_New(self.width) if self.names is None else PyDict_Copy(self.template)
        for column in range(self.width):
            if column:
                if at == end or at[0] != self.delimiter:
                    raise ValueError
                at += 1
            at = self.take_cell(at, end, &text)
            cell = utf8_string(text)
            if not is_filled and text.size:
                is_filled = c" " < text.data[0] < 0x80 or not cell.isspace()
            if self.names is None:
                set_list_item(row, column, cell)
            else:
                PyDict_SetItem(row, <object>PyList_GetItem(self.names, column), cell)
        if at != end or not is_filled:
            raise ValueError
        return row

    cdef inline Bytes take_cell(self, Bytes at, Bytes end, Span* text) except NULL:
        """Return where the cell that begins here ends."""
        cdef Bytes stop
        while self.is_spaced and at[0] == c" ":
            at += 1
        if at[0] != c'"':
            stop = first_of(at, end, self.delimiter)
            text[0] = span(at, stop - at)
            return stop
        self.unquoted.size = 0
        while True:
            stop = first_of(at + 1, end, c"\\")
            if stop[0] != c'"':
                raise ValueError
            put(&self.unquoted, span(at + 1, stop - at))
            at = stop + 1
            if at[0] != c'"':
                text[0] = span(self.unquoted.data, self.unquoted.size - 1)
                return at


cdef inline Bytes first_of(Bytes at, Bytes end, uint8_t mark) noexcept:
    """Find the first quote or `mark`, 8 bytes at a time, or else `end`."""
    cdef uint64_t word, found
    while at < end:
        word = load_up_to_8(at, end - at)
        found = ~word & EACH_BYTE * 0x80 & (
            (word ^ EACH_BYTE * c'"') - EACH_BYTE | (word ^ EACH_BYTE * mark) - EACH_BYTE
        )
        if found:
            return min(at + (trailing_zeros(found) >> 3), end)
        at += 8
    return end
