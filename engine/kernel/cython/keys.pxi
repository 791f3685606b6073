# The encoding of keys.py, for the common keys. Rare ones are handed to it.

cdef enum:
    KEY_END = 0x00
    KEY_NONE = 0x01
    KEY_MINUS_BIG = 0x03
    KEY_ZERO = 0x0C
    KEY_BIG = 0x15
    KEY_STR = 0x20
    KEY_BYTES = 0x21
    KEY_DATE = 0x22
    KEY_NAIVE = 0x23
    KEY_AWARE = 0x24
    KEY_TUPLE = 0x25
    KEY_MORE = 0xFF

cdef Memo ENUM_KEYS = Memo(keys.plain_key)
cdef Memo PLAIN_CLASSES = Memo(named_tuples.plain_class_of)


cdef bint is_plain(key, int depth) noexcept:
    cdef Py_ssize_t index
    if PyTuple_CheckExact(key) and depth < KEY_DEPTH:
        for index in range(Py_SIZE(key)):
            if not is_plain(<object>PyTuple_GetItem(key, index), depth + 1):
                return False
        return True
    return (
        PyUnicode_CheckExact(key) or PyLong_CheckExact(key) or PyFloat_CheckExact(key)
        or PyBytes_CheckExact(key) or key is None or key is True or key is False
        or is_typed_scalar(key)
    )


cdef inline object plain_key(key):
    return key if PyUnicode_CheckExact(key) or is_plain(key, 0) else made_plain(key, 0)


cdef object made_plain(key, int depth):
    cdef Py_ssize_t index
    if is_plain(key, depth):
        return key
    if is_enum_member(key):
        return made_plain(ENUM_KEYS.get(key), depth)
    if depth >= KEY_DEPTH or not (PyTuple_CheckExact(key) or is_named_tuple(key)):
        return keys.plain_key(key, depth)
    items = PyTuple_New(Py_SIZE(key))
    for index in range(Py_SIZE(key)):
        set_item(items, index, made_plain(<object>PyTuple_GetItem(key, index), depth + 1))
    if PyTuple_CheckExact(key):
        return items
    return call(NEW_TUPLE, PLAIN_CLASSES.get(type(key)), items)


cdef inline int is_named_tuple(key) except -1:
    if not PyTuple_Check(key) or is_enum_member(key):
        return 0
    named = PLAIN_CLASSES.get(type(key))
    return named is not None and len(named._fields) == Py_SIZE(key)


cdef inline int put_key(Buffer* out, key, int depth) except -1:
    """Encode the key, and return whether it needs a spelling."""
    cdef Span text
    if PyUnicode_CheckExact(key) and read_utf8(key, &text):
        return put_text_key(out, KEY_STR, text)
    return put_other_key(out, key, depth)


cdef int put_other_key(Buffer* out, key, int depth) except -1:
    cdef int64_t whole
    cdef double number
    if PyTuple_CheckExact(key) and depth < KEY_DEPTH:
        return put_tuple_key(out, key, depth)
    if read_int64(key, &whole):
        return put_int_key(out, whole)
    if PyFloat_CheckExact(key):
        number = PyFloat_AsDouble(key)
        if fabs(number) < 1e18:
            return put_float_key(out, number)
    if PyBytes_CheckExact(key):
        return put_text_key(out, KEY_BYTES, span_of(key))
    if key is None:
        return put_byte(out, KEY_NONE)
    if key is True or key is False:
        put_int_key(out, key is True)
        return 1
    if is_typed_scalar(key):
        return put_scalar_key(out, key)
    if is_enum_member(key):
        return put_key(out, ENUM_KEYS.get(key), depth)
    if depth < KEY_DEPTH and is_named_tuple(key):
        return put_tuple_key(out, key, depth) | 1
    return put_rare_key(out, keys.plain_key(key, depth))


cdef int put_rare_key(Buffer* out, plain) except -1:
    encoded = keys.encode_plain(plain)
    put(out, span_of(encoded))
    return keys.needs_spelling(plain)


cdef inline int put_tuple_key(Buffer* out, key, int depth) except -1:
    cdef Py_ssize_t index
    cdef int spelled = 0
    put_byte(out, KEY_TUPLE)
    for index in range(Py_SIZE(key)):
        spelled |= put_key(out, <object>PyTuple_GetItem(key, index), depth + 1)
    put_byte(out, KEY_END)
    return spelled


cdef inline int put_text_key(Buffer* out, uint8_t tag, Span text) except -1:
    cdef uint8_t* target = reserve(out, text.size + 4)
    if 0 < text.size <= 16:
        if copy_word(target + 1, text):
            return put_text_key_with_nuls(out, tag, text)
    elif memchr(text.data, 0, text.size):
        return put_text_key_with_nuls(out, tag, text)
    else:
        memcpy(target + 1, text.data, text.size)
    target[0] = tag
    target[text.size + 1] = KEY_END
    out.size += text.size + 2
    return 0


cdef int put_text_key_with_nuls(Buffer* out, uint8_t tag, Span text) except -1:
    cdef size_t index
    put_byte(out, tag)
    for index in range(text.size):
        put_byte(out, text.data[index])
        if text.data[index] == 0:
            put_byte(out, KEY_MORE)
    return put_byte(out, KEY_END)


