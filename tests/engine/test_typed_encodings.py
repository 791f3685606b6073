"""Decimals, times, records and arrays as keys and values."""

import copyreg
import dataclasses
import enum
import importlib
import itertools
import pickle
import random
import sys
from collections import namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal, FloatOperation, localcontext
from typing import NamedTuple
from uuid import UUID, SafeUUID
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from dateutil.tz import gettz, tzoffset

import cartwheel
from cartwheel import Count
from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel import keys, native, reference, values
from cartwheel.engine.kernel.grouping import Grouping
from cartwheel.engine.serialization.pickler import pickled
from tests.engine import generators
from tests.engine.encoding import blocks_of, round_trip
from tests.engine.generators import Order, Point, Suit, Visit, order_of
from tests.engine.shuffling import grouping_of, shuffle


def copy_of(kernel, value):
    return round_trip(kernel, [(0, value)])[0][1]


def is_pickled(kernel, value):
    return kernel.encode_value(value)[0] == values.PICKLE


@pytest.mark.parametrize("seed", range(3))
def test_decimals_lie_among_the_numbers_as_in_python(seed):
    chance = random.Random(seed)
    decimals = [generators.decimal(chance) for _ in range(1500)]
    numbers = [*decimals, *(float(d) for d in decimals if d.is_finite()), *generators.EDGE_INTS]
    with localcontext(prec=1, capitals=0, traps=[FloatOperation]):
        encoded = [native.encode_key(number) for number in numbers]
        assert encoded == [reference.encode_key(number) for number in numbers]
    assert all(keys.key_end(key + b"\x01") == len(key) for key in encoded)
    ordered = sorted(zip(encoded, map(order_of, numbers), strict=True))
    for (left_bytes, left), (right_bytes, right) in itertools.pairwise(ordered):
        assert left == right if left_bytes == right_bytes else left < right


def test_equal_decimals_are_one_key_with_the_first_spelling(kernel):
    given = [Decimal("1.10"), Decimal("1.1"), 1.1, 0.5, Decimal("0.50"), Decimal("2.0"), 2]
    counts = shuffle(kernel, [(key, None) for key in given], grouping_of(Count))
    assert repr(counts) == repr([(0.5, 2), (Decimal("1.10"), 2), (1.1, 1), (Decimal("2.0"), 2)])


def test_a_huge_decimal_is_refused_as_a_key(kernel):
    with pytest.raises(PluginError, match="at most 1000 digits before its point"):
        kernel.encode_key(Decimal("1E+999999999"))


@pytest.mark.parametrize(
    ("key", "stored"),
    [
        (date(2024, 2, 29), "220b4681"),
        (datetime(2024, 2, 29, 1), "2340e2d279c683a400"),
        (datetime.max.replace(tzinfo=UTC), "244461040bcb9f1fff"),
        (time(1), "2450" + "14f46b0400"),
        (timedelta(-1, 0, 5), "2452" + "7fffffff" + "0000000005"),
        (UUID(int=1), "2453" + "00" * 15 + "01"),
        (Decimal("0.1"), "0c" + "ff3fb9999999999999" + "ff0bfe3100"),
    ],
    ids=repr,
)
def test_the_bytes_of_keys_never_change(kernel, key, stored):
    assert kernel.encode_key(key).hex() == stored


def test_a_named_tuple_groups_as_a_tuple_and_keeps_its_field_names(kernel):
    pairs = [(Visit("ann", np.int8(1)), 1), (("ann", 1), 2), (Visit("bob", Suit.SPADES), 3)]
    found = shuffle(kernel, pairs, Grouping(), lambda key, values: (key.user, list(values)))
    assert found == [(("ann", 1), ("ann", [1, 2])), (("bob", (1, 0.5)), ("bob", [3]))]
    stored = pickle.dumps(found[0][0])
    assert b"generators" not in stored
    assert repr(pickle.loads(stored)) == "Visit(user='ann', page=1)"


