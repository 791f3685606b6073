"""Random keys and values that lean towards the edges of their encodings."""

import math
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction

EDGE_INTS = [
    sign * (2**bits + step)
    for sign in (1, -1)
    for bits in (0, 7, 8, 16, 32, 53, 56, 63, 64, 72, 2048)
    for step in (-1, 0, 1)
]
EDGE_FLOATS = [0.0, -0.0, 5e-324, -5e-324, 1e-300, 0.5, -0.5, 255.5, -256.5, 1.0, 2.0**53, 1e18]
EDGE_FLOATS += [-1e18, 2.0**63, -(2.0**63), 1.7e308, -1.7e308, math.inf, -math.inf, math.nan]
LETTERS = ["a", "b", "\0", "\x01", "\t", "\n", "\r", "\\", "\xff", "é", "\uffff", "😀"]


def text(chance, letters=(*LETTERS, "\ud800")):
    prefix = chance.choice(["", "", "", "a" * 5, "a" * 6, "a" * 13, "a" * 70])
    return prefix + "".join(chance.choices(letters, k=chance.randrange(4)))


def moment(chance):
    base = chance.choice(
        [datetime.min, datetime(2024, 3, 31, 1), datetime.max - timedelta(hours=2)]
    )
    zone = chance.choice([None, UTC, timezone(timedelta(hours=1)), timezone(timedelta(hours=-1))])
    return (base + timedelta(hours=chance.randrange(3))).replace(tzinfo=zone)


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
    ]
    if depth < 2 and chance.random() < 0.3:
        return tuple(key(chance, depth + 1, letters) for _ in range(chance.randrange(3)))
    return chance.choice(makers)()


def value(chance, depth=0):
    if depth < 6 and chance.random() < 0.35:
        items = [value(chance, depth + 1) for _ in range(chance.randrange(3))]
        return chance.choice([items, tuple(items), dict(enumerate(items))])
    return chance.choice([key(chance), key(chance), Decimal("1.50"), frozenset([1])])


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
        case str():
            return 3, item
        case bytes():
            return 4, item
        case datetime():
            return 6 if item.tzinfo is None else 7, item
        case date():
            return 5, item
    return 8, tuple(map(order_of, item))


def mangled(data, chance):
    """Return the data with a few bytes changed, dropped, repeated or moved, or its end cut off."""
    for _ in range(chance.randrange(1, 4)):
        at, other, size = (chance.randrange(len(data) + 1) for _ in range(3))
        noise = bytes([chance.choice(b'0159"[]{},:$\n\0\xff')])
        middle = chance.choice([noise, chance.randbytes(1), b"", data[other : other + size % 20]])
        data = data[:at] + middle + data[at + chance.choice([0, 1, 1, 1, 8, len(data)]) :]
    return data
