# A hash table of encoded keys, whose entries and values live in one arena.
#
# A slot is 32 bits of hash over a 32-bit reference, which counts 8-byte words into the arena.
# Slots are placed by the hash's top bits, so growing reads and writes them in order.

cdef struct Entry:  # followed by the key and, if it is SPELLED, a uint32 size and its spelling
    int64_t total  # the part of a sum that is machine-sized ints
    uint64_t weight  # with SPELLED
    uint32_t tail
    uint32_t key_size  # last, where the sort looks for it

cdef struct Chunk:  # followed by encoded values
    uint32_t following  # the tail's is the first, which spares each entry a reference
    uint32_t count
    uint32_t size
    uint32_t capacity

cdef struct Table:
    uint8_t* arena
    size_t used
    size_t arena_size
    uint64_t* slots
    int slot_bits
    SortItem* items  # one for each entry, made while its key is in cache
    size_t items_size
    size_t entries

cdef enum:
    FIRST_SLOT_BITS = 12
    LARGE_SLOT_BITS = 22
    LARGEST_CHUNK = 8192
    PADDING = 16

cdef uint64_t SPELLED = <uint64_t>1 << 63
cdef uint8_t[2 * PADDING] ONES_THEN_ZEROS
memset(ONES_THEN_ZEROS, 0xFF, PADDING)


cdef inline size_t slot_bytes(Table* table) noexcept:
    return sizeof(uint64_t) << table.slot_bits


