# One key's values, which are merged or moved to disk whenever they outgrow memory.

@cython.final
cdef class Group:
    cdef Fold fold
    cdef size_t keep
    cdef bint routed
    cdef object aggregator, rank, open_scratch
    cdef Adder adder

    cdef Buffer name  # the sort key, then the spelling
    cdef size_t key_size
    cdef Buffer data
    cdef uint64_t weight  # of what is in memory
    cdef uint64_t size
    cdef size_t room
    cdef object spilled, latest
    cdef Buffer ranked, items
    cdef size_t first_room
    cdef Members members
    cdef Group tallies  # of QUANTILE, as plain values
    cdef uint64_t different, tallied  # how many tallies it has had, and their total

    def __init__(self, grouping, open_scratch, Adder adder=None, size_t room=GROUP_BYTES):
        self.aggregator = grouping.aggregator
        self.fold = NO_FOLD if self.aggregator is None else self.aggregator.fold
        self.keep = self.aggregator.n if self.fold == TOP else 1
        self.rank = self.aggregator.key if self.fold == TOP else None
        self.routed = grouping.partition is not None
        self.open_scratch = open_scratch
        self.adder = adder or Adder()
        self.first_room = room
        if self.fold == MEMBERS:
            self.members = Members(self.aggregator.members, open_scratch, self.adder)
        elif self.fold == QUANTILE:
            self.tallies = Group(Grouping(), open_scratch, self.adder)

    def __dealloc__(self):
        free(self.name.data)
        free(self.data.data)
        free(self.ranked.data)
        free(self.items.data)

    cdef inline int begin(self, Span key, Span spelling) except -1:
        self.name.size = 0
        put(&self.name, key)
        put(&self.name, spelling)
        self.key_size = key.size
        self.clear()
        return 0

    cdef inline void clear(self) noexcept:
        self.data.size = self.weight = self.size = 0
        self.room = self.first_room
        self.spilled = None
        if self.fold >= DISTINCT:
            self.clear_parts()

    cdef void clear_parts(self) noexcept:
        self.different = self.tallied = 0
        if self.fold == MEMBERS:
            self.members.clear()
        elif self.fold == QUANTILE:
            self.tallies.clear()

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
        self.weight += weight
        self.size += weight
        if self.fold == MEMBERS:
            return self.members.extend(values)
        put(&self.data, values)
        if self.data.size < self.room:
            return 0
        if self.fold == NO_FOLD:
            return self.spill()
        self.shrink()
        self.room = max(self.room, 2 * self.data.size)
        return 0

    cdef int add_tally(self, Span suffix, Span spelling, int64_t times) except -1:
        """`suffix` is what follows the group's key in the tally's."""
        if self.fold == MEMBERS:
            return self.members.states_of(take_key(&suffix, 0)).add_tally(suffix, spelling, times)
        self.different += 1
        self.tallied += times
        if self.fold == QUANTILE:
            put_byte(&self.tallies.data, VALUE_TUPLE)
            put_varint(&self.tallies.data, 2)
            put(&self.tallies.data, spelling)
            put_int_value(&self.tallies.data, times)
            self.tallies.extend(span(NULL, 0), 1)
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
        if is_ranked(self.fold):
            return self.keep_best()
        if self.fold == MEMBERS:
            self.data.size = 0
            self.members.store(&self.data)
        elif self.fold == PYTHON:
            states = self.aggregator.merge(self.states())
            self.data.size = 0
            for state in states:
                put_value(&self.data, state)
        elif self.fold == SUM or self.fold == MEAN:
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

    cdef inline object result(self):
        return self.result_by(self.fold, self.aggregator)

    cdef object result_by(self, Fold fold, aggregator):
        """Finish as this aggregator does, which has the same states as the group's own."""
        cdef Span rest, rank, value
        if fold == COUNT:
            return self.weight
        if fold == SUM or fold == MEAN:
            self.adder.load(contents(&self.data))
            return self.adder.finish(self.weight, fold == MEAN)
        if fold == MEMBERS:
            return self.members.result(self.weight)
        if fold == DISTINCT:
            return self.different
        if fold == QUANTILE:
            return aggregator.finish_tallies(self.tallies.values(), self.tallied)
        if fold == PYTHON:
            return aggregator.finish(self.states(), self.weight)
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
