# Bytes: growing them, comparing them, and reading them with bounds checked.

cdef struct Span:
    Bytes data
    size_t size

cdef struct Buffer:
    uint8_t* data
    size_t size
    size_t capacity

cdef Bytes NO_NULS = <Bytes>b"four"


cdef inline Span span(Bytes data, size_t size) noexcept:
    cdef Span result
    result.data = data
    result.size = size
    return result


cdef inline Span span_of(data) except *:
    """Return a view that is valid while the bytes object lives."""
    return span(<Bytes>PyBytes_AsString(data), Py_SIZE(data))


cdef inline Span contents(Buffer* buffer) noexcept:
    return span(buffer.data, buffer.size)


cdef inline object as_bytes(Span source):
    return PyBytes_FromStringAndSize(<const char*>source.data, source.size)


cdef int grow(Buffer* buffer, size_t extra) except -1:
    cdef size_t capacity = max(2 * buffer.capacity, buffer.size + extra + 256)
    cdef uint8_t* data = <uint8_t*>realloc(buffer.data, capacity)
    if data == NULL:
        raise MemoryError
    buffer.data = data
    buffer.capacity = capacity
    return 0


cdef inline uint8_t* reserve(Buffer* buffer, size_t extra) except NULL:
    """Return room for `extra` more bytes. The caller adds what it used to `size`."""
    if buffer.size + extra >= buffer.capacity:
        grow(buffer, extra)
    return buffer.data + buffer.size


cdef inline uint64_t load8(Bytes data) noexcept:
    cdef uint64_t word
    memcpy(&word, data, 8)
    return word


cdef inline uint64_t load_up_to_8(Bytes data, size_t size) noexcept:
    """Load the bytes as a little-endian word padded with zeros, by loads that overlap."""
    cdef uint32_t low, high
    if size >= 8:
        return load8(data)
    if size >= 4:
        memcpy(&low, data, 4)
        memcpy(&high, data + size - 4, 4)
        return low | <uint64_t>high << 8 * (size - 4)
    if size == 0:
        return 0
    return data[0] | data[size >> 1] << 8 * (size >> 1) | data[size - 1] << 8 * (size - 1)


cdef inline uint32_t copy4(uint8_t* target, Bytes source, size_t at) noexcept:
    """Return non-zero if one of the bytes is a NUL."""
    cdef uint32_t word
    memcpy(&word, source + at, 4)
    memcpy(target + at, &word, 4)
    return (word - 0x01010101U) & ~word & 0x80808080U


cdef inline uint32_t copy_4_to_16(uint8_t* target, Bytes source, size_t size) noexcept:
    """Copy in steps that overlap, since a branch on a word's length is mispredicted."""
    cdef size_t step = size >> 3 << 2
    return (
        copy4(target, source, 0) | copy4(target, source, step)
        | copy4(target, source, size - 4 - step) | copy4(target, source, size - 4)
    )


cdef inline bint copy_1_to_3(uint8_t* target, Bytes source, size_t size) noexcept:
    cdef uint8_t first = source[0], middle = source[size >> 1], last = source[size - 1]
    target[0], target[size >> 1], target[size - 1] = first, middle, last
    return (first == 0) | (middle == 0) | (last == 0)


cdef inline bint copy_word(uint8_t* target, Span source) noexcept:
    """Copy 1 to 16 bytes with no branch, writing at least 4. Return whether one was a NUL."""
    cdef Bytes choices[2]
    choices[0], choices[1] = NO_NULS, source.data
    cdef uint32_t nuls = copy_4_to_16(target, choices[source.size >= 4], max(source.size, 4U))
    return (nuls != 0) | copy_1_to_3(target, source.data, source.size)


cdef inline void copy(uint8_t* target, Span source) noexcept:
    if source.size > 16:
        memcpy(target, source.data, source.size)
    elif source.size >= 4:
        copy_4_to_16(target, source.data, source.size)
    elif source.size:
        copy_1_to_3(target, source.data, source.size)


cdef inline int put(Buffer* buffer, Span source) except -1:
    copy(reserve(buffer, source.size), source)
    buffer.size += source.size
    return 0


cdef inline int put_byte(Buffer* buffer, uint8_t byte) except -1:
    reserve(buffer, 1)[0] = byte
    buffer.size += 1
    return 0


cdef inline int put_varint(Buffer* buffer, uint64_t number) except -1:
    cdef uint8_t* out = reserve(buffer, 10)
    while number >= 0x80:
        out[0] = <uint8_t>number | 0x80
        out += 1
        number >>= 7
    out[0] = <uint8_t>number
    buffer.size = out + 1 - buffer.data
    return 0


cdef inline int put_sized(Buffer* buffer, Span source) except -1:
    put_varint(buffer, source.size)
    return put(buffer, source)


cdef inline int compare(Span left, Span right) noexcept:
    cdef size_t shared = min(left.size, right.size)
    cdef int order = memcmp(left.data, right.data, shared) if shared else 0
    return order if order else (left.size > right.size) - (left.size < right.size)


cdef inline bint equal(Span left, Span right) noexcept:
    cdef size_t size = left.size
    if size != right.size:
        return False
    if size <= 8:
        return load_up_to_8(left.data, size) == load_up_to_8(right.data, size)
    if load8(left.data + size - 8) != load8(right.data + size - 8):
        return False
    if size <= 16:
        return load8(left.data) == load8(right.data)
    return memcmp(left.data, right.data, size) == 0


cdef int malformed() except -1:
    raise ValueError("malformed record")


cdef inline int take(Span* source, size_t size, Span* taken) except -1:
    if size > source.size:
        malformed()
    taken[0] = span(source.data, size)
    source.data += size
    source.size -= size
    return 0


cdef inline int take_byte(Span* source) except -1:
    cdef Span taken
    take(source, 1, &taken)
    return taken.data[0]


cdef inline int take_varint(Span* source, uint64_t* number) except -1:
    cdef uint64_t byte = take_byte(source)
    cdef int shift = 0
    number[0] = byte & 0x7F
    while byte >= 0x80:
        shift += 7
        if shift > 63:
            malformed()
        byte = take_byte(source)
        number[0] |= (byte & 0x7F) << shift
    return 0


cdef inline int take_sized(Span* source, Span* taken) except -1:
    cdef uint64_t size
    take_varint(source, &size)
    return take(source, size, taken)


cdef inline bint read_utf8(text, Span* out) noexcept:
    """Get a str's UTF-8. Return False for lone surrogates, which callers leave to Python."""
    cdef Py_ssize_t size
    out.data = <Bytes>PyUnicode_AsUTF8AndSize(text, &size)
    if out.data == NULL:
        PyErr_Clear()
        return False
    out.size = size
    return True


cdef inline object as_str(Span source):
    return PyUnicode_DecodeUTF8(<const char*>source.data, source.size, "surrogatepass")