cdef int open_table(Table* table, size_t arena_size) except -1:
    close_table(table)  # in case the last try ran out of memory
    table.used = 8  # reference 0 means none
    table.entries = 0
    table.arena = take_arena(arena_size)
    table.arena_size = arena_size
    table.items_size = (arena_size // sizeof(Entry) + 1) * sizeof(SortItem)
    table.items = <SortItem*>map_pages(table.items_size)
    table.slot_bits = FIRST_SLOT_BITS
    table.slots = <uint64_t*>map_pages(slot_bytes(table))  # last, since it marks the table as open
    return 0


cdef void close_table(Table* table) noexcept:
    if table.slots != NULL:
        munmap(table.slots, slot_bytes(table))
    if table.arena != NULL:
        leave_arena(table.arena, table.arena_size, table.used)
    if table.items != NULL:
        munmap(table.items, table.items_size)
    table.slots = NULL
    table.arena = NULL
    table.items = NULL


cdef inline size_t table_bytes(Table* table) noexcept:
    """Return the table's peak memory. For the sort, its slots give way to spare items."""
    cdef size_t items = table.entries * sizeof(SortItem)
    return table.used + items + max(slot_bytes(table), items)


cdef inline uint64_t word_of(Span key, size_t at) noexcept:
    """Load the word at 0 or 8, padded with zeros, with no branch. It reads PADDING bytes."""
    return load8(key.data + at) & load8(ONES_THEN_ZEROS + PADDING - min(key.size, PADDING) + at)


cdef inline uint32_t hash_of(Span key) noexcept:
    cdef uint64_t state = mixed(mixed(key.size, word_of(key, 0)), word_of(key, 8))
    cdef size_t at = PADDING
    while at < key.size:
        state = mixed(state, load8(key.data + min(at, key.size - 8)))
        at += 8
    return (state * 0xD6E8FEB86659FD93ULL) >> 32


cdef inline uint64_t mixed(uint64_t state, uint64_t word) noexcept:
    return folded_product(state ^ word ^ 0x2545F4914F6CDD1DULL, 0x9E3779B97F4A7C15ULL) + state


cdef inline bint same_key(Span left, Span right) noexcept:
    if (
        left.size ^ right.size
        | word_of(left, 0) ^ word_of(right, 0)
        | word_of(left, 8) ^ word_of(right, 8)
    ):
        return False
    return left.size <= PADDING or memcmp(left.data, right.data, left.size) == 0


cdef inline size_t home_of(Table* table, uint32_t hash) noexcept:
    return hash >> (32 - table.slot_bits)


cdef inline void* resolve(Table* table, uint32_t reference) noexcept:
    return table.arena + (<size_t>reference << 3)


cdef int make_room(Table* table, size_t extra) except -1:
    """Make room before `allocate`. It may move the arena, though only for very large pairs."""
    cdef uint8_t* arena
    cdef size_t index
    if table.used + extra > table.arena_size:
        arena = <uint8_t*>map_pages(table.used + extra)
        memcpy(arena, table.arena, table.used)
        for index in range(table.entries):
            table.items[index].string = arena + (table.items[index].string - table.arena)
        munmap(table.arena, table.arena_size)
        table.arena = arena
        table.arena_size = table.used + extra
    return 0


cdef inline uint32_t allocate(Table* table, size_t size) noexcept:
    cdef size_t start = table.used
    table.used += size + 7 & ~(<size_t>7)
    return start >> 3


cdef inline Span key_of(Entry* entry) noexcept:
    return span(<Bytes>(entry + 1), entry.key_size)


cdef inline Span spelling_of(Entry* entry) noexcept:
    cdef Bytes size = <Bytes>(entry + 1) + entry.key_size
    return span(size + 4, load_up_to_8(size, 4) if entry.weight & SPELLED else 0)


cdef inline uint64_t weight_of(Entry* entry) noexcept:
    return entry.weight & ~SPELLED


cdef inline Chunk* chunk_after(Table* table, Chunk* chunk) noexcept:
    return <Chunk*>resolve(table, chunk.following)


cdef inline Span values_of(Chunk* chunk) noexcept:
    return span(<Bytes>(chunk + 1), chunk.size)


cdef int double_slots(Table* table) except -1:
    cdef uint64_t* old = table.slots
    cdef size_t index, place, old_bytes = slot_bytes(table)
    table.slots = <uint64_t*>map_touched_pages(2 * old_bytes)
    table.slot_bits += 1
    cdef size_t mask = (<size_t>1 << table.slot_bits) - 1
    for index in range(old_bytes // sizeof(uint64_t)):
        if old[index]:
            place = home_of(table, old[index] >> 32)
            while table.slots[place]:
                place = place + 1 & mask
            table.slots[place] = old[index]
    munmap(old, old_bytes)
    return 0


cdef inline Entry* entry_for(Table* table, uint32_t hash, Span key, Span spelling) except NULL:
    """Find or add the key's entry. A new one takes `spelling`."""
    cdef size_t mask = (<size_t>1 << table.slot_bits) - 1
    cdef size_t place = home_of(table, hash)
    cdef Entry* entry
    while table.slots[place]:
        if table.slots[place] >> 32 == hash:
            entry = <Entry*>resolve(table, <uint32_t>table.slots[place])
            if same_key(key_of(entry), key):
                return entry
        place = place + 1 & mask

    cdef uint32_t spelling_size = spelling.size
    cdef uint32_t reference = allocate(
        table, sizeof(Entry) + key.size + (4 + spelling.size if spelling.size else 0)
    )
    entry = <Entry*>resolve(table, reference)
    entry[0] = Entry(0, 0, 0, key.size)
    copy(<uint8_t*>(entry + 1), key)
    if spelling.size:
        entry.weight = SPELLED
        memcpy(<uint8_t*>(entry + 1) + key.size, &spelling_size, 4)
        copy(<uint8_t*>(entry + 1) + key.size + 4, spelling)
    table.slots[place] = <uint64_t>hash << 32 | reference
    table.items[table.entries] = SortItem(prefix_of(key), <Bytes>(entry + 1))
    table.entries += 1
    # Short probes matter while a table is small enough for them to be most of the work.
    if table.entries > mask // 4 * (2 if table.slot_bits < LARGE_SLOT_BITS else 3):
        double_slots(table)
    return entry


cdef inline int append_value(Table* table, Entry* entry, Span value) except -1:
    cdef Chunk* chunk = <Chunk*>resolve(table, entry.tail)
    cdef uint32_t reference, first
    cdef size_t capacity
    if entry.tail == 0 or chunk.size + value.size > chunk.capacity:
        capacity = min(2 * chunk.capacity + 16, LARGEST_CHUNK) if entry.tail else 0
        # Values too large to share a chunk get one that just fits.
        capacity = max(capacity - capacity % value.size, value.size) + 7 & ~(<size_t>7)
        reference = first = allocate(table, sizeof(Chunk) + capacity)
        if entry.tail:
            first, chunk.following = chunk.following, reference
        entry.tail = reference
        chunk = <Chunk*>resolve(table, reference)
        chunk[0] = Chunk(first, 0, 0, capacity)
    copy(<uint8_t*>(chunk + 1) + chunk.size, value)
    chunk.size += value.size
    chunk.count += 1
    return 0


cdef int sort_entries(Table* table) except -1:
    """Put the items in order. After this, the table can only be read through them."""
    cdef size_t spare_size = (table.entries + 1) * sizeof(SortItem)
    if spare_size <= slot_bytes(table):
        return sort_items(table.items, <SortItem*>table.slots, table.entries)
    munmap(table.slots, slot_bytes(table))
    table.slots = NULL
    cdef SortItem* spare = <SortItem*>map_pages(spare_size)
    try:
        return sort_items(table.items, spare, table.entries)
    finally:
        munmap(spare, spare_size)
