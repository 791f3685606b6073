# Memory for tables, straight from the system.

from posix.mman cimport MAP_ANON, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap

cdef extern from *:
    """
    #include <sys/mman.h>
    static inline void prefer_huge_pages(void* start, size_t size) {
    #ifdef MADV_HUGEPAGE
        madvise(start, size, MADV_HUGEPAGE);
    #endif
    }
    #ifndef MAP_NORESERVE
    #define MAP_NORESERVE 0
    #endif
    """
    void prefer_huge_pages(void*, size_t)
    enum: MAP_NORESERVE

cdef enum:
    PAGE_BYTES = 4096
    SMALL_PAGES_BYTES = 1 << 20
    MOST_KEPT_BYTES = 128 << 20

# Clearing new pages is a twentieth of a map task, so one task leaves its arena to the next.
cdef Span kept_arena = span(NULL, 0)


cdef void* map_pages(size_t size) except NULL:
    """Map zeroed memory, which costs nothing until it is touched and goes back whole when freed."""
    cdef void* pages = mmap(
        NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0
    )
    if pages == MAP_FAILED:
        raise MemoryError
    # Random access to a large table misses the TLB as much as the cache. A small one stays small.
    if size > SMALL_PAGES_BYTES:
        prefer_huge_pages(<uint8_t*>pages + SMALL_PAGES_BYTES, size - SMALL_PAGES_BYTES)
    return pages


cdef void* map_touched_pages(size_t size) except NULL:
    """Prepare memory that is read before it is written, which would cost each page two faults."""
    cdef uint8_t* pages = <uint8_t*>map_pages(size)
    cdef size_t page
    for page in range(size // PAGE_BYTES):
        pages[page * PAGE_BYTES] = 0
    return pages


cdef uint8_t* take_arena(size_t size) except NULL:
    """Return an arena, which may hold an earlier task's bytes."""
    if kept_arena.size != size:
        drop_kept_arena()
        return <uint8_t*>map_pages(size)
    kept_arena.size = 0
    return <uint8_t*>kept_arena.data


cdef void leave_arena(uint8_t* arena, size_t size, size_t used) noexcept:
    drop_kept_arena()
    kept_arena.data, kept_arena.size = arena, size
    if used > MOST_KEPT_BYTES:
        drop_kept_arena()


cdef void drop_kept_arena() noexcept:
    if kept_arena.size:
        munmap(<void*>kept_arena.data, kept_arena.size)
        kept_arena.size = 0
