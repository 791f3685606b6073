# The reduce side of a shuffle: a heap of cursors, one for each run.

cdef struct Cursor:
    uint64_t prefix
    Record record
    Span rest
    Py_ssize_t run


cdef inline bint goes_before(Cursor* left, Cursor* right) noexcept:
    cdef int order
    if left.prefix != right.prefix:
        return left.prefix < right.prefix
    order = 0 if prefix_is_whole(left.prefix) else compare(left.record.key, right.record.key)
    return order < 0 if order else left.run < right.run


@cython.final
cdef class Merger:
    cdef list runs, blocks
    cdef bytes low, high
    cdef Span upper
    cdef uint64_t upper_prefix
    cdef bint ordered_values
    cdef Group group
    cdef Buffer cursors, pointers
    cdef Cursor** heap
    cdef size_t live
    cdef object grouping, open_scratch
    cdef readonly uint64_t values, hottest_values
    cdef readonly object hottest_key

    def __init__(self, list runs, bytes low, bytes high, grouping, scratch):
        drop_kept_arena()  # a merge may need the memory
        self.runs = runs
        self.blocks = [None] * len(runs)
        self.low = low
        self.high = high
        self.upper = span_of(high)
        self.upper_prefix = prefix_of(self.upper)
        self.ordered_values = grouping.value_order is not None
        self.group = Group(grouping, scratch)
        self.grouping = grouping
        self.open_scratch = scratch

    def __dealloc__(self):
        free(self.cursors.data)
        free(self.pointers.data)

    cdef int start(self) except -1:
        cdef Py_ssize_t run, count = len(self.runs)
        cdef Cursor* cursors = <Cursor*>reserve(&self.cursors, count * sizeof(Cursor))
        cdef Cursor* cursor
        cdef Span lower = span_of(self.low)
        self.heap = <Cursor**>reserve(&self.pointers, count * sizeof(Cursor*))
        self.live = 0
        for run in range(count):
            cursor = &cursors[run]
            cursor.run = run
            cursor.rest.size = 0
            while self.advance(cursor):
                if compare(cursor.record.key, lower) >= 0:
                    self.heap[self.live] = cursor
                    self.live += 1
                    break
        for run in reversed(range(<Py_ssize_t>self.live)):
            self.sift_down(run)
        return 0

    cdef inline int advance(self, Cursor* cursor) except -1:
        """Move to the run's next record, and say whether there is one below `high`."""
        if cursor.rest.size == 0:
            block = next(self.runs[cursor.run], None)
            self.blocks[cursor.run] = block
            if block is None:
                return 0
            cursor.rest = span_of(block)
        take_record(&cursor.rest, &cursor.record)
        cursor.prefix = prefix_of(cursor.record.key)
        return cursor.prefix < self.upper_prefix or compare(cursor.record.key, self.upper) < 0

    cdef inline void sift_down(self, size_t hole) noexcept:
        cdef Cursor** heap = self.heap
        cdef Cursor* sinking = heap[hole]
        cdef size_t child
        while 2 * hole + 1 < self.live:
            child = 2 * hole + 1
            if child + 1 < self.live:
                child += goes_before(heap[child + 1], heap[child])
            if not goes_before(heap[child], sinking):
                break
            heap[hole] = heap[child]
            hole = child
        heap[hole] = sinking

    cdef inline int drop_least(self) except -1:
        if not self.advance(self.heap[0]):
            self.live -= 1
            self.heap[0] = self.heap[self.live]
        self.sift_down(0)
        return 0

    cdef inline bint joins_group(self, Span key) noexcept:
        cdef size_t size = self.group.key_size
        if self.ordered_values and key.size > size and key.data[size] != KEY_MORE:
            key.size = size
        return equal(key, span(self.group.name.data, size))

    cdef inline int gather(self) except -1:
        self.group.begin(self.heap[0].record.key, self.heap[0].record.spelling)
        while True:
            self.group.extend(self.heap[0].record.values, self.heap[0].record.weight)
            self.drop_least()
            if not (self.live and self.joins_group(self.heap[0].record.key)):
                return 0

    def copy_to(self, BlockWriter writer not None):
        cdef Record record
        self.start()
        while self.live:
            if self.group.fold == NO_FOLD:
                writer.put_record(&self.heap[0].record)
                self.drop_least()
            else:
                self.gather()
                self.group.shrink()
                record = self.group.record()
                writer.put_record(&record)

    def reduce(self, function, Sink sink not None):
        cdef TextWriter tsv = None
        cdef bint is_at_key = False
        if function is None and isinstance(sink, TextWriter) and (<TextWriter>sink).tsv:
            tsv = None if self.group.routed else <TextWriter>sink
        self.start()
        try:  # around the loop, since entering it costs as much as merging a record
            while self.live:
                self.gather()
                is_at_key = True
                if tsv is None or not self.write_without_decoding(tsv):
                    key = self.group.key()
                    self.tally(key, self.group.size)
                    self.reduce_group(function, key, sink)
                is_at_key = False
        except BaseException as error:
            if is_at_key:
                note_key(error, self.group.key())
            raise

    cdef inline int write_without_decoding(self, TextWriter tsv) except -1:
        """No Python sees the key of a built-in reducer, so it need not become an object."""
        cdef Record record = self.group.record()
        cdef size_t start = tsv.text.size
        if self.group.size > self.hottest_values or not tsv.put_key_cells(&record.key, 0):
            tsv.text.size = start
            return 0
        tsv.end_row(start, self.group.result())
        tsv.added += 1
        self.values += self.group.size
        return 1

    cdef inline int reduce_group(self, function, key, Sink sink) except -1:
        if function is None:
            return sink.push(key, self.group.result())
        if self.group.fold == NO_FOLD:
            values = self.group.values()
        else:
            values = Values(encode_value(self.group.result()), 1)
        return emit(key, call(function, key, values), sink)

    def join(self, function, list runs_per_side, Sink sink not None):
        cdef list groups = [Group(self.grouping, self.open_scratch) for _ in runs_per_side]
        cdef list group_of = [g for g, runs in zip(groups, runs_per_side) for _ in range(runs)]
        cdef list first_keys = [[] for _ in groups]
        cdef uint64_t values, matches = 0
        cdef Py_ssize_t side, present, sides = len(groups)
        cdef Group group
        self.start()
        while self.live:
            self.gather_sides(groups, group_of)
            key = self.group.key()
            arguments = PyTuple_New(1 + sides)
            set_item(arguments, 0, key)
            values = present = 0
            for side in range(sides):
                group = <Group>groups[side]
                set_item(arguments, 1 + side, group.values())
                values += group.size
                present += group.size > 0
                if group.size and not first_keys[side]:
                    first_keys[side].append(key)
            matches += present > 1
            self.tally(key, values)
            try:
                emit(key, function(*arguments), sink)
            except BaseException as error:
                note_key(error, key)
                raise
        return matches, first_keys

    cdef int gather_sides(self, list groups, list group_of) except -1:
        cdef Record* least = &self.heap[0].record
        self.group.begin(least.key, least.spelling)
        for group in groups:
            (<Group>group).begin(span(NULL, 0), span(NULL, 0))
        while True:
            least = &self.heap[0].record
            (<Group>group_of[self.heap[0].run]).extend(least.values, least.weight)
            self.drop_least()
            if not (self.live and self.joins_group(self.heap[0].record.key)):
                return 0

    cdef inline void tally(self, key, uint64_t values) noexcept:
        self.values += values
        if values > self.hottest_values:
            self.hottest_key = key
            self.hottest_values = values


cdef inline int emit(key, result, Sink sink) except -1:
    if Py_TYPE(result) == GENERATOR_TYPE:
        return sink.push_pairs(result)
    return 0 if result is None else sink.push(key, result)
