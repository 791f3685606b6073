# One key's values, which are merged or moved to disk whenever they outgrow memory.

@cython.final
cdef class Group:
    cdef Fold fold
    cdef size_t keep
    cdef bint routed
    cdef object aggregator, open_scratch
    cdef Adder adder

    cdef Buffer name  # the sort key, then the spelling
    cdef size_t key_size
    cdef Buffer data
    cdef uint64_t weight  # of what is in memory
    cdef uint64_t size
    cdef size_t room
    cdef object spilled, latest
    cdef Buffer ranked, items

    def __init__(self, grouping, open_scratch):
        self.aggregator = grouping.aggregator
        self.fold = NO_FOLD if self.aggregator is None else self.aggregator.fold
        self.keep = self.aggregator.n if self.fold == TOP else 1
        self.routed = grouping.partition is not None
        self.open_scratch = open_scratch
        self.adder = Adder()

    def __dealloc__(self):
        free(self.name.data)
        free(self.data.data)
        free(self.ranked.data)
        free(self.items.data)

    cdef inline int begin(self, Span key, Span spelling) except -1:
        self.name.size = self.data.size = self.weight = self.size = 0
        put(&self.name, key)
        put(&self.name, spelling)
        self.key_size = key.size
        self.room = GROUP_BYTES
        self.spilled = None
        return 0

    cdef inline Record record(self) noexcept:
        return Record(
            span(self.name.data, self.key_size),
            span(self.name.data + self.key_size, self.name.size - self.key_size),
            self.weight,
            contents(&self.data),
        )

    cdef inline object key(self):
        cdef Record record = self.record()
        return decoded_key(&record, self.routed)

    cdef inline int extend(self, Span values, uint64_t weight) except -1:
        put(&self.data, values)
        self.weight += weight
        self.size += weight
        if self.data.size < self.room:
            return 0
        if self.fold == NO_FOLD:
            return self.spill()
        self.shrink()
        self.room = max(self.room, 2 * self.data.size)
        return 0

    cdef int spill(self) except -1:
        if self.spilled is None:
            self.spilled = SpilledValues(self.open_scratch(), Values)
        self.spilled._add_chunk(as_bytes(contents(&self.data)), self.weight)
        self.data.size = self.weight = 0
        return 0

    cdef inline object values(self):
        if self.spilled is None:
            self.latest = packed_values(contents(&self.data), self.weight, <PyObject*>self.latest)
            return self.latest
        self.spill()
        return self.spilled

    cdef object states(self):
        return iterate_values(as_bytes(contents(&self.data)))

    cdef int shrink(self) except -1:
        if self.fold >= MIN:
            return self.keep_best()
        if self.fold == PYTHON:
            states = self.aggregator.merge(self.states())
            self.data.size = 0
            for state in states:
                put_value(&self.data, state)
        elif self.fold != COUNT:
            self.adder.load(contents(&self.data))
            self.data.size = 0
            self.adder.store(&self.data)
        return 0

    cdef int keep_best(self) except -1:
        cdef Span rest = contents(&self.data)
        cdef Span rank, value
        cdef size_t index, length = 0
        cdef uint32_t size
        # Lay each rank out as the sort wants it: behind its length, and here before its value.
        self.ranked.size = 0
        while rest.size:
            take_sized(&rest, &rank)
            take_sized(&rest, &value)
            size = rank.size
            put(&self.ranked, span(<Bytes>&size, 4))
            put(&self.ranked, rank)
            put_sized(&self.ranked, value)
            length += 1

        cdef SortItem* items = <SortItem*>reserve(&self.items, 2 * length * sizeof(SortItem))
        cdef Bytes end = self.ranked.data + self.ranked.size
        cdef Bytes at = self.ranked.data
        for index in range(length):
            rank = string_from(at + 4, 0)
            items[index] = SortItem(prefix_of(rank), rank.data)
            value = value_after(rank, end)
            at = value.data + value.size
        sort_items(items, items + length, length)

        self.data.size = 0
        for index in range(min(length, self.keep)):
            rank = string_from(items[index].string, 0)
            put_sized(&self.data, rank)
            put_sized(&self.data, value_after(rank, end))
        return 0

    cdef object result(self):
        cdef Span rest, rank, value
        if self.fold == COUNT:
            return self.weight
        if self.fold == PYTHON:
            return self.aggregator.finish(self.states(), self.weight)
        if self.fold < MIN:
            self.adder.load(contents(&self.data))
            return self.adder.finish(<object>self.weight if self.fold == MEAN else None)
        self.keep_best()
        rest = contents(&self.data)
        best = []
        while rest.size:
            take_sized(&rest, &rank)
            take_sized(&rest, &value)
            best.append(take_value(&value, 0))
        return best if self.fold == TOP else best.pop()


cdef inline Span value_after(Span rank, Bytes end) except *:
    cdef Span rest = span(rank.data + rank.size, end - rank.data - rank.size)
    cdef Span value
    take_sized(&rest, &value)
    return value
