# The members of an Aggregate. Each has a Group of its own for its states.

cdef enum:
    LEAST_MEMBER_BYTES = 4096


cdef inline bint is_plain_number(value) noexcept:
    return PyFloat_CheckExact(value) or PyLong_CheckExact(value) or Py_TYPE(value) == DECIMAL_TYPE


cdef inline int put_part_of(Buffer* out, size_t member, uint64_t weight, Span states) except -1:
    put_varint(out, member)
    put_varint(out, weight)
    return put_sized(out, states)


@cython.final
cdef class Member:
    cdef object name, field, aggregator
    cdef Fold fold
    cdef size_t number
    cdef Group states  # which may be an earlier member's, or None for a count of all the values

    cdef inline object cell_in(self, value):
        cdef PyObject* found
        if self.field is not None and PyDict_CheckExact(value):
            found = PyDict_GetItemWithError(value, self.field)
            if found != NULL and is_plain(<object>found, 0):
                return <object>found
        elif self.field is None and is_plain(value, 0):
            return value
        return fields.cell_in(value, self.field)


@cython.final
cdef class Members:
    cdef list all
    cdef list folded, tallied  # those that have states of their own
    cdef dict blank  # copying a dict is quicker than growing one

    def __init__(self, members, open_scratch, Adder adder):
        cdef Member member
        room = max(GROUP_BYTES // len(members), LEAST_MEMBER_BYTES)
        self.all, self.folded, self.tallied, self.blank = [], [], [], {}
        for number, (name, field, aggregator, source) in enumerate(members):
            member = Member()
            member.name, member.field, member.aggregator = name, field, aggregator
            member.fold = aggregator.fold
            member.number = number
            if source == number:
                member.states = Group(Grouping(aggregator=aggregator), open_scratch, adder, room)
                (self.tallied if is_tallied(member.fold) else self.folded).append(member)
            elif source is not None:
                member.states = self.states_of(source)
            self.all.append(member)
            self.blank[name] = None

    cdef inline Group states_of(self, uint64_t number):
        cdef Group states = (<Member>PyList_GetItem(self.all, number)).states
        if states is None:
            malformed()
        return states

    cdef void clear(self) noexcept:
        cdef Member member
        for member in self.folded:
            member.states.clear()
        for member in self.tallied:
            member.states.clear()

    cdef int extend(self, Span parts) except -1:
        cdef uint64_t number, weight
        cdef Span states
        while parts.size:
            take_varint(&parts, &number)
            take_varint(&parts, &weight)
            take_sized(&parts, &states)
            self.states_of(number).extend(states, weight)
        return 0

    cdef int store(self, Buffer* out) except -1:
        cdef Member member
        for member in self.folded:
            if member.states.weight > 1:
                member.states.shrink()
            if member.states.weight:
                put_part_of(out, member.number, member.states.weight, contents(&member.states.data))
        return 0

    cdef dict result(self, uint64_t count):
        cdef Member member = None
        cdef dict results = self.blank.copy()
        try:
            for member in self.all:
                if member.states is None:
                    results[member.name] = count
                elif member.states.weight or member.states.tallied:
                    results[member.name] = member.states.result_by(member.fold, member.aggregator)
                else:
                    results[member.name] = member.aggregator.finish_empty()
        except Exception as error:
            fields.note_member(error, member.name)
            raise
        return results
