# Named tuples, dataclasses, enums and arrays as values. classes.py decides, once for each class.

from copyreg import dispatch_table

# The fields of classes.Description and classes.Loaded, which are slower to get by name
cdef enum:
    DESCRIPTION_FORM, DESCRIPTION_LABEL, DESCRIPTION_SLOTS
cdef enum:
    LOADED_KIND, LOADED_HAS_DICT, LOADED_MODULE, LOADED_NAME

cdef dict REDUCERS = dispatch_table
cdef object NEW_OBJECT = object.__new__
cdef object loaded_classes = classes.loaded_classes.get


cdef inline object field_at(record, int index):
    return <object>PyTuple_GetItem(record, index)


cdef int put_instance(Buffer* out, value, int depth, Tree tree) except -1:
    """Return 0, perhaps part-way, if the value has to be pickled."""
    kind = type(value)
    pickler = row_picklers[len(row_picklers) - 1] if tree.is_row else Pickler
    description = (<dict>pickler.class_descriptions).get(kind, False)
    if description is False or kind in REDUCERS:
        description = classes.describe(kind, tree.is_row)
    if description is None:
        return put_array(out, value, tree)
    label = field_at(description, DESCRIPTION_LABEL)
    cdef int tag = VALUE_NAMED_TUPLE + <int>field_at(description, DESCRIPTION_FORM)
    put_byte(out, tag)
    if not ((tag == VALUE_ENUM or tree.meet(value)) and put_part(out, label, depth, tree)):
        return 0
    if tag == VALUE_ENUM:
        put_varint(out, 1)
        return put_part(out, value._value_, depth, tree)
    if tag == VALUE_NAMED_TUPLE:
        return put_tuple_parts(out, value, depth, tree)
    slots = field_at(description, DESCRIPTION_SLOTS)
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
    """Spare the call of classes.load, which takes as long as the rest of reading an instance."""
    found = (<dict>loaded_classes()).get(label)
    if found is not None:
        kind, module = field_at(found, LOADED_KIND), field_at(found, LOADED_MODULE)
        name = field_at(found, LOADED_NAME)
        if module is None or getattr(sys.modules.get(module), name, None) is kind:
            return found
    return classes.load(label)


cdef object take_instance(Span* source, int tag, int depth, list numbered):
    check_leaf(source)
    found = load_class(take_part(source, depth, numbered))
    kind = field_at(found, LOADED_KIND)
    cdef Py_ssize_t index, length = take_length(source, depth)
    if tag == VALUE_ENUM:
        return member_of(kind, take_name(source, depth + 1, numbered))
    if tag == VALUE_NAMED_TUPLE:
        parts = take_container(source, VALUE_TUPLE, length, depth + 1, numbered)
        return call(NEW_TUPLE, kind, parts) if length == len(kind._fields) else kind(*parts)
    instance = NEW_OBJECT(kind)
    if field_at(found, LOADED_HAS_DICT):
        state = take_container(source, VALUE_DICT, length, depth + 1, numbered)
        PyObject_GenericSetAttr(instance, "__dict__", state)
        return instance
    for index in range(length // 2):
        name = take_name(source, depth + 1, numbered)
        PyObject_GenericSetAttr(instance, name, take_part(source, depth + 1, numbered))
    return instance


cdef object member_of(kind, value):
    try:
        return kind._value2member_map_[value]
    except (KeyError, TypeError):
        pass
    return kind(value)
