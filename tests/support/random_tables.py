"""Random schemas, and random rows for them, with the values that formats tend to get wrong."""

import dataclasses
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

# Of no module, so that they are pickled whole and a job need not bring the tests along
Colour = Enum("Colour", {"RED": "red", "ODD": 'a, "b"'}, module="__main__")
Level = IntEnum("Level", {"LOW": -1, "HIGH": 1000}, module="__main__")

_PIECES = [
    *"aZ09 ,;|\t\n\r\"'\\=-#{[<&é€😀\0\x1b\x85\xa0\u2028\ufeff",
    *("\r\n", "\\n", "\\N", '\\"', '""', "NA", "null", "true", "007", "1e5", "2024-01-02"),
    *("=1+1", "_x0041_", "<r>", "</r>", "http://a.b", "sep=;"),
]
_NAMES = ["id", "when", "key", "value", "key_1", "Total", "größe", "a_b", "select", "x9"]
_ODD_NAMES = ["two words", "a,b", 'say "x"', "a.b", "=1", "1", "line\nbreak", "back\\slash", "😀"]
_ZONES = [UTC, timezone(timedelta(hours=5, minutes=45)), timezone(timedelta(hours=-8))]


@dataclass(frozen=True)
class Kind:
    """A column's type. `hint` declares it, and `draw` makes a value from a `random.Random`."""

    name: str
    hint: Any
    draw: Callable[[Any], Any]
    # A struct's fields, a list's "item", or a map's "key" and "value"
    parts: dict[str, "Kind"] = dataclasses.field(default_factory=dict)
    is_optional: bool = False

    @property
    def annotation(self):
        return self.hint | None if self.is_optional else self.hint

    def value(self, random):
        return None if self.is_optional and random.random() < 0.3 else self.draw(random)

    def __repr__(self):
        return f"{self.name}{self.parts or ''}{'?' * self.is_optional}"


def _int(random, bits=63):
    size = 1 << random.randint(0, bits)
    return random.choice([size - 1, -size, random.randrange(-size, size)])


def _float(random):
    (any_bits,) = struct.unpack("d", random.randbytes(8))
    usual = [0.0, -0.0, 1.0, 1e16, 5e-324, random.random(), round(random.uniform(-99, 99), 3)]
    return random.choice([*usual, any_bits if math.isfinite(any_bits) else 0.1])


def _decimal(random):
    return Decimal(f"{_int(random, 56)}E{random.choice([0, -2, -2, -3, -9, 2])}")


def _text(random):
    return "".join(random.choices(_PIECES, k=random.choice([0, 1, 1, 2, 3, 9])))


def _date(random):
    near = date(random.choice([1900, 1969, 2024]), 1, 1) + timedelta(random.randrange(-9, 400))
    return random.choice([near, near, date.fromordinal(random.randrange(9, 3_652_000))])


def _time(random):
    fraction = random.choice([0, 1000 * random.randrange(1000), random.randrange(10**6)])
    clock = time(random.randrange(24), random.randrange(60), random.randrange(60), fraction)
    return random.choice([time(), clock, clock, clock])


def _datetime(random):
    return datetime.combine(_date(random), _time(random))


def _aware(random):
    moment = _datetime(random)
    if 1970 < moment.year < 2030:
        return moment.replace(tzinfo=UTC).astimezone(ZoneInfo("Europe/Paris"))
    return moment.replace(tzinfo=random.choice(_ZONES))


def _timedelta(random):
    return _int(random, 30) * random.choice(
        [timedelta(0, 1), timedelta(0, 0, 1000), timedelta(0, 0, 1)]
    )


_KEYS = [
    Kind("str", str, _text),
    Kind("int", int, _int),
    Kind("date", date, _date),
    Kind("uuid", UUID, lambda random: UUID(int=random.getrandbits(128))),
]
_SCALARS = [
    *_KEYS,
    Kind("str", str, _text),
    Kind("bool", bool, lambda random: random.random() < 0.5),
    Kind("float", float, _float),
    Kind("decimal", Decimal, _decimal),
    Kind("bytes", bytes, lambda random: random.randbytes(random.choice([0, 1, 3, 16]))),
    Kind("datetime", datetime, _datetime),
    Kind("aware datetime", datetime, _aware),
    Kind("time", time, _time),
    Kind("timedelta", timedelta, _timedelta),
    Kind("str", Colour, lambda random: random.choice(list(Colour))),
    Kind("int", Level, lambda random: random.choice(list(Level))),
    Kind("big int", int, lambda random: _int(random, 120)),
]
# Some format cannot hold each of these, even inside a cell.
_RARE = [
    Kind("any float", float, lambda random: random.choice([math.nan, math.inf, -math.inf, 0.5])),
    Kind("aware time", time, lambda random: _time(random).replace(tzinfo=random.choice(_ZONES))),
    Kind("str", str, lambda random: None, is_optional=True),
]


def random_columns(random, has_odd_names):
    """Return the kinds by name. The first column is for the row's number."""
    names = random.sample(_NAMES + _ODD_NAMES * has_odd_names, random.randint(1, 7))
    kinds = {n: random.choice(_RARE) if random.random() < 0.05 else _kind(random, 2) for n in names}
    return {"n": Kind("int", int, _int), **kinds}


def random_rows(random, columns):
    count = random.choice([0, 1, 2, 5, 5, 30, 30, 30, 30, 150])
    rows = [{name: kind.value(random) for name, kind in columns.items()} for _ in range(count)]
    return [row | {"n": number} for number, row in enumerate(rows)]


def _kind(random, depth):
    make = random.choice([_list, _map, _struct]) if depth and random.random() < 0.25 else None
    kind = make(random, depth - 1) if make else random.choice(_SCALARS)
    return replace(kind, is_optional=random.random() < 0.4)


def _list(random, depth):
    item = _kind(random, depth)

    def draw(random):
        return [item.value(random) for _ in range(random.randrange(4))]

    return Kind("list", list[item.annotation], draw, {"item": item})


def _map(random, depth):
    # Undeclared, a dict of str keys is a Parquet struct, where None and no entry are the same.
    key, value = random.choice(_KEYS), replace(_kind(random, depth), is_optional=False)

    def draw(random):
        return {key.draw(random): value.draw(random) for _ in range(random.randrange(4))}

    return Kind("map", dict[key.hint, value.hint], draw, {"key": key, "value": value})


def _struct(random, depth):
    fields = {name: _kind(random, depth) for name in random.sample(_NAMES, random.randint(1, 3))}
    record = dataclass_of(fields)
    make = random.choice([dict, record])

    def draw(random):
        return make(**{name: kind.value(random) for name, kind in fields.items()})

    return Kind("struct", record, draw, fields)


def dataclass_of(fields):
    return dataclasses.make_dataclass("Record", [(n, k.annotation) for n, k in fields.items()])


def kinds_within(kinds):
    """Return the names of these kinds and of all their parts."""
    return {name for kind in kinds for name in (kind.name, *kinds_within(kind.parts.values()))}
