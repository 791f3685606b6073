# Writes CSV. A cell is written bare, and then again in quotes if it turns out to need them.

cdef extern from "Python.h":
    PyObject* list_item "PyList_GetItem"(object, Py_ssize_t) except NULL

cdef Span BYTE_ORDER_MARK = span(<Bytes>b"\xef\xbb\xbf", 3)


cdef inline bint needs_csv_quotes(Span text) noexcept:
    cdef size_t index
    cdef uint8_t byte
    if text.size and (text.data[0] == c' ' or text.data[text.size - 1] == c' '):
        return True
    for index in range(text.size):
        byte = text.data[index]
        if byte in b"\"',;|#\t\r\n":
            return True
        if byte == 0xBF and index >= 2 and equal(span(text.data + index - 2, 3), BYTE_ORDER_MARK):
            return True
    return False


cdef int put_csv_quoted(Buffer* out, cell) except -1:
    cdef Span text = span_of(cell)
    cdef size_t index
    put_byte(out, c'"')
    for index in range(text.size):
        if text.data[index] == c'"':
            put_byte(out, c'"')
        put_byte(out, text.data[index])
    return put_byte(out, c'"')


cdef inline int is_blank_row(Span row) except -1:
    cdef size_t index
    for index in range(row.size):
        if c' ' < row.data[index] < 0x80 and row.data[index] != c',':
            return False
    return not as_str(row).replace(",", "").strip()


cdef int put_csv_row(Buffer* out, list columns, Py_ssize_t row) except -1:
    cdef size_t row_start = out.size, start, number = 0
    cdef int cell_type
    for column in columns:
        if number:
            put_byte(out, c',')
        number += 1
        start = out.size
        cell = <object>list_item(column, row)
        cell_type = put_cell(out, cell, number)
        if cell_type in (CELL_STR, CELL_JSON) and needs_csv_quotes(written_since(out, start)):
            put_csv_quoted(out, taken_back(out, start))
    if is_blank_row(written_since(out, row_start)):
        first, comma, others = taken_back(out, row_start).partition(b",")
        put_csv_quoted(out, first)
        put(out, span_of(comma))
        put(out, span_of(others))
    return put_byte(out, c'\n')


def csv_lines(list columns not None):
    cdef Buffer out = Buffer(NULL, 0, 0)
    cdef Py_ssize_t row
    if len({len(<list?>column) for column in columns}) != 1:
        raise ValueError("there must be columns, and all of one length")
    try:
        for row in range(len(columns[0])):
            put_csv_row(&out, columns, row)
        return as_bytes(contents(&out))
    finally:
        free(out.data)
