"""Quantiles of sorted values, interpolated linearly between the two nearest."""

import math
from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from operator import itemgetter
from typing import Any

from cartwheel.engine.errors import PluginError, brief, type_name
from cartwheel.engine.kernel import sums
from cartwheel.engine.kernel.grouping import Tally
from cartwheel.engine.kernel.scalars import is_nan, plain_scalar, what_would_be_lost

_MICROSECOND = timedelta(microseconds=1)


def measure(value: object) -> int | float | Decimal | timedelta:
    """Return the value in a built-in type that can be ordered and interpolated."""
    plain = plain_scalar(value)
    if type(plain) not in (bool, int, float, Decimal, timedelta):
        advice = what_would_be_lost(value) or "Convert it, or leave it out, in Map"
        raise PluginError(
            "Quantile takes ints, floats, Decimals or timedeltas, "
            f"but got the {type_name(value)} {brief(value)}. {advice}"
        )
    return int(plain) if isinstance(plain, bool) else plain


def quantile(q: float, tallies: Sequence[Tally], count: int) -> Any:
    """Return the quantile of `count` values, which need not fit in memory."""
    kinds = set(map(type, map(itemgetter(0), tallies)))
    if timedelta in kinds and len(kinds) > 1:
        raise PluginError("Quantile cannot compare timedeltas with numbers. Emit one kind")
    if Decimal in kinds and float in kinds:
        raise PluginError("Quantile cannot interpolate between Decimals and floats. Emit one kind")
    greatest = tallies[-1][0]
    if is_nan(greatest):
        return greatest
    if kinds <= {int, float}:
        rank, share = divmod((count - 1) * q, 1)
        return _between_floats(*_neighbours(tallies, int(rank)), share)
    # Here 0.95 means just that, and not the float that is nearest to it.
    whole, exact_share = sums.EXACT.divmod(sums.EXACT.multiply(count - 1, Decimal(repr(q))), 1)
    low, high = _neighbours(tallies, int(whole))
    if timedelta in kinds:
        return low + round((high - low) // _MICROSECOND * Fraction(exact_share)) * _MICROSECOND
    return _between_decimals(Decimal(low), Decimal(high), sums.EXACT.normalize(exact_share))


def _neighbours(tallies: Sequence[Tally], rank: int) -> tuple[Any, Any]:
    """Return the value at this place in the order, and the next one if there is any."""
    unread = iter(tallies)
    low, times = next(unread)
    while rank >= times:
        rank -= times
        low, times = next(unread)
    return low, low if rank + 1 < times else next(unread, (low,))[0]


def _between_floats(low: float, high: float, share: float) -> float:
    """These are NumPy's steps, so the result has its very bits, unless that one overflows."""
    if share == 0 or low == high:
        return low + 0.0
    gap = high - low
    if math.isinf(gap):
        return low * (1 - share) + high * share
    return low + gap * share if share < 0.5 else high - gap * (1 - share)


def _between_decimals(low: Decimal, high: Decimal, share: Decimal) -> Decimal:
    if share == 0 or low == high:
        return low
    sums.check_range(low)
    sums.check_range(high)
    exact = sums.EXACT
    return exact.add(exact.multiply(low, exact.subtract(1, share)), exact.multiply(high, share))
