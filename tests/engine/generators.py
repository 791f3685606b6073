"""Random keys and values that lean towards the edges of their encodings."""

import dataclasses
import enum
import math
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

EDGE_INTS = [
    sign * (2**bits + step)
    for sign in (1, -1)
    for bits in (0, 7, 8, 16, 32, 53, 56, 63, 64, 72, 2048)
    for step in (-1, 0, 1)
]
EDGE_FLOATS = [0.0, -0.0, 5e-324, -5e-324, 1e-300, 0.5, -0.5, 255.5, -256.5, 1.0, 2.0**53, 1e18]
EDGE_FLOATS += [-1e18, 2.0**63, -(2.0**63), 1.7e308, -1.7e308, math.inf, -math.inf, math.nan]
LETTERS = ["a", "b", "\0", "\x01", "\t", "\n", "\r", "\\", "\xff", "é", "\uffff", "😀"]
EDGE_DECIMALS = ["-0", "0E+999999999", "1.10", "1.1", "0.1", "-0.1", "0.50", "1E+2", "NaN", "-sNaN"]
EDGE_DECIMALS += ["Infinity", "-Infinity", "1E-999999999", "-1E-999999999", "1E+999", "-1E-18"]
EDGE_DELTAS = [timedelta.min, timedelta.max, timedelta(), timedelta(0, 0, -1), timedelta(1, 1, 1)]
ZONES = [None, UTC, timezone(timedelta(hours=1)), timezone(timedelta(hours=-1))]


class Visit(NamedTuple):
    user: Any
    page: Any


@dataclasses.dataclass
class Order:
    item: Any
    price: Any


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: Any
    y: Any


class Suit(enum.Enum):
    HEARTS = "a"
    SPADES = (1, 0.5)


def text(chance, letters=(*LETTERS, "\ud800")):
    prefix = chance.choice(["", "", "", "a" * 5, "a" * 6, "a" * 13, "a" * 70])
    return prefix + "".join(chance.choices(letters, k=chance.randrange(4)))


def moment(chance):
    base = chance.choice(
        [datetime.min, datetime(2024, 3, 31, 1), datetime.max - timedelta(hours=2)]
    )
    zone = chance.choice([*ZONES, ZoneInfo("Etc/GMT-1")])
    later = base + timedelta(hours=chance.randrange(3))
    return later.replace(tzinfo=zone, fold=chance.random() < 0.1)


def clock(chance):
    fields = chance.choice([(0,), (1,), (2,), (22, 59, 59, 999_999), (23, 59, 59, 999_999)])
    zone = chance.choice([*ZONES, ZoneInfo("Europe/Berlin")])
    return time(*fields, tzinfo=zone, fold=chance.random() < 0.1)


def decimal(chance):
    """Return a Decimal that often equals, or only just misses, an int or a float of the others."""
    digits = chance.choice([1, 2, 15, 16, 17, 38, 39])
    near = chance.choice([*EDGE_INTS, *EDGE_FLOATS[:-3], 0.1, -0.1, 1.1, 0.25, -2.75])
    places = chance.choice([1, 15, 17, 30, 400])
    nudged = round(Fraction(near) * 10**places) + chance.randrange(-1, 2)
    any_digits = chance.randrange(-(10**digits), 10**digits)
    spellings = [
        chance.choice(EDGE_DECIMALS),
        near,
        f"{nudged}E-{places}",
        f"{any_digits}E{chance.randrange(-20, 2)}",
    ]
    return Decimal(chance.choice(spellings))


def key(chance, depth=0, letters=(*LETTERS, "\ud800")):
    makers = [
        lambda: chance.choice([None, True, False]),
        lambda: chance.randrange(-3, 4),
        lambda: chance.randrange(-12, 12) / 4,
        lambda: chance.choice(EDGE_INTS),
        lambda: chance.choice(EDGE_FLOATS),
        lambda: text(chance, letters),
        lambda: text(chance, letters),
        lambda: bytes(chance.choices([0, 1, 97, 254, 255], k=chance.randrange(4))),
        lambda: date.fromordinal(chance.choice([1, 255, 256, 738_000, date.max.toordinal()])),
        lambda: moment(chance),
        lambda: clock(chance),
        lambda: decimal(chance),
        lambda: decimal(chance),
        lambda: chance.choice(EDGE_DELTAS),
        lambda: UUID(int=chance.choice([0, 255, 2**64 - 1, 2**64, 2**127, 2**128 - 1])),
    ]
    if depth < 2 and chance.random() < 0.3:
        items = tuple(key(chance, depth + 1, letters) for _ in range(chance.randrange(3)))
        return Visit(*items) if len(items) == 2 and chance.random() < 0.3 else items
    return chance.choice(makers)()


def value(chance, depth=0):
    if depth < 6 and chance.random() < 0.35:
        items = [value(chance, depth + 1) for _ in range(chance.randrange(3))]
        records = [kind(*items) for kind in (Visit, Order, Point) if len(items) == 2]
        return chance.choice([items, tuple(items), dict(enumerate(items)), *records])
    others = [
        frozenset([1]),
        {2},
        Suit.SPADES,
        np.float32(0.5),
        np.eye(2),
        {"a": 1},
        Fraction(1, 3),
    ]
    return chance.choice([key(chance), key(chance), chance.choice(others)])


def amount(chance):
    """Return a Decimal or an int to sum. Some of their sums do not fit 128 bits."""
    digits = chance.choice([1, 5, 5, 37, 38, 39])
    exponent = chance.choice([-2, -2, -2, 0, 3, -30, -1200])
    number = Decimal(f"{chance.randrange(-(10**digits), 10**digits)}E{exponent}")
    return chance.choice([number] * 8 + [Decimal("-0.0"), 7])


def number(chance):
    return chance.choice(
        [
            chance.randrange(-5, 5),
            chance.choice([True, 2**62, 2**63 - 1, -(2**63), 2**70]),
            chance.random() * 10 ** chance.randrange(-20, 20) * chance.choice([1, -1]),
            chance.choice([0.1, -0.0, 1e300, -1e300, 5e-324, Fraction(1, 3)]),
        ]
    )


def order_of(item):
    """Return a key's place in the documented order, without using its encoding."""
    match item:
        case None:
            return (0,)
        case int() | float():
            return (2,) if item != item else (1, item)
        case Decimal():
            return (2,) if item.is_nan() else (1, item)
        case str():
            return 3, item
        case bytes():
            return 4, item
        case datetime():
            return 6 if item.tzinfo is None else 7, item
        case date():
            return 5, item
        case time():
            return 8 if item.utcoffset() is None else 9, item
        case timedelta():
            return 10, item
        case UUID():
            return 11, item
    return 12, tuple(map(order_of, item))


def mangled(data, chance):
    """Return the data with a few bytes changed, dropped, repeated or moved, or its end cut off."""
    for _ in range(chance.randrange(1, 4)):
        at, other, size = (chance.randrange(len(data) + 1) for _ in range(3))
        noise = bytes([chance.choice(b'0159"[]{},:$\n\0\xff')])
        middle = chance.choice([noise, chance.randbytes(1), b"", data[other : other + size % 20]])
        data = data[:at] + middle + data[at + chance.choice([0, 1, 1, 1, 8, len(data)]) :]
    return data
