# Writes cells, and rows of TSV or txt.

from libc.stdint cimport uint16_t

from cartwheel.engine.kernel import text_cells, text_rows

cdef enum:
    TEXT_FLUSH_BYTES = 256 * 1024
    SURROGATE_LEAD = 0xED
    KEPT_SHAPE_BYTES = 4 * 1024 * 1024
    NESTING_OVERHEAD_BYTES = 200
    # A row's shape has a byte for each cell's CellType, and these around each tuple.
    SHAPE_OPEN = 14
    SHAPE_CLOSE = 15

cdef list CELL_TYPE_NAMES = [*text_cells.CELL_TYPES.values(), "json"]


cdef int put_cell(Buffer* out, item, size_t column, bint may_convert=True) except -1:
    """Write any cell, unescaped, and return its CellType."""
    cdef size_t start = out.size
    cdef int cell_type = put_scalar_text(out, item)
    if cell_type != CELL_UNWRITTEN:
        return cell_type
    if PyList_CheckExact(item) or PyDict_CheckExact(item):
        if put_json(out, item, True, 0):
            return CELL_JSON
    elif may_convert:
        return put_cell(out, converted_cell(item), column, False)
    out.size = start
    text = cell_bytes(item, column)
    put(out, span_of(text))
    return CELL_TYPE_NAMES.index(text_cells.cell_type(item))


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