@pytest.mark.parametrize(
    "value",
    [
        datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1),
        datetime(1, 1, 1, tzinfo=timezone(timedelta(microseconds=1))),
        datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=1), "CET")),
        datetime(2024, 1, 1, tzinfo=tzoffset("CET", 3600)),
        {"at": datetime.max, "day": date.min, "id": UUID(int=2**127), "cost": Decimal("-0.00")},
        [time(1, tzinfo=UTC), timedelta.min, -(2**200), 2**63],
        [[[[[[{"deep": ()}, ()]]]]]],
        [Order(Point(1, Suit.SPADES), Visit({1}, Suit.SPADES))],
        [np.float32(1.5), np.True_, np.uint64(2**64 - 1), np.complex64(1j), np.float16(1)],
        [np.zeros((0, 3), "i2"), np.array(7), np.eye(2, dtype=bool)],
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_that_need_no_pickle(kernel, value):
    assert not is_pickled(kernel, value)
    assert repr(copy_of(kernel, value)) == repr(value)


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass
class Cached:
    number: int

    def __getstate__(self):
        return {"number": self.number}


class Doubled(namedtuple("Doubled", "x")):
    __slots__ = ()

    def __new__(cls, x):
        return super().__new__(cls, 2 * x)

    def __getnewargs__(self):
        return (self.x // 2,)


class ByName(enum.Enum):
    ONLY = object()

    def __reduce_ex__(self, protocol):
        return getattr, (ByName, self.name)


@dataclasses.dataclass(init=False, repr=False)
class Pair(tuple):
    pass


@dataclasses.dataclass
class Failure(Exception):
    code: int


@dataclasses.dataclass
class Tags(list):
    name: str


@pytest.mark.parametrize(
    "value",
    [
        datetime(2024, 1, 1, tzinfo=ZoneInfo.no_cache("Europe/Berlin")),
        UUID(int=1, is_safe=SafeUUID.safe),
        ByName.ONLY,
        Pair((1, 2)),
        Failure(1),
        Cached(1),
        Doubled(1),
        Tags("a"),
        np.ones((2, 3), order="F"),
        np.ones(2, ">f4"),
        np.ma.array([1], mask=[1]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_with_more_to_them_are_pickled(kernel, value):
    assert is_pickled(kernel, [value])
    assert repr(copy_of(kernel, [value])) == repr([value])


@pytest.mark.parametrize("writable", [True, False])
def test_an_array_stays_as_writable_as_it_was(kernel, writable):
    array = np.arange(6.0).reshape(2, 3)
    array.flags.writeable = writable
    assert copy_of(kernel, array).flags.writeable == writable


def test_a_dataclass_is_not_initialised_again(kernel):
    @dataclasses.dataclass(frozen=True)
    class Price:
        cents: int

        def __post_init__(self):
            object.__setattr__(self, "cents", 100 * self.cents)
            object.__setattr__(self, "extra", "kept")

    copy = copy_of(kernel, Price(2))
    assert not is_pickled(kernel, copy)
    assert type(copy) is Price
    assert vars(copy) == {"cents": 200, "extra": "kept"}


@pytest.mark.parametrize("others", [0, 100])
def test_shared_parts_stay_shared(kernel, others):
    for part in ([1], np.ones(1), Point(1, 2)):
        copy = copy_of(kernel, Order([*([] for _ in range(others)), part], part))
        assert copy.item[-1] is copy.price
    doubling = ()
    for _ in range(30):
        doubling = (doubling, doubling)
    assert len(kernel.encode_value(doubling)) < 1000


def repetitive_values():
    @dataclasses.dataclass
    class Event:
        a_number_with_a_long_name: int

    size = enum.Enum("Size", "SMALL LARGE")
    day, zone, many = date(2024, 1, 1), gettz("America/New_York"), range(300)
    return {
        "local dataclasses": [Event(n) for n in many],
        "importable dataclasses": [Point(n, Visit(n, None)) for n in many],
        "enums": [size.SMALL, Suit.SPADES, Access.READ | Access.WRITE] * 300,
        "zones": [datetime(2024, 1, 1, tzinfo=zone) + timedelta(n) for n in many],
        "strs": [day, *["x" * 1000, "short" * 4] * 300],
        "bytes": [*[b"x" * 1000] * 300, day],
        "containers": [[(day, 1)] * 30] * 30,
        "scalars": [Decimal("1" * 100), UUID(int=1), np.float64(1)] * 300,
        "deep": [[[[["x" * 1000] * 300]]]],
    }


@pytest.mark.parametrize("name", repetitive_values())
def test_what_repeats_takes_no_more_room_than_in_a_pickle(kernel, name):
    value = repetitive_values()[name]
    encoded = kernel.encode_value(value)
    assert encoded == reference.encode_value(value)
    assert not is_pickled(kernel, value)
    assert len(encoded) < 1.2 * len(pickled(value))
    both = kernel.Values(encoded + encoded, 2)
    assert both[1] == both[0] == value


def test_damaged_numbered_parts_are_refused():
    numbered, again = values.NUMBERED, values.AGAIN
    for data in ([again, 0], [numbered, again, 0], [numbered] * 10**5, [values.INSTANCE] * 10**5):
        with pytest.raises(ValueError, match="malformed"):
            native.Values(bytes(data), 1)[0]


def test_a_registered_reducer_is_used(kernel, monkeypatch):
    given = [Order(1, "cached"), Visit(1, "cached"), Suit.HEARTS]
    assert copy_of(kernel, given) == given
    for value in given:
        monkeypatch.setitem(copyreg.dispatch_table, type(value), lambda _: (str, ("reduced",)))
        assert copy_of(kernel, value) == "reduced"


def test_an_enums_member_may_be_renamed(kernel, monkeypatch):
    monkeypatch.setattr(
        generators, "State", enum.Enum("State", "OLD", module=generators.__name__), False
    )
    stored = kernel.Values(kernel.encode_value(generators.State.OLD), 1)
    generators.State = enum.Enum("State", "NEW", module=generators.__name__)
    assert stored[0] is generators.State.NEW


def test_a_module_that_is_imported_again_gets_its_new_class(kernel, tmp_path, monkeypatch):
    (tmp_path / "edited.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("edited")
    try:
        module.Row = namedtuple("Row", "a", module="edited")
        (block,) = blocks_of(kernel, [(0, module.Row(1))])
        assert type(kernel.read_pairs(block)[0][1]) is module.Row
        module.Row = namedtuple("Row", "a b", defaults=[2], module="edited")
        assert repr(kernel.read_pairs(block)) == "[(0, Row(a=1, b=2))]"
    finally:
        del sys.modules["edited"]


def test_a_notebooks_classes_pass_through_a_shuffle_to_the_client(inline, write):
    class Day(NamedTuple):
        number: int

    class Size(enum.Enum):
        SMALL = 1

    @dataclasses.dataclass(slots=True)
    class Sale:
        size: Size
        price: Decimal

    def sales(_, line):
        yield Day(int(line) % 2), Sale(Size.SMALL, Decimal(line))

    def each(day, values):
        yield from ((day, (day.number, sale)) for sale in values)

    summary = inline.submit(cartwheel.Plugin(map=sales, reduce=each), write("text", "0\n1\n2\n3\n"))
    found = list(summary.results())
    assert found == [((n % 2,), (n % 2, Sale(Size.SMALL, Decimal(n)))) for n in (0, 2, 1, 3)]
    assert [day.number for day, _ in found] == [0, 0, 1, 1]


PLUGIN = """
import dataclasses, enum

class Size(enum.Enum):
    SMALL = 1

@dataclasses.dataclass
class Sale:
    size: Size
    twice: list

def Map(_, line):
    shared = [int(line)]
    yield int(line), Sale(Size.SMALL, [shared, shared] if line == "0" else shared)

Reduce = None
"""


def test_a_plugins_classes_reach_the_client_though_its_first_row_is_pickled(inline, write):
    summary = inline.submit(write("sales.py", PLUGIN), write("text", "0\n1\n2\n"), maps=1)
    sales = [sale for _, sale in summary.results()]
    assert [sale.twice for sale in sales] == [[[0], [0]], [1], [2]]
    assert len({(type(sale), sale.size) for sale in sales}) == 1
