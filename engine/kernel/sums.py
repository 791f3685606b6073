"""Sums that are exact until one final rounding, so that the order of adding cannot matter."""

import decimal
import math
from collections.abc import Iterable
from datetime import timedelta
from fractions import Fraction
from typing import Any

from cartwheel.engine.errors import PluginError, brief, type_name
from cartwheel.engine.kernel import array_sums
from cartwheel.engine.kernel.scalars import plain_scalar
from cartwheel.model.limits import LIMITS


def _context(digits: int) -> decimal.Context:
    """State every setting, since a plugin may change the thread's context and the default one."""
    exponents = (decimal.MIN_EMIN, decimal.MAX_EMAX)
    return decimal.Context(digits, decimal.ROUND_HALF_EVEN, *exponents, clamp=0, traps=[])


EXACT = _context(decimal.MAX_PREC)
_LEAST_MEAN_DIGITS = 28  # as in Python's default context
# For the native kernel, where it knows that a total has no more digits than that
short_mean = _context(_LEAST_MEAN_DIGITS).divide
_OTHER_NUMBERS = (Fraction, decimal.Decimal, timedelta)
_FLOAT_SCALE = 1074  # every float is a whole multiple of 2**-1074


def summand(value: object) -> Any:
    """Return the value as a number that can be summed exactly."""
    if array_sums.is_array(value):
        return array_sums.checked(value)
    # pandas' Timedeltas stay so, since their mean has nanoseconds.
    number = value if isinstance(value, timedelta) else plain_scalar(value)
    if type(number) not in (bool, int, float) and not isinstance(number, _OTHER_NUMBERS):
        raise PluginError(
            f"Sum and Mean add numbers, but got the {type_name(value)} {brief(value)}. "
            "Convert it in Map, or write your own Reduce"
        )
    return int(number) if isinstance(number, bool) else number


class _Total:
    def __init__(self, numbers: Iterable[Any]) -> None:
        self.rational: int | Fraction = 0
        self.odd_float: float | None = None  # 0.0 once a float is seen; or an infinity, or NaN
        self.decimal: decimal.Decimal | None = None
        self.time: timedelta | None = None
        self.arrays: list[Any] = []
        scaled_floats = 0
        for number in numbers:
            if isinstance(number, float):
                finite = math.isfinite(number)
                self.odd_float = (self.odd_float or 0.0) + (0.0 if finite else number)
                if finite:
                    top, bottom = number.as_integer_ratio()
                    scaled_floats += top << _FLOAT_SCALE + 1 - bottom.bit_length()
            elif isinstance(number, decimal.Decimal):
                check_range(number)
                self.decimal = number if self.decimal is None else EXACT.add(self.decimal, number)
            elif isinstance(number, timedelta):
                self.time = number + (self.time or timedelta())
            elif array_sums.is_array(number):
                self.arrays.append(number)
            else:
                self.rational += number
        if scaled_floats:
            self.rational += Fraction(scaled_floats, 1 << _FLOAT_SCALE)


def check_range(number: decimal.Decimal) -> None:
    if abs(number.adjusted()) > LIMITS.decimal_sum_digits:
        raise PluginError(
            f"Sum and Mean add Decimals exactly, so their exponents may be at most "
            f"{LIMITS.decimal_sum_digits} either way, unlike that of {brief(number)}. Use floats"
        )


def compact(numbers: Iterable[Any]) -> list[Any]:
    """Return a few numbers that can stand for these in any later sum."""
    total = _Total(numbers)
    parts = (total.rational, total.odd_float, total.decimal, total.time)
    arrays = array_sums.compact(total.arrays) if total.arrays else []
    return [part for part in parts if part is not None] + arrays


def finish(numbers: Iterable[Any], divisor: int | None = None) -> Any:
    """Return their sum or, given how many values they stand for, their mean."""
    total = _Total(numbers)
    exact: Any = total.rational
    if total.arrays:
        if exact or (total.odd_float, total.decimal, total.time) != (None, None, None):
            raise PluginError("arrays cannot be added to single numbers. Emit one kind")
        return array_sums.finish(total.arrays, lambda column: finish(column, divisor))
    if total.time is not None:
        if exact or total.odd_float is not None or total.decimal is not None:
            raise PluginError("timedeltas cannot be added to numbers. Emit one kind")
        exact = total.time
    elif total.decimal is not None:
        if total.odd_float is not None or isinstance(exact, Fraction):
            raise PluginError("Decimals cannot be added to floats or Fractions. Emit one kind")
        exact = EXACT.add(total.decimal, exact) if exact else total.decimal
        if divisor is not None:
            digits = max(_LEAST_MEAN_DIGITS, len(exact.as_tuple().digits))
            return _context(digits).divide(exact, divisor)
    elif total.odd_float is not None:
        return total.odd_float or _rounded(Fraction(exact, divisor or 1))
    return exact if divisor is None else exact / divisor


def _rounded(exact: Fraction) -> float:
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
