# Exact sums of machine-sized ints, and of ordinary floats and Decimals. sums.py adds the rest.
#
# Floats are kept as partial sums that do not overlap, by Shewchuk's method, as in math.fsum.
# Decimals are kept as one 128-bit integer, in units of the finest digit so far.

cdef enum:
    MAX_PARTIALS = 2100  # each covers at least one of a float's 2,098 bit positions
    LARGEST_EXPONENT = 1000
    FLOAT_BITS = 53
    WIDE_BITS = 125  # leaves room in 128 for a sign and for carries

cdef double LARGEST_PARTIAL = 1e280  # 2**63 of these cannot overflow
cdef int64_t EXACT_IN_FLOAT = 1LL << 53
cdef double LEAST_QUOTIENT = 1e-300  # below it, a float has fewer bits, and would be rounded twice

cdef extern from *:
    bint wide_add_overflows "__builtin_add_overflow"(int128_t, int128_t, int128_t*)
    bint wide_product_overflows "__builtin_mul_overflow"(int128_t, int128_t, int128_t*)


cdef inline bint scale_up(int128_t* number, int64_t digits) noexcept:
    """Multiply by 10**digits, if that is over 1. Return whether the result fits."""
    while digits > 0 and number[0]:
        if wide_product_overflows(number[0], 10, number):
            return False
        digits -= 1
    return True


@cython.final
cdef class Adder:
    cdef int64_t whole
    cdef int length
    cdef double[MAX_PARTIALS] partials
    cdef bint has_decimal
    cdef int128_t units
    cdef int64_t exponent
    cdef list others

    cdef int load(self, Span values) except -1:
        cdef int64_t whole, total
        cdef double number
        cdef Span text
        self.whole = self.length = self.units = self.has_decimal = 0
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
            elif values.data[0] == VALUE_DECIMAL:
                take_byte(&values)
                take_sized(&values, &text)
                if not self.add_decimal(text):
                    self.add_other(decimal_from_text(text))
            else:
                self.add_other(take_value(&values, 0))
        return 0

    cdef bint add_decimal(self, Span text) noexcept:
        """Return whether it could be added here."""
        cdef DecimalParts parts
        if not parse_decimal(text, &parts):
            return False
        if not -LARGEST_EXPONENT < parts.exponent < LARGEST_EXPONENT:
            return False
        if parts.negative and parts.coefficient == 0:  # a sum of nothing but these is -0
            return False
        cdef int64_t exponent = self.exponent if self.has_decimal else parts.exponent
        cdef int128_t total = self.units
        cdef int128_t addend = <int128_t>parts.coefficient * (-1 if parts.negative else 1)
        if not (
            scale_up(&total, exponent - parts.exponent)
            and scale_up(&addend, parts.exponent - exponent)
            and not wide_add_overflows(total, addend, &total)
        ):
            return False
        self.units, self.exponent, self.has_decimal = total, min(exponent, parts.exponent), True
        return True

    cdef object decimal(self):
        cdef uint128_t bits = <uint128_t>self.units
        return new_decimal(self.units < 0, -bits if self.units < 0 else bits, self.exponent)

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
        if self.has_decimal:
            put_value(out, self.decimal())
        if self.others is not None:
            for number in sums.compact(self.others):
                put_value(out, number)
        return 0

    cdef object finish(self, uint64_t count, bint is_mean):
        cdef int index
        cdef double quotient
        if self.others is None and not self.has_decimal:
            if self.length == 0:
                return <object>self.whole / <object>count if is_mean else self.whole
            if self.divide(count if is_mean else 1, &quotient):
                return quotient
        elif self.others is None and self.length == 0 and self.whole == 0:
            if not is_mean:
                return self.decimal()
            if self.units == <int64_t>self.units:
                return sums.short_mean(self.decimal(), count)
        cdef list numbers = [self.partials[index] for index in range(self.length)]
        numbers.append(self.whole)
        if self.has_decimal:
            self.add_other(self.decimal())
        if self.others is None and not is_mean and -EXACT_IN_FLOAT <= self.whole <= EXACT_IN_FLOAT:
            return fsum(numbers) + 0.0  # which turns -0.0 into 0.0
        return sums.finish(numbers + (self.others or []), <object>count if is_mean else None)

    cdef bint divide(self, uint64_t divisor, double* quotient) noexcept:
        """Divide the floats and ints, rounding once. Return whether their bits fit in 128."""
        cdef int index, exponent, unit
        cdef double largest = fabs(<double>self.whole)
        for index in range(self.length):
            largest = max(largest, fabs(self.partials[index]))
        frexp(largest, &unit)
        unit -= WIDE_BITS
        if self.whole and unit > 0:
            return False
        cdef int128_t total = <int128_t>(<uint128_t>self.whole << -unit) if self.whole else 0
        cdef int64_t digits
        for index in range(self.length):
            digits = <int64_t>(frexp(self.partials[index], &exponent) * (1LL << FLOAT_BITS))
            if digits:
                exponent += trailing_zeros(digits) - FLOAT_BITS
                digits >>= trailing_zeros(digits)
                if exponent < unit:
                    return False
                total += <int128_t>(<uint128_t>digits << exponent - unit)
        cdef uint128_t size = <uint128_t>(-total if total < 0 else total)
        cdef uint128_t rounded_down = size // divisor
        if size and rounded_down >> FLOAT_BITS + 2 == 0:
            return False
        # A last bit that stands for the remainder makes the conversion round as the quotient would.
        quotient[0] = ldexp(<double>(rounded_down | (rounded_down * divisor != size)), unit)
        if total < 0:
            quotient[0] = -quotient[0]
        return size == 0 or fabs(quotient[0]) > LEAST_QUOTIENT
