# The encoding of values.py.

cdef enum:
    VALUE_NONE, VALUE_FALSE, VALUE_TRUE, VALUE_INT, VALUE_FLOAT, VALUE_STR, VALUE_BYTES
    VALUE_TUPLE, VALUE_LIST, VALUE_DICT, VALUE_PICKLE
    VALUE_SET, VALUE_FROZENSET, VALUE_BIG_INT, VALUE_DECIMAL, VALUE_ARRAY
    VALUE_DATE, VALUE_DATETIME, VALUE_TIME, VALUE_TIMEDELTA, VALUE_UUID
    VALUE_NAMED_TUPLE, VALUE_DATACLASS, VALUE_ENUM, VALUE_NUMBERED, VALUE_AGAIN

cdef enum:
    SHORT_TREE_CONTAINERS = 260  # at two bytes each, more than a short tree has room for
    KEPT_NAME_BITS = 9
    KEPT_NAME_BYTES = 48

cdef struct KeptName:
    PyObject* name
    Span text  # which the name owns

# Dicts mostly repeat their keys. A str that is used again is neither decoded nor hashed again.
cdef KeptName[1 << KEPT_NAME_BITS] kept_names


@cython.final
@cython.no_gc
cdef class Tree:
    """What has been met so far in a value that is not shallow."""

    cdef bint is_row
    # While it is written as a short tree
    cdef size_t limit
    cdef int count
    cdef void* containers[SHORT_TREE_CONTAINERS]
    # Once it is written as numbered parts
    cdef dict numbers  # None until the part ends
    cdef list parts  # kept, so that no other can have the same address

    cdef bint meet(self, container) noexcept:
        """Return whether the container may be written here."""
        cdef int index
        if self.numbers is not None:
            return True
        for index in range(self.count):
            if self.containers[index] == <void*>container:
                return False
        if self.count == SHORT_TREE_CONTAINERS:
            return False
        self.containers[self.count] = <void*>container
        self.count += 1
        return True


cdef inline int put_signed(Buffer* out, int64_t number) except -1:
    return put_varint(out, <uint64_t>number << 1 ^ <uint64_t>(number >> 63))


cdef inline int put_int_value(Buffer* out, int64_t number) except -1:
    put_byte(out, VALUE_INT)
    return put_signed(out, number)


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
    if not put_new_part(out, value, 0, None):
        out.size = start
        put_tree_or_pickle(out, value, is_row)
    return 0


cdef int put_tree_or_pickle(Buffer* out, value, bint is_row) except -1:
    cdef size_t start = out.size
    cdef Tree tree = Tree.__new__(Tree)
    tree.is_row = is_row
    tree.limit = start + SHORT_VALUE_BYTES
    if put_part(out, value, 0, tree):
        return 0
    out.size = start
    tree.numbers, tree.parts = {}, []
    put_byte(out, VALUE_NUMBERED)
    if put_part(out, value, 0, tree):
        return 0
    out.size = start
    blob = pickled(value, is_row)
    return put_blob(out, VALUE_PICKLE, span_of(blob))


cdef inline int put_part(Buffer* out, value, int depth, Tree tree) except -1:
    """Return 0, perhaps part-way, if the value cannot be written in this way."""
    if tree is not None:
        if tree.numbers is not None:
            return put_numbered_part(out, value, depth, tree)
        if out.size > tree.limit:
            return 0
    return put_new_part(out, value, depth, tree)


cdef int put_numbered_part(Buffer* out, value, int depth, Tree tree) except -1:
    cdef int64_t whole
    if PyUnicode_CheckExact(value) or PyBytes_CheckExact(value):
        key = value
    elif read_int64(value, &whole) or PyFloat_CheckExact(value) or is_constant(value):
        return put_new_part(out, value, depth, tree)
    else:
        key = <size_t><void*>value
    number = tree.numbers.get(key, False)
    if number is None:  # a cycle
        return 0
    if number is not False:
        put_byte(out, VALUE_AGAIN)
        put_varint(out, number)
        return 1
    tree.numbers[key] = None
    if not put_new_part(out, value, depth, tree):
        return 0
    tree.numbers[key] = len(tree.parts)
    tree.parts.append(value)
    return 1


