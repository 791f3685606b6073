# Records, and the blocks that hold them.

cdef struct Record:
    Span key
    Span spelling
    uint64_t weight
    Span values


cdef inline int take_record(Span* source, Record* record) except -1:
    take_sized(source, &record.key)
    take_sized(source, &record.spelling)
    take_varint(source, &record.weight)
    return take_sized(source, &record.values)


cdef inline object decoded_key(Record* record, bint routed):
    cdef Span source = record.spelling
    if source.size:
        return take_value(&source, 0)
    source = record.key
    if routed:
        skip_key(&source, 0)
    return take_key(&source, 0)


def joined_blocks(bytes data not None):
    cdef Span whole = span_of(data)
    cdef Span block
    cdef size_t at = 0, taken = 0, length = 0
    while taken + 8 <= whole.size:
        block = span(whole.data + taken + 8, <uint32_t>load8(whole.data + taken))
        if not 0 < block.size <= whole.size - taken - 8:
            break
        if <uint64_t>crc_of(block, 0) != load8(whole.data + taken) >> 32:
            break
        taken += 8 + block.size
        length += block.size
    joined = PyBytes_FromStringAndSize(NULL, length)
    cdef uint8_t* out = <uint8_t*>span_of(joined).data
    while at < taken:
        length = <uint32_t>load8(whole.data + at)
        memcpy(out, whole.data + at + 8, length)
        out += length
        at += 8 + length
    return joined, taken


def routing_key_at(bytes block, size_t offset):
    cdef Span rest = span_of(block)
    cdef size_t size = rest.size
    cdef Record record
    while size - rest.size <= offset:
        take_record(&rest, &record)
    return as_bytes(routing_key_of(record.key))


cdef inline Span routing_key_of(Span key) except *:
    cdef Span rest = key
    skip_key(&rest, 0)
    return span(key.data, key.size - rest.size)


def read_pairs(bytes block):
    cdef Span rest = span_of(block)
    cdef Record record
    cdef list pairs = []
    while rest.size:
        take_record(&rest, &record)
        pairs.append((decoded_key(&record, False), take_value(&record.values, 0)))
    return pairs


@cython.final
cdef class BlockWriter(Sink):
    cdef object write_block
    cdef Buffer block, pair
    cdef readonly uint64_t records

    def __init__(self, write_block):
        self.write_block = write_block

    def __dealloc__(self):
        free(self.block.data)
        free(self.pair.data)

    cdef int accept(self, key, value) except -1:
        self.pair.size = 0
        cdef bint spelled = put_key(&self.pair, key, 0)
        cdef size_t key_end = self.pair.size
        if spelled:
            put_value(&self.pair, plain_key(key))
        cdef size_t spelling_end = self.pair.size
        put_value_or_row(&self.pair, value, True)
        if self.pair.size > PAIR_BYTES:
            raise checks.pair_too_large()
        cdef Record record = Record(
            span(self.pair.data, key_end),
            span(self.pair.data + key_end, spelling_end - key_end),
            1,
            span(self.pair.data + spelling_end, self.pair.size - spelling_end),
        )
        return self.put_record(&record)

    cdef int put_record(self, Record* record) except -1:
        if record.key.size + record.values.size > PAIR_BYTES:
            raise checks.pair_too_large()
        self.records += 1
        put_sized(&self.block, record.key)
        put_sized(&self.block, record.spelling)
        put_varint(&self.block, record.weight)
        put_sized(&self.block, record.values)
        if self.block.size >= BLOCK_BYTES:
            self.flush()
        return 0

    cpdef flush(self):
        if self.block.size:
            self.write_block(as_bytes(contents(&self.block)))
            self.block.size = 0
