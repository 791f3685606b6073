# Named tuples, dataclasses, enums and arrays as values. classes.py decides, once for each class.

cdef object NEW_OBJECT = object.__new__
cdef object loaded_classes = classes.loaded_classes.get


cdef int put_instance(Buffer* out, value, int depth, Tree tree) except -1:
    """Return 0, perhaps part-way, if the value has to be pickled."""
    kind = type(value)
    pickler = row_picklers[len(row_picklers) - 1] if tree.is_row else Pickler
    description = (<dict>pickler.class_descriptions).get(kind, False)
    if description is False:
        description = classes.describe(kind, tree.is_row)
    if description is None:
        return put_array(out, value, tree)
    cdef int tag = VALUE_NAMED_TUPLE + <int><object>PyTuple_GetItem(description, 0)
    put_blob(out, tag, span_of(<object>PyTuple_GetItem(description, 1)))
    if tag == VALUE_ENUM:
        name = value._name_
        put_varint(out, 1)
        return kind._member_map_.get(name) is value and put_part(out, name, depth, tree)
    if not tree.meet(value):
        return 0
    if tag == VALUE_NAMED_TUPLE:
        return put_tuple_parts(out, value, depth, tree)
    slots = <object>PyTuple_GetItem(description, 2)
    if slots is None:
        return put_dict_parts(out, value.__dict__, depth, tree)
    put_varint(out, 2 * len(slots))
    for name in <tuple>slots:
        part = getattr(value, name, tree)  # which no value holds, so it marks an empty slot
        if part is tree:
            return 0
        if not (put_part(out, name, depth, tree) and put_part(out, part, depth, tree)):
            return 0
    return 1


cdef int put_array(Buffer* out, value, Tree tree) except -1:
    blob = array_bytes(value)
    if blob is None or (type(value) is sys.modules["numpy"].ndarray and not tree.meet(value)):
        return 0
    put_blob(out, VALUE_ARRAY, span_of(blob))
    return 1


cdef inline object load_class(label):
    found = (<dict>loaded_classes()).get(label)
    if found is not None:
        module = <object>PyTuple_GetItem(found, 2)
        if module is None:
            return found
        current = getattr(sys.modules.get(module), <object>PyTuple_GetItem(found, 3), None)
        if current is <object>PyTuple_GetItem(found, 0):
            return found
    return classes.load(label)


cdef object take_instance(Span* source, int tag, label, int depth):
    cdef Py_ssize_t index, length = take_length(source, depth)
    found = load_class(label)
    kind = <object>PyTuple_GetItem(found, 0)
    if tag == VALUE_ENUM:
        return kind._member_map_[take_name(source, depth + 1)]
    if tag == VALUE_NAMED_TUPLE:
        parts = take_container(source, VALUE_TUPLE, length, depth + 1)
        return call(NEW_TUPLE, kind, parts) if length == len(kind._fields) else kind(*parts)
    instance = NEW_OBJECT(kind)
    if <object>PyTuple_GetItem(found, 1):
        state = take_container(source, VALUE_DICT, length, depth + 1)
        PyObject_GenericSetAttr(instance, "__dict__", state)
        return instance
    for index in range(length // 2):
        name = take_name(source, depth + 1)
        PyObject_GenericSetAttr(instance, name, take_value(source, depth + 1))
    return instance
