# Writes JSON. These return 0, perhaps part-way, for whatever they leave to text_cells.py.

from libc.math cimport isinf, isnan

from cartwheel.engine.kernel.text_rows import json_line

cdef enum:
    JSON_TEXT_DEPTH = 64  # which also ends a list that contains itself


cdef inline bint needs_json_escapes(Span text) noexcept:
    cdef uint8_t byte, found = 0
    cdef size_t index
    for index in range(text.size):  # no early exit, so that it is vectorised
        byte = text.data[index]
        found |= (byte < c' ') | (byte == c'"') | (byte == c'\\')
    return found


cdef int put_json_escaped(Buffer* out, Span text) except -1:
    cdef size_t index
    cdef uint8_t byte
    for index in range(text.size):
        byte = text.data[index]
        if byte >= c' ':
            if byte == c'"' or byte == c'\\':
                put_byte(out, c'\\')
            put_byte(out, byte)
        elif c'\b' <= byte <= c'\r' and byte != c'\v':
            put_byte(out, c'\\')
            put_byte(out, (<Bytes>b"btnvfr")[byte - c'\b'])
        else:
            put_ascii(out, "\\u00")
            put_byte(out, HEX_DIGITS[byte >> 4])
            put_byte(out, HEX_DIGITS[byte & 15])
    return 0


cdef inline int put_json_string(Buffer* out, string) except -1:
    cdef Span text
    if not read_utf8(string, &text):
        return 0
    put_byte(out, c'"')
    if needs_json_escapes(text):
        put_json_escaped(out, text)
    else:
        put(out, text)
    put_byte(out, c'"')
    return 1


cdef inline int put_json_mark(Buffer* out, uint8_t mark, bint spaced) except -1:
    put_byte(out, mark)
    return put_byte(out, c' ') if spaced else 0


cdef int put_json(Buffer* out, item, bint spaced, int depth) except -1:
    cdef void* kind = Py_TYPE(item)
    if PyUnicode_CheckExact(item):
        return put_json_string(out, item)
    if item is None or (PyFloat_CheckExact(item) and isnan(PyFloat_AsDouble(item))):
        put_ascii(out, "null")
        return 1
    if PyFloat_CheckExact(item):
        return not isinf(PyFloat_AsDouble(item)) and put_scalar_text(out, item) == CELL_FLOAT
    if PyLong_CheckExact(item) or item is True or item is False or kind == DECIMAL_TYPE:
        return put_scalar_text(out, item) != CELL_UNWRITTEN
    if depth == JSON_TEXT_DEPTH:
        return 0
    if PyDict_CheckExact(item):
        return put_json_object(out, <dict>item, spaced, depth + 1)
    if PyList_CheckExact(item) or PyTuple_CheckExact(item):
        return put_json_array(out, item, spaced, depth + 1)
    if put_quoted_scalar(out, item) != CELL_UNWRITTEN:
        return 1
    plain = converted_cell(item)
    return plain is not item and put_json(out, plain, spaced, depth + 1)


cdef inline int put_quoted_scalar(Buffer* out, item) except -1:
    """Do as put_scalar_text does, in quotes. Only a str would need escapes."""
    put_byte(out, c'"')
    cdef int cell_type = put_scalar_text(out, item)
    if cell_type == CELL_UNWRITTEN:
        out.size -= 1
    else:
        put_byte(out, c'"')
    return cell_type


cdef int put_json_array(Buffer* out, items, bint spaced, int depth) except -1:
    put_byte(out, c'[')
    cdef size_t start = out.size
    for item in items:
        if out.size > start:
            put_json_mark(out, c',', spaced)
        if not put_json(out, item, spaced, depth):
            return 0
    put_byte(out, c']')
    return 1


cdef int put_json_object(Buffer* out, dict mapping, bint spaced, int depth) except -1:
    """Take only keys that cannot be written alike: all str, all int, all dates or all UUIDs."""
    cdef void* kind = NULL
    put_byte(out, c'{')
    for key, item in mapping.items():
        if kind == NULL:
            kind = Py_TYPE(key)
        elif kind == Py_TYPE(key):
            put_json_mark(out, c',', spaced)
        else:
            return 0
        if PyUnicode_CheckExact(key):
            if not put_json_string(out, key):
                return 0
        elif put_quoted_scalar(out, key) not in (CELL_INT, CELL_DATE, CELL_UUID):
            return 0
        put_json_mark(out, c':', spaced)
        if not put_json(out, item, spaced, depth):
            return 0
    put_byte(out, c'}')
    return 1


def json_lines(rows):
    cdef Buffer out = Buffer(NULL, 0, 0)
    cdef size_t start
    try:
        for row in rows:
            start = out.size
            if put_json(&out, row, False, 0):
                put_byte(&out, c'\n')
            else:
                line = json_line(row)
                out.size = start
                put(&out, span_of(line))
        return as_bytes(contents(&out))
    finally:
        free(out.data)