cdef inline bint is_constant(value) noexcept:
    return value is None or value is True or value is False


cdef int put_new_part(Buffer* out, value, int depth, Tree tree) except -1:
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
    elif is_constant(value):
        put_byte(out, VALUE_NONE if value is None else VALUE_FALSE + (value is True))
    elif PyBytes_CheckExact(value):
        put_blob(out, VALUE_BYTES, span_of(value))
    else:
        return put_other_part(out, value, depth, tree)
    return 1


cdef int put_other_part(Buffer* out, value, int depth, Tree tree) except -1:
    cdef bint has_room = depth < (SHALLOW_VALUE_DEPTH if tree is None else VALUE_DEPTH)
    if PyTuple_CheckExact(value):
        put_byte(out, VALUE_TUPLE)
        if not (has_room and (tree is None or Py_SIZE(value) == 0 or tree.meet(value))):
            return 0
        return put_tuple_parts(out, value, depth + 1, tree)
    if PyDict_CheckExact(value):
        put_byte(out, VALUE_DICT)
        if not (has_room and (tree is None or tree.meet(value))):
            return 0
        return put_dict_parts(out, value, depth + 1, tree)
    if PyList_CheckExact(value):
        put_byte(out, VALUE_LIST)
        if not (has_room and (tree is None or tree.meet(value))):
            return 0
        return put_list_parts(out, value, depth + 1, tree)
    if is_typed_scalar(value) or PyLong_CheckExact(value):
        return (tree is not None or depth == 0) and put_scalar_value(out, value, tree)
    if tree is None or not has_room:
        return 0
    if PyAnySet_CheckExact(value):
        put_byte(out, VALUE_SET if type(value) is set else VALUE_FROZENSET)
        return tree.meet(value) and put_list_parts(out, list(value), depth + 1, tree)
    return put_instance(out, value, depth + 1, tree)


cdef inline int put_tuple_parts(Buffer* out, parts, int depth, Tree tree) except -1:
    cdef Py_ssize_t index
    put_varint(out, Py_SIZE(parts))
    for index in range(Py_SIZE(parts)):
        if not put_part(out, <object>PyTuple_GetItem(parts, index), depth, tree):
            return 0
    return 1


cdef int put_list_parts(Buffer* out, parts, int depth, Tree tree) except -1:
    cdef Py_ssize_t index, length = Py_SIZE(parts)
    put_varint(out, length)
    for index in range(length):
        part = <object>PyList_GetItem(parts, index)
        if not put_part(out, part, depth, tree):
            return 0
    return 1


cdef int put_dict_parts(Buffer* out, parts, int depth, Tree tree) except -1:
    cdef Py_ssize_t position = 0, left = len(parts)
    cdef PyObject* borrowed_name
    cdef PyObject* borrowed_part
    put_varint(out, 2 * left)
    while PyDict_Next(parts, &position, &borrowed_name, &borrowed_part):
        name, part = <object>borrowed_name, <object>borrowed_part
        if not (put_part(out, name, depth, tree) and put_part(out, part, depth, tree)):
            return 0
        left -= 1
    return left == 0  # unless another thread has changed it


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


cdef inline Py_ssize_t take_length(Span* source, int depth) except -1:
    cdef uint64_t length
    take_varint(source, &length)
    if length > source.size or depth >= VALUE_DEPTH:
        malformed()
    return length


cdef inline object take_value(Span* source, int depth):
    return take_new_part(source, depth, None)


cdef inline object take_part(Span* source, int depth, list numbered):
    if numbered is None or source.size == 0 or source.data[0] <= VALUE_FLOAT:
        return take_new_part(source, depth, numbered)
    return take_numbered_part(source, depth, numbered)


cdef object take_numbered_part(Span* source, int depth, list numbered):
    cdef uint64_t number
    if source.data[0] != VALUE_AGAIN:
        part = take_new_part(source, depth, numbered)
        numbered.append(part)
        return part
    take_byte(source)
    take_varint(source, &number)
    if number >= <uint64_t>len(numbered):
        malformed()
    return numbered[number]