cdef inline int put_big_endian(Buffer* out, uint64_t bits, int width) except -1:
    if width:
        bits = swap_bytes(bits << 8 * (8 - width))
        memcpy(reserve(out, 8), &bits, 8)
        out.size += width
    return 0


cdef inline int put_int_key(Buffer* out, int64_t number) except -1:
    cdef uint64_t magnitude = -(<uint64_t>number) if number < 0 else <uint64_t>number
    cdef int width = (71 - leading_zeros(magnitude)) // 8 if magnitude else 0
    put_byte(out, KEY_ZERO - width if number < 0 else KEY_ZERO + width)
    return put_big_endian(out, ~magnitude if number < 0 else magnitude, width)


cdef int put_float_key(Buffer* out, double number) except -1:
    cdef uint64_t bits = load8(<Bytes>&number)
    put_int_key(out, <int64_t>floor(number))
    if floor(number) == number:
        return 1
    put_byte(out, KEY_MORE)
    return put_big_endian(out, ~bits if number < 0 else bits, 8)


cdef inline bint goes_on(Span* source) noexcept:
    return source.size > 0 and source.data[0] == KEY_MORE


cdef inline int take_text(Span* source, Span* text) except -1:
    """Return whether the text holds escaped NULs."""
    cdef Bytes start = source.data
    cdef Bytes nul
    cdef int escaped = 0
    while True:
        nul = <Bytes>memchr(source.data, 0, source.size)
        if nul == NULL:
            malformed()
        take(source, nul + 1 - source.data, text)
        if not goes_on(source):
            text[0] = span(start, nul - start)
            return escaped
        escaped = 1


cdef inline int at_tuple_end(Span* source, int depth) except -1:
    if source.size == 0 or depth >= KEY_DEPTH:
        malformed()
    if source.data[0] != KEY_END:
        return 0
    take_byte(source)
    return 1


cdef int skip_key(Span* source, int depth) except -1:
    cdef int tag = take_byte(source)
    cdef Span body
    cdef uint32_t width
    if tag == KEY_STR or tag == KEY_BYTES:
        take_text(source, &body)
    elif tag == KEY_TUPLE:
        while not at_tuple_end(source, depth):
            skip_key(source, depth + 1)
    elif KEY_MINUS_BIG < tag < KEY_BIG:
        take(source, abs(tag - KEY_ZERO), &body)
        if goes_on(source):
            skip_fraction(source, tag < KEY_ZERO)
    elif tag == KEY_MINUS_BIG or tag == KEY_BIG:
        take(source, 4, &body)
        width = swap_bytes(load_up_to_8(body.data, 4)) >> 32
        take(source, width if tag == KEY_BIG else <uint32_t>~width, &body)
        if goes_on(source):
            skip_fraction(source, tag < KEY_ZERO)
    elif KEY_DATE <= tag <= KEY_AWARE:
        take(source, scalar_key_size(tag, source), &body)
    return 0


cdef object take_key(Span* source, int depth):
    cdef Span whole = source[0]
    cdef int tag = take_byte(source)
    cdef int width = abs(tag - KEY_ZERO)
    cdef Span body
    cdef uint64_t bits
    cdef double number
    if tag == KEY_STR or tag == KEY_BYTES:
        if not take_text(source, &body):
            return as_str(body) if tag == KEY_STR else as_bytes(body)
    elif tag == KEY_TUPLE:
        return take_tuple_key(source, depth)
    elif tag == KEY_NONE:
        return None
    elif KEY_DATE <= tag <= KEY_AWARE:
        take(source, scalar_key_size(tag, source), &body)
        return scalar_key_from(tag, body)
    elif width <= 8:
        take(source, width, &body)
        if goes_on(source):
            take(source, 9, &body)
            bits = swap_bytes(load8(body.data + 1))
            bits = ~bits if tag < KEY_ZERO else bits
            memcpy(&number, &bits, 8)
            return number
        if width == 0:
            return 0
        bits = swap_bytes(load_up_to_8(body.data, width))
        bits = (~bits if tag < KEY_ZERO else bits) >> 8 * (8 - width)
        if bits >> 63 == 0:
            return -(<int64_t>bits) if tag < KEY_ZERO else <int64_t>bits
    source[0] = whole
    skip_key(source, depth)
    return keys.decode_key(as_bytes(span(whole.data, whole.size - source.size)))


cdef object take_tuple_key(Span* source, int depth):
    cdef Span ahead = source[0]
    cdef Py_ssize_t index, length = 0
    while not at_tuple_end(&ahead, depth):
        skip_key(&ahead, depth + 1)
        length += 1
    result = PyTuple_New(length)
    for index in range(length):
        set_item(result, index, take_key(source, depth + 1))
    source[0] = ahead
    return result


def encode_key(key):
    cdef Buffer out = Buffer(NULL, 0, 0)
    try:
        put_key(&out, key, 0)
        return as_bytes(contents(&out))
    finally:
        free(out.data)
