# Remembers what a Python function gave for an object, such as a class or a time zone.

cdef enum:
    MEMO_ENTRIES = 4096


@cython.final
cdef class Memo:
    """Goes by identity, since hashing these objects may be slow, or may not be possible."""

    cdef object function
    cdef dict entries  # each holds its object, so that no other can have that address
    cdef object last_item, last_result

    def __init__(self, function):
        self.function = function
        self.entries = {}
        self.last_item = object()

    cdef inline object get(self, item):
        return self.last_result if item is self.last_item else self.look_up(item)

    cdef object look_up(self, item):
        address = <size_t><void*>item
        entry = self.entries.get(address)
        if entry is None:
            entry = item, self.function(item)
            if len(self.entries) >= MEMO_ENTRIES:
                self.entries.clear()
            self.entries[address] = entry
        self.last_item, self.last_result = <tuple>entry
        return (<tuple>entry)[1]
