# Exact sums of machine-sized ints and ordinary floats. sums.py adds whatever else there is.
#
# Floats are kept as partial sums that do not overlap, by Shewchuk's method, as in math.fsum.

cdef enum:
    MAX_PARTIALS = 2100  # each covers at least one of a float's 2,098 bit positions

cdef double LARGEST_PARTIAL = 1e280  # 2**63 of these cannot overflow
cdef int64_t EXACT_IN_FLOAT = 1LL << 53


@cython.final
cdef class Adder:
    cdef int64_t whole
    cdef int length
    cdef double[MAX_PARTIALS] partials
    cdef list others

    cdef int load(self, Span values) except -1:
        cdef int64_t whole, total
        cdef double number
        self.whole = self.length = 0
        self.others = None
        while values.size:
            if values.data[0] == VALUE_INT:
                take_byte(&values)
                take_int(&values, &whole)
                if add_overflows(self.whole, whole, &total):
                    self.add_other(whole)
                else:
                    self.whole = total
            elif values.data[0] == VALUE_FLOAT:
                take_byte(&values)
                take_float(&values, &number)
                if fabs(number) < LARGEST_PARTIAL:
                    self.add_float(number)
                else:
                    self.add_other(number)
            else:
                self.add_other(take_value(&values, 0))
        return 0

    cdef int add_other(self, number) except -1:
        if self.others is None:
            self.others = []
        self.others.append(number)
        return 0

    cdef void add_float(self, double number) noexcept:
        cdef int index, kept = 0
        cdef double partial, total, error
        for index in range(self.length):
            partial = self.partials[index]
            if fabs(number) < fabs(partial):
                number, partial = partial, number
            total = number + partial
            error = partial - (total - number)
            if error != 0:
                self.partials[kept] = error
                kept += 1
            number = total
        self.partials[kept] = number
        self.length = kept + 1

    cdef int store(self, Buffer* out) except -1:
        """Write a few values that have the same exact sum."""
        cdef int index
        if self.whole:
            put_int_value(out, self.whole)
        for index in range(self.length):
            put_float_value(out, self.partials[index])
        if self.others is not None:
            for number in sums.compact(self.others):
                put_value(out, number)
        return 0

    cdef object finish(self, divisor):
        cdef int index
        if self.others is None and self.length == 0:
            return self.whole if divisor is None else <object>self.whole / divisor
        cdef list numbers = [self.partials[index] for index in range(self.length)]
        numbers.append(self.whole)
        if self.others is not None:
            return sums.finish(numbers + self.others, divisor)
        if divisor is None and -EXACT_IN_FLOAT <= self.whole <= EXACT_IN_FLOAT:
            return fsum(numbers) + 0.0  # which turns -0.0 into 0.0
        return sums.finish(numbers, divisor)