cdef inline int check_leaf(Span* source) except -1:
    """Check that a label or a zone's name has no parts, since it does not count as depth."""
    if source.size == 0 or VALUE_BYTES < source.data[0] != VALUE_AGAIN:
        malformed()
    return 0


cdef object take_new_part(Span* source, int depth, list numbered):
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
    if VALUE_DATE <= tag <= VALUE_UUID:
        return take_scalar_value(source, tag, numbered)
    if is_container(tag):
        return take_container(source, tag, take_length(source, depth), depth + 1, numbered)
    if VALUE_NAMED_TUPLE <= tag <= VALUE_ENUM:
        return take_instance(source, tag, depth, numbered)
    if tag == VALUE_NUMBERED and numbered is None:
        return take_part(source, depth, [])
    take_sized(source, &body)
    if tag == VALUE_DECIMAL:
        return decimal_from_text(body)
    return from_blob(tag, as_bytes(body))


cdef inline bint is_container(int tag) noexcept:
    return VALUE_TUPLE <= tag <= VALUE_DICT or tag == VALUE_SET or tag == VALUE_FROZENSET


cdef object from_blob(int tag, blob):
    if tag == VALUE_BYTES:
        return blob
    if tag == VALUE_PICKLE:
        return loads(blob)
    if tag == VALUE_BIG_INT:
        return int.from_bytes(blob, "big", signed=True)
    if tag != VALUE_ARRAY:
        malformed()
    return read_array(blob)


cdef object take_container(Span* source, int tag, Py_ssize_t length, int depth, list numbered):
    cdef Py_ssize_t index
    if tag == VALUE_DICT:
        result = {}
        for index in range(length // 2):
            name = take_name(source, depth, numbered)
            result[name] = take_part(source, depth, numbered)
        return result
    if tag == VALUE_TUPLE:
        result = PyTuple_New(length)
        for index in range(length):
            set_item(result, index, take_part(source, depth, numbered))
        return result
    result = [take_part(source, depth, numbered) for index in range(length)]
    return result if tag == VALUE_LIST else set(result) if tag == VALUE_SET else frozenset(result)


cdef inline object take_name(Span* source, int depth, list numbered):
    """Take a value that is likely to be a str that was taken before."""
    cdef Span text
    cdef bint is_str = source.size >= 2 and source.data[0] == VALUE_STR
    if numbered is not None or not is_str or source.data[1] > KEPT_NAME_BYTES:
        return take_part(source, depth, numbered)
    take_byte(source)
    take_sized(source, &text)
    cdef uint64_t ends = load_up_to_8(text.data, text.size) + text.size
    if text.size > 8:
        ends += 31 * load8(text.data + text.size - 8)
    cdef KeptName* kept = &kept_names[ends * 0x9E3779B97F4A7C15ULL >> 64 - KEPT_NAME_BITS]
    if kept.name != NULL and equal(kept.text, text):
        return <object>kept.name
    name = as_str(text)
    if read_utf8(name, &text):
        Py_INCREF(name)
        Py_XDECREF(kept.name)
        kept[0] = KeptName(<PyObject*>name, text)
    return name


cdef int skip_value(Span* source, int depth) except -1:
    cdef int tag = take_byte(source)
    cdef Span body
    cdef uint64_t number
    if tag == VALUE_NUMBERED:
        tag = take_byte(source)
    if tag == VALUE_INT or tag == VALUE_AGAIN:
        take_varint(source, &number)
    elif tag == VALUE_FLOAT:
        take(source, 8, &body)
    elif VALUE_DATE <= tag <= VALUE_UUID:
        skip_scalar_value(source, tag)
    elif is_container(tag) or VALUE_NAMED_TUPLE <= tag <= VALUE_ENUM:
        if not is_container(tag):
            check_leaf(source)
            skip_value(source, depth)
        for number in range(<uint64_t>take_length(source, depth)):
            skip_value(source, depth + 1)
    elif tag > VALUE_TRUE:
        take_sized(source, &body)
    return 0


def encode_value(value):
    cdef Buffer out = Buffer(NULL, 0, 0)
    try:
        put_value(&out, value)
        return as_bytes(contents(&out))
    finally:
        free(out.data)