@cython.final
cdef class TextWriter(Sink):
    cdef object write, note_shape, pairs_in_batch
    cdef bint tsv
    cdef Buffer text, shape
    cdef tuple places
    # How many cells the row has, and the least that must come before the next one
    cdef size_t cells, column
    cdef int depth
    # For each way that tuples have nested: a mask of the bytes that each place in a shape has had
    cdef dict masks_by_nesting
    cdef size_t kept_bytes
    # The latest row's masks, which belong to that dict
    cdef uint16_t* masks
    cdef size_t mask_count

    def __init__(self, write, bint tsv, note_shape=None, tuple places not None=(), pairs_in_batch=None):
        self.pairs_in_batch = pairs_in_batch
        self.write = write
        self.tsv = tsv
        self.note_shape = note_shape
        self.places = places or None
        self.forget_shapes()

    def __dealloc__(self):
        free(self.text.data)
        free(self.shape.data)

    cdef int accept(self, key, value) except -1:
        if self.pairs_in_batch is not None and is_batch_of_rows(key, value):
            self.push_pairs(self.pairs_in_batch(value))
            self.added -= 1
            return 0
        cdef size_t start = self.begin_row()
        key = plain_key(key)
        rest = value
        if self.places is not None:
            self.put_placed((key if self.tsv else (), value), self.places)
            rest = ()
        elif self.tsv:
            self.put_cells(key)
        if self.end_row(start, rest):
            self.note_shape(key, value)
        return 0

    cdef inline size_t begin_row(self) noexcept:
        self.cells = self.column = self.depth = self.shape.size = 0
        return self.text.size

    cdef inline int end_row(self, size_t start, value) except -1:
        """Finish the row, and return whether the caller must note its shape."""
        self.put_cells(value)
        if self.text.size > start:
            self.text.size -= 1  # the last cell's tab
        put_byte(&self.text, c'\n')
        if self.text.size >= TEXT_FLUSH_BYTES:
            self.flush()
        return self.note_shape is not None and not self.masks_have_shape() and self.add_shape()

    cdef inline bint masks_have_shape(self) noexcept:
        cdef size_t index
        if self.shape.size != self.mask_count:
            return False
        for index in range(self.shape.size):
            if not self.masks[index] >> self.shape.data[index] & 1:
                return False
        return True

    cdef int add_shape(self) except -1:
        """Add the row's shape to its nesting's masks, and return whether that changed them."""
        cdef size_t index, size = self.shape.size
        cdef uint8_t* marks = reserve(&self.shape, size)
        for index in range(size):
            marks[index] = max(self.shape.data[index], <uint8_t>CELL_UNWRITTEN)
        nesting = as_bytes(span(marks, size))
        masks = self.masks_by_nesting.get(nesting)
        if masks is None:
            if self.kept_bytes > KEPT_SHAPE_BYTES:
                self.forget_shapes()
            masks = self.masks_by_nesting[nesting] = bytearray(size * sizeof(uint16_t))
            self.kept_bytes += len(nesting) + len(masks) + NESTING_OVERHEAD_BYTES
        self.masks, self.mask_count = <uint16_t*><char*>masks, size
        if self.masks_have_shape():
            return False
        for index in range(size):
            self.masks[index] |= 1 << self.shape.data[index]
        return True

    cdef int forget_shapes(self) except -1:
        self.mask_count = self.kept_bytes = 0  # no shape is empty
        self.masks_by_nesting = {}
        return 0

    cdef int put_key_cells(self, Span* key, int depth) except -1:
        """Write an encoded key of plain text. For any other, return 0, perhaps part-way."""
        cdef int tag = take_byte(key)
        cdef uint8_t* out
        cdef uint8_t byte
        cdef size_t size
        if self.places is not None:
            return 0
        if tag == KEY_TUPLE:
            put_byte(&self.shape, SHAPE_OPEN)
            while not at_tuple_end(key, depth):
                if not self.put_key_cells(key, depth + 1):
                    return 0
            put_byte(&self.shape, SHAPE_CLOSE)
            return 1
        if tag != KEY_STR:
            return 0
        self.cells += 1
        put_byte(&self.shape, CELL_STR)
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
        cdef int cell_type
        cdef int64_t whole
        cdef Span text
        if not (PyLong_CheckExact(item) or PyUnicode_CheckExact(item)) and PyTuple_Check(item):
            return self.spread(item)
        while self.cells < self.column:
            self.cells += 1
            put_byte(&self.text, c'\t')
        self.cells += 1
        if read_int64(item, &whole):
            cell_type = CELL_INT
            put_int_text(&self.text, whole)
        elif PyUnicode_CheckExact(item) and read_utf8(item, &text) and not may_need_escapes(text):
            cell_type = CELL_STR
            put(&self.text, text)
        else:
            cell_type = self.put_other_cell(item)
        put_byte(&self.shape, cell_type)
        return put_byte(&self.text, c'\t')

    cdef int put_other_cell(self, item) except -1:
        cdef size_t start = self.text.size
        cdef int cell_type = put_cell(&self.text, item, self.cells)
        if self.tsv and cell_type in (CELL_STR, CELL_JSON):
            if may_need_escapes(written_since(&self.text, start)):
                cell = taken_back(&self.text, start)
                put_escaped(&self.text, span_of(cell))
        return cell_type

    cdef int put_placed(self, item, tuple places) except -1:
        cdef Py_ssize_t index
        if not (places and PyTuple_Check(item)):
            return self.put_cells(item)
        put_byte(&self.shape, SHAPE_OPEN)
        for index in range(Py_SIZE(item)):
            self.column, inner = places[index] if index < len(places) else (0, ())
            self.put_placed(<object>PyTuple_GetItem(item, index), inner)
        return put_byte(&self.shape, SHAPE_CLOSE)

    cdef int spread(self, items) except -1:
        cdef Py_ssize_t index
        put_byte(&self.shape, SHAPE_OPEN)
        if self.depth > KEY_DEPTH:
            raise text_rows.too_many_tuples()
        self.depth += 1
        for index in range(Py_SIZE(items)):
            self.put_cells(<object>PyTuple_GetItem(items, index))
        self.depth -= 1
        return put_byte(&self.shape, SHAPE_CLOSE)

    cpdef flush(self):
        if self.text.size:
            self.write(as_bytes(contents(&self.text)))
            self.text.size = 0
