# The map side of a shuffle.
#
# A lookup in a large table is a chain of cache misses. So pairs are encoded into a batch, and while
# the user's code makes the next ones, the slots and then the entries of earlier ones are prefetched.

cdef enum:
    BATCH_PAIRS = 64
    BATCH_BYTES = 64 * 1024
    # How many pairs go by before each step. Bytes that were only just written are slow to read.
    SLOT_LAG = 1
    ENTRY_LAG = 5
    # The most that a batch takes in the arena, beyond its own bytes
    BATCH_OVERHEAD = (BATCH_PAIRS + 1) * (LARGEST_CHUNK + 128)

cdef struct Pending:  # offsets into the batch's bytes
    size_t start
    size_t key_end
    size_t spelling_end
    size_t end
    int64_t addend
    uint32_t hash
    uint32_t weight
    Entry* entry


@cython.final
cdef class Grouper(Sink):
    cdef object partition, value_order, combine, on_full
    cdef Fold fold
    cdef size_t memory
    cdef Group group
    cdef Table table
    cdef Buffer batch, spare, part
    cdef Pending[BATCH_PAIRS + 1] pending  # a pair with a value order takes two
    cdef size_t waiting

    def __init__(self, grouping, size_t memory, on_full, scratch):
        self.partition = grouping.partition
        self.value_order = grouping.value_order
        self.combine = grouping.combine
        self.group = Group(grouping, scratch)
        self.fold = self.group.fold
        self.memory = memory
        self.on_full = on_full

    def __dealloc__(self):
        close_table(&self.table)
        free(self.batch.data)
        free(self.spare.data)
        free(self.part.data)

    cdef int accept(self, key, value) except -1:
        cdef Buffer* batch = &self.batch
        cdef Pending* pair = &self.pending[self.waiting]
        pair.start = batch.size
        if self.partition is not None:
            put_key(batch, self.partition(plain_key(key)), 0)
        cdef bint spelled = put_key(batch, key, 0)
        pair.key_end = batch.size
        if spelled:
            put_value(batch, plain_key(key))
        pair.spelling_end = batch.size
        pair.addend = 0
        if self.value_order is not None:
            pair = self.begin_ordered_value(pair, value)

        if self.fold == NO_FOLD:
            put_value(batch, value)
        elif self.fold >= DISTINCT:
            return self.accept_in_parts(pair, value)
        elif self.fold != COUNT and not (
            (self.fold == SUM or self.fold == MEAN) and read_int64(value, &pair.addend)
        ):
            pair.addend = 0
            self.put_state(batch, self.group, value)
        self.enqueue(pair, 1)

        if self.batch_is_full():
            self.insert_batch()
            if table_bytes(&self.table) >= self.memory:
                self.on_full()
        return 0

    cdef inline bint batch_is_full(self) noexcept:
        return self.waiting >= BATCH_PAIRS or self.batch.size >= BATCH_BYTES

    cdef inline int put_state(self, Buffer* out, Group group, value) except -1:
        cdef int64_t whole
        if group.fold == SUM or group.fold == MEAN:
            if PyFloat_CheckExact(value):
                return put_float_value(out, PyFloat_AsDouble(value))
            if read_int64(value, &whole):
                return put_int_value(out, whole)
            return put_value(out, value if Py_TYPE(value) == DECIMAL_TYPE else sums.summand(value))
        if is_ranked(group.fold):
            return self.put_ranked(out, group, value)
        return 0 if group.fold == COUNT else put_value(out, group.aggregator.create(value))

    cdef int accept_in_parts(self, Pending* pair, value) except -1:
        """Take a pair that may have tallies. No spill comes between them and their key's record."""
        cdef Member member = self.group.members.first_folded if self.fold == MEMBERS else None
        while member is not None:
            if not member.put_plain_summand(&self.batch, value):
                self.put_part(member, value)
            member = member.next_folded
        cdef bint has_tallies = self.fold != MEMBERS or self.group.members.tallied
        if has_tallies:  # they need the key, which may leave with its batch
            self.part.size = 0
            put(&self.part, span(self.batch.data + pair.start, pair.key_end - pair.start))
        self.enqueue(pair, 1)
        if self.batch_is_full():
            self.insert_batch()
        if self.fold != MEMBERS:
            self.enqueue_tally(contents(&self.part), 0, self.group, value)
        elif has_tallies:
            self.enqueue_tallies(contents(&self.part), value)
        if table_bytes(&self.table) >= self.memory:
            self.on_full()
        return 0

    cdef int put_part(self, Member member, value) except -1:
        try:
            cell = member.cell_in(value)
            if cell is None:
                return 0
            self.part.size = 0
            self.put_state(&self.part, member.states, cell)
        except Exception as error:
            fields.note_member(error, member.name)
            raise
        return put_part_of(&self.batch, member.number, 1, contents(&self.part))

    cdef int enqueue_tallies(self, Span key, value) except -1:
        cdef Member member = None
        try:
            for member in self.group.members.tallied:
                cell = member.cell_in(value)
                if cell is not None:
                    self.enqueue_tally(key, member.number, member.states, cell)
        except Exception as error:
            fields.note_member(error, member.name)
            raise
        return 0

    cdef int enqueue_tally(self, Span key, size_t number, Group group, value) except -1:
        cdef Buffer* batch = &self.batch
        if group.fold == QUANTILE and not is_plain_number(value):
            value = group.aggregator.create(value)[0]
        cdef Pending* pair = &self.pending[self.waiting]
        pair.start = batch.size
        put(batch, key)
        put_int_key(batch, number)
        put_key(batch, value, 0)
        pair.key_end = batch.size
        if group.fold == QUANTILE:
            put_value(batch, value)
        pair.spelling_end = batch.size
        pair.addend = 1
        self.enqueue(pair, 0)
        return self.insert_batch() if self.batch_is_full() else 0

    cdef inline int enqueue(self, Pending* pair, uint32_t weight) except -1:
        pair.end = self.batch.size
        if pair.end - pair.start > PAIR_BYTES:
            raise checks.pair_too_large()
        pair.weight = weight
        reserve(&self.batch, PADDING)
        if self.table.slots == NULL:
            open_table(&self.table, self.memory + BATCH_OVERHEAD + 2 * BATCH_BYTES)
        if self.waiting >= SLOT_LAG:
            self.prefetch_slot(pair - SLOT_LAG)
        if self.waiting >= ENTRY_LAG:
            self.prefetch_entry(pair - ENTRY_LAG)
        self.waiting += 1
        return 0

    cdef inline void prefetch_slot(self, Pending* pair) noexcept:
        pair.hash = hash_of(span(self.batch.data + pair.start, pair.key_end - pair.start))
        prefetch(&self.table.slots[home_of(&self.table, pair.hash)])

    cdef inline void prefetch_entry(self, Pending* pair) noexcept:
        cdef uint64_t* home = &self.table.slots[home_of(&self.table, pair.hash)]
        # One that is not at home is most often next door. The last slot has no neighbour.
        cdef bint is_away = (home[0] >> 32 != pair.hash) & (home_of(&self.table, ~pair.hash) != 0)
        cdef uint8_t* likely = <uint8_t*>resolve(&self.table, <uint32_t>home[is_away])
        prefetch(likely)
        prefetch(likely + sizeof(Entry) + PADDING - 1)

    cdef Pending* begin_ordered_value(self, Pending* header, value) except NULL:
        cdef Pending* pair = header + 1
        cdef size_t key_size = header.key_end - header.start
        self.enqueue(header, 0)
        pair.start = self.batch.size
        reserve(&self.batch, key_size)  # so that the bytes do not move while they are copied
        put(&self.batch, span(self.batch.data + header.start, key_size))
        put_key(&self.batch, self.value_order(value), 0)
        pair.key_end = pair.spelling_end = self.batch.size
        pair.addend = 0
        return pair

    cdef int put_ranked(self, Buffer* out, Group group, value) except -1:
        cdef size_t index
        self.spare.size = 0
        put_key(&self.spare, value if group.rank is None else group.rank(value), 0)
        put_byte(&self.spare, KEY_END)
        if group.fold != MIN:
            for index in range(self.spare.size):
                self.spare.data[index] ^= 0xFF
        put_sized(out, contents(&self.spare))
        self.spare.size = 0
        put_value(&self.spare, value)
        return put_sized(out, contents(&self.spare))

    cdef int insert_batch(self) except -1:
        cdef Table* table = &self.table
        cdef Bytes data = self.batch.data
        cdef Pending* pair
        cdef size_t index
        make_room(table, self.batch.size + BATCH_OVERHEAD)
        for index in range(self.waiting - min(self.waiting, <size_t>SLOT_LAG), self.waiting):
            self.prefetch_slot(&self.pending[index])
        for index in range(self.waiting):
            pair = &self.pending[index]
            pair.entry = entry_for(
                table,
                pair.hash,
                span(data + pair.start, pair.key_end - pair.start),
                span(data + pair.key_end, pair.spelling_end - pair.key_end),
            )
            pair.entry.weight += pair.weight
            if pair.end == pair.spelling_end:
                self.add_to_total(pair.entry, pair.addend)
            elif pair.entry.tail:
                prefetch(resolve(table, pair.entry.tail))
            else:  # a first value goes right behind its entry
                self.store_value(pair)
        for index in range(self.waiting):
            if self.pending[index].end > self.pending[index].spelling_end:
                self.store_value(&self.pending[index])
        self.waiting = self.batch.size = 0
        return 0

    cdef inline int store_value(self, Pending* pair) except -1:
        cdef Span value = span(self.batch.data + pair.spelling_end, pair.end - pair.spelling_end)
        pair.end = pair.spelling_end
        return append_value(&self.table, pair.entry, value)

    cdef inline int add_to_total(self, Entry* entry, int64_t addend) except -1:
        cdef int64_t total
        if not add_overflows(entry.total, addend, &total):
            entry.total = total
            return 0
        self.spare.size = 0
        put_int_value(&self.spare, addend)
        return append_value(&self.table, entry, contents(&self.spare))

    def drain(self, BlockWriter writer not None):
        if self.table.slots == NULL:
            return
        self.insert_batch()
        cdef size_t index, length = self.table.entries
        cdef SortItem* items = self.table.items
        cdef Bytes ahead
        try:
            sort_entries(&self.table)
            for index in range(length):
                if index + PREFETCH_ITEMS < length:
                    ahead = items[index + PREFETCH_ITEMS].string - sizeof(Entry)
                    prefetch(ahead)
                    prefetch(ahead + 64)
                    if self.fold == NO_FOLD or self.fold == MEMBERS:
                        prefetch(ahead + 128)
                    if self.fold == MEMBERS:
                        self.prefetch_tail(<Entry*>items[index + PREFETCH_ITEMS // 2].string - 1)
                self.write_entry(<Entry*>items[index].string - 1, writer)
        finally:
            close_table(&self.table)

    cdef inline void prefetch_tail(self, Entry* entry) noexcept:
        cdef Bytes tail = <Bytes>resolve(&self.table, entry.tail)
        prefetch(tail)
        prefetch(tail + 64)

    cdef int write_entry(self, Entry* entry, BlockWriter writer) except -1:
        cdef Record record = Record(
            key_of(entry), spelling_of(entry), weight_of(entry), span(NULL, 0)
        )
        cdef Chunk* tail = <Chunk*>resolve(&self.table, entry.tail)
        self.spare.size = 0
        if entry.total:
            put_int_value(&self.spare, entry.total)
        if entry.tail == 0:
            record.values = contents(&self.spare)
        elif self.fold == MEMBERS and record.weight == 1:
            record.values = values_of(tail)
        elif self.fold != NO_FOLD:
            self.gather(entry)
            self.group.extend(contents(&self.spare), 0)
            self.group.shrink()
            record.values = contents(&self.group.data)
        elif self.combine is not None and record.weight > 1:
            self.gather(entry)
            self.put_combined()
            record.values = contents(&self.spare)
            record.weight = 1
        elif tail.following == entry.tail:
            record.values = values_of(tail)
        else:
            return self.write_chunks(&record, tail, writer)
        return writer.put_record(&record)

    cdef int gather(self, Entry* entry) except -1:
        cdef Chunk* tail = <Chunk*>resolve(&self.table, entry.tail)
        cdef Chunk* chunk = tail
        self.group.begin(key_of(entry), spelling_of(entry))
        while True:
            chunk = chunk_after(&self.table, chunk)
            self.group.extend(values_of(chunk), chunk.count)
            if chunk == tail:
                return 0

    cdef int put_combined(self) except -1:
        key = self.group.key()
        try:
            values = self.group.values()
            combined = call(self.combine, key, values)
            if combined is None:
                checks.check_combined_to_none(values)
            return put_value(&self.spare, combined)
        except BaseException as error:
            note_key(error, key)
            raise

    cdef int write_chunks(self, Record* record, Chunk* tail, BlockWriter writer) except -1:
        # Each record repeats the key, so a huge key gets records to match.
        cdef size_t enough = max(RECORD_BYTES, record.key.size)
        cdef Chunk* chunk = tail
        record.weight = 0
        while True:
            chunk = chunk_after(&self.table, chunk)
            put(&self.spare, values_of(chunk))
            record.weight += chunk.count
            if self.spare.size >= enough or chunk == tail:
                record.values = contents(&self.spare)
                writer.put_record(record)
                self.spare.size = record.weight = 0
            if chunk == tail:
                return 0
