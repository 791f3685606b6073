# A stable radix sort of byte strings, most significant byte first.
#
# Each item caches seven bytes of its string, so most passes never leave the item array.

cdef struct SortItem:
    uint64_t prefix  # seven bytes from the current depth, then min(bytes left, 8)
    Bytes string  # its length is the uint32 just before it

cdef struct SortRange:
    size_t start
    size_t length
    size_t depth

cdef enum:
    FEW_ITEMS = 32
    PREFETCH_ITEMS = 16


cdef inline Span string_from(Bytes string, size_t depth) noexcept:
    return span(string + depth, load_up_to_8(string - 4, 4) - depth)


cdef inline uint64_t prefix_of(Span string) noexcept:
    cdef uint64_t head = swap_bytes(load_up_to_8(string.data, string.size))
    return head & ~(<uint64_t>0xFF) | min(string.size, 8)


cdef inline bint prefix_is_whole(uint64_t prefix) noexcept:
    return prefix & 0xFF < 8


cdef void load_prefixes(SortItem* items, size_t length, size_t depth) noexcept:
    cdef size_t index
    for index in range(min(length, PREFETCH_ITEMS)):
        prefetch(items[index].string + depth)
    for index in range(length):
        if index + PREFETCH_ITEMS < length:
            prefetch(items[index + PREFETCH_ITEMS].string + depth)
        items[index].prefix = prefix_of(string_from(items[index].string, depth))


cdef void insertion_sort(SortItem* items, size_t length) noexcept:
    cdef size_t index, hole
    cdef SortItem item
    for index in range(1, length):
        item = items[index]
        hole = index
        while hole and item.prefix < items[hole - 1].prefix:
            items[hole] = items[hole - 1]
            hole -= 1
        items[hole] = item


cdef inline int push_range(Buffer* stack, size_t start, size_t length, size_t depth) except -1:
    cdef SortRange work = SortRange(start, length, depth)
    return put(stack, span(<Bytes>&work, sizeof(SortRange))) if length > 1 else 0


cdef int split_few(SortItem* items, SortRange work, Buffer* stack) except -1:
    """Sort by prefix, and leave each series of tied prefixes to be sorted further."""
    cdef size_t index, first = 0
    insertion_sort(items, work.length)
    for index in range(1, work.length + 1):
        if index == work.length or items[index].prefix != items[first].prefix:
            push_range(stack, work.start + first, index - first, work.depth)
            first = index
    return 0


cdef int split_by_byte(
    SortItem* items, SortItem* spare, SortRange work, int shift, Buffer* stack
) except -1:
    cdef size_t[256] places
    cdef size_t index, count, place = 0
    cdef uint8_t byte
    memset(places, 0, sizeof(places))
    for index in range(work.length):
        places[<uint8_t>(items[index].prefix >> shift)] += 1
    for index in range(256):
        count = places[index]
        push_range(stack, work.start + place, count, work.depth)
        places[index] = place
        place += count
    for index in range(work.length):
        byte = <uint8_t>(items[index].prefix >> shift)
        spare[places[byte]] = items[index]
        places[byte] += 1
    memcpy(items, spare, work.length * sizeof(SortItem))
    return 0


cdef int sort_items(SortItem* everything, SortItem* spare, size_t length) except -1:
    """Sort items whose prefixes are loaded for depth 0. `spare` has room for as many."""
    # A stack of our own, since keys that share megabytes would overflow C's.
    cdef Buffer stack = Buffer(NULL, 0, 0)
    cdef SortRange work
    cdef SortItem* items
    cdef uint64_t differing
    cdef size_t index
    try:
        push_range(&stack, 0, length, 0)
        while stack.size:
            stack.size -= sizeof(SortRange)
            work = (<SortRange*>(stack.data + stack.size))[0]
            items = everything + work.start
            differing = 0
            for index in range(work.length):
                differing |= items[index].prefix ^ items[0].prefix
            if differing and work.length <= FEW_ITEMS:
                split_few(items, work, &stack)
            elif differing:
                split_by_byte(items, spare, work, (63 - leading_zeros(differing)) & ~7, &stack)
            elif not prefix_is_whole(items[0].prefix):
                load_prefixes(items, work.length, work.depth + 7)
                push_range(&stack, work.start, work.length, work.depth + 7)
    finally:
        free(stack.data)
    return 0
