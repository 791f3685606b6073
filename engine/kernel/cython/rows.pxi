# Pairs as rows with named cells. A pair's form is how its tuples nest, which fixes those names.

from cartwheel.engine.kernel import rows as reference_rows

cdef enum:
    CELL_MARK, TUPLE_MARK, NAMED_TUPLE_MARK, END_MARK, RECORD_MARK
    KEPT_FORMS = 4096
    ROWS_BYTES = 1 << 20

cdef Py_ssize_t ROWS_PER_BATCH = reference_rows.BATCH_ROWS


@cython.final
cdef class Form:
    cdef tuple names
    cdef dict empty_row
    cdef Seen seen

    def __init__(self, tuple names not None, dict empty_row not None):
        self.names = names
        self.empty_row = empty_row
        self.seen = Seen()


@cython.final
cdef class RowSink(Sink):
    cdef object handler
    cdef CellWalker walker
    cdef list rows, cells
    cdef Buffer marks
    cdef bytes last_marks
    cdef Form last_form
    cdef dict forms
    cdef dict tuple_classes  # a number for each

    def __init__(self, handler, bint uuids_as_bytes):
        self.handler = handler
        self.walker = CellWalker(uuids_as_bytes)
        self.rows = []
        self.cells = []
        self.tuple_classes = {}
        self.forget_forms()

    def __dealloc__(self):
        free(self.marks.data)

    cdef int forget_forms(self) except -1:
        self.forms = {}
        self.last_marks = b""
        return 0

    cdef int accept(self, key, value) except -1:
        if self.walker.novelties:  # the last row was refused, so it must not vouch for others
            self.forget_forms()
            self.walker.novelties, self.walker.novel_fields = 0, []
        key = plain_key(key)
        record = record_in(value)
        if record is None and is_batch_of_rows(key, value):
            self.handler.add_batch(value)
            return 0
        cdef Form form = self.form_of(key, value, record is not None)
        row = self.walker.plain_fields(self.row_of(form, record), form.seen, 0)
        if self.walker.novelties:
            self.handler.admit(key, value, self.row_of(form, record), self.walker.novel_fields)
            self.walker.novelties, self.walker.novel_fields = 0, []
        self.rows.append(row)
        if len(self.rows) >= ROWS_PER_BATCH or self.walker.size >= ROWS_BYTES:
            self.flush()
        return 0

    cdef inline Form form_of(self, key, value, bint is_record):
        """Return the pair's form, and leave the cells of its tuples in `cells`."""
        self.marks.size = 0
        if self.cells:
            self.cells = []
        self.spread(key, 0)
        if is_record:
            put_byte(&self.marks, RECORD_MARK)
        else:
            self.spread(value, 0)
        if not equal(contents(&self.marks), span_of(self.last_marks)):
            self.find_form(key, value)
        return self.last_form

    cdef int find_form(self, key, value) except -1:
        marks = as_bytes(contents(&self.marks))
        if marks not in self.forms:
            if len(self.forms) >= KEPT_FORMS:
                self.forget_forms()
            self.forms[marks] = Form(*self.handler.template_for(key, value))
        self.last_form = self.forms[marks]
        self.last_marks = marks
        return 0

    cdef int spread(self, item, int depth) except -1:
        cdef Py_ssize_t index
        if not PyTuple_Check(item) or depth > KEY_DEPTH + 1:  # template_for refuses one that deep
            self.cells.append(item)
            return put_byte(&self.marks, CELL_MARK)
        if PyTuple_CheckExact(item):
            put_byte(&self.marks, TUPLE_MARK)
        else:
            put_byte(&self.marks, NAMED_TUPLE_MARK)
            numbers = self.tuple_classes
            put_varint(&self.marks, numbers.setdefault(type(item), len(numbers)))
        for index in range(Py_SIZE(item)):
            self.spread(<object>PyTuple_GetItem(item, index), depth + 1)
        return put_byte(&self.marks, END_MARK)

    cdef inline dict row_of(self, Form form, record):
        cdef Py_ssize_t index
        cdef dict fields = None if record is None else named_fields(<dict>record, form.names)
        if fields is not None and not (form.names or form.empty_row):
            return fields.copy()
        cdef dict row = form.empty_row.copy()
        for index in range(min(len(form.names), len(self.cells))):
            row[form.names[index]] = self.cells[index]
        if fields is not None:
            row.update(fields)
        return row

    cpdef flush(self):
        rows, self.rows = self.rows, []
        self.walker.size = 0
        if rows:
            self.handler.write(rows)


cdef inline object record_in(value):
    """Return its fields, or None if it does not spread by name."""
    if PyDict_CheckExact(value):
        return value
    conversion = conversion_for(value)
    is_record = PyTuple_CheckExact(conversion) or conversion is FIELDS_IN
    return converted_by(conversion, value) if is_record else None


cdef inline dict named_fields(dict record, tuple taken):
    for name in record:
        if not PyUnicode_CheckExact(name):
            return reference_rows.named_fields(record, taken)
    for name in taken:
        if name in record:
            raise reference_rows.named_twice(name)
    return record


def columns_of(list rows not None, list names not None):
    """Go through each row once, while it is in cache. Most have these very names, in order."""
    cdef list columns = [[None] * len(rows) for _ in names]
    cdef Py_ssize_t index, column, position
    cdef bint is_next
    cdef dict row
    cdef PyObject* name
    cdef PyObject* cell
    for index in range(len(rows)):
        row = <dict?>rows[index]
        position = 0
        for column in range(len(names)):
            wanted = <object>PyList_GetItem(names, column)
            is_next = PyDict_Next(row, &position, &name, &cell) and name == <PyObject*>wanted
            found = <object>cell if is_next else row.get(wanted)
            set_list_item(<object>PyList_GetItem(columns, column), index, found)
    return columns
