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
    cdef Member next_folded

    cdef inline bint put_plain_summand(self, Buffer* out, value) except -1:
        """Write the part for a dict's float or machine-sized int, and return whether it had one.

        No bad value gets this far, so the caller needs no `try`, which is slow to enter.
        """
        cdef int64_t whole = 0
        if not (self.fold == SUM or self.fold == MEAN) or self.field is None:
            return False
        cdef PyObject* cell = NULL
        if PyDict_CheckExact(value):
            cell = PyDict_GetItemWithError(value, self.field)
        cdef bint is_float = cell != NULL and PyFloat_CheckExact(<object>cell)
        if not (is_float or (cell != NULL and read_int64(<object>cell, &whole))):
            return False
        put_part_of(out, self.number, 1, span(NULL, 0))
        cdef size_t start = out.size
        if is_float:
            put_float_value(out, PyFloat_AsDouble(<object>cell))
        else:
            put_int_value(out, whole)
        out.data[start - 1] = out.size - start  # the size of its states, which takes one byte
        return True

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
    # Those that have states of their own. A chain is quicker to walk than a list.
    cdef Member first_folded
    cdef list tallied
    cdef dict blank  # copying a dict is quicker than growing one

    def __init__(self, members, open_scratch, Adder adder):
        cdef Member member, last_folded = None
        room = max(GROUP_BYTES // len(members), LEAST_MEMBER_BYTES)
        self.all, self.tallied, self.blank = [], [], {}
        for number, (name, field, aggregator, source) in enumerate(members):
            member = Member()
            member.name, member.field, member.aggregator = name, field, aggregator
            member.fold = aggregator.fold
            member.number = number
            if source == number:
                member.states = Group(Grouping(aggregator=aggregator), open_scratch, adder, room)
                if is_tallied(member.fold):
                    self.tallied.append(member)
                elif last_folded is None:
                    self.first_folded = last_folded = member
                else:
                    last_folded.next_folded = member
                    last_folded = member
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
        cdef Member member = self.first_folded
        while member is not None:
            member.states.clear()
            member = member.next_folded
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
        cdef Member member = self.first_folded
        while member is not None:
            if member.states.weight > 1:
                member.states.shrink()
            if member.states.weight:
                put_part_of(out, member.number, member.states.weight, contents(&member.states.data))
            member = member.next_folded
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
