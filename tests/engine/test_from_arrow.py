"""Arrow's values as Python's, by both kernels."""

import sys
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pandas as pd
import pyarrow as pa
import pytest

from cartwheel.engine import kernel
from cartwheel.engine.kernel import from_arrow
from cartwheel.engine.kernel.from_arrow import ArrowValueError

pytestmark = pytest.mark.parametrize("maker", [kernel, from_arrow], ids=["native", "reference"])

TEXTS = ["", "a", "é€😀", "twelve bytes", "thirteen byte", "nul\0", "long " * 20, "a"]
MOMENTS = [datetime(1969, 12, 31, 23, 59, 59), datetime(2024, 2, 29, 1, 2, 3)]
PARIS = ZoneInfo("Europe/Paris")
WEST = timezone(-timedelta(hours=3, minutes=30))
WIDTHS = 8, 16, 32, 64
SAMPLES = [
    (pa.null(), [None]),
    (pa.bool_(), [True, False, False] * 4),
    *((pa.type_for_alias(f"int{n}"), [-(2 ** (n - 1)), -1, 2 ** (n - 1) - 1]) for n in WIDTHS),
    *((pa.type_for_alias(f"uint{n}"), [0, 2**n - 1]) for n in WIDTHS),
    *((kind, [-0.0, 1.5, float("inf")]) for kind in (pa.float16(), pa.float32(), pa.float64())),
    *((kind, TEXTS) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    *(
        (kind, [b"\xff", *map(str.encode, TEXTS)])
        for kind in (pa.binary(), pa.large_binary(), pa.binary_view())
    ),
    (pa.binary(3), [b"abc", b"\0\0\0"]),
    *((kind, [date.min, date(1970, 1, 1), date.max]) for kind in (pa.date32(), pa.date64())),
    *((pa.timestamp(unit), MOMENTS) for unit in ("s", "ms", "us", "ns")),
    (pa.timestamp("us"), [datetime.min, datetime.max]),
    *(
        (pa.timestamp("ns", name), [moment.replace(tzinfo=zone) for moment in MOMENTS])
        for name, zone in [("UTC", UTC), ("-03:30", WEST)]
    ),
    (
        pa.timestamp("ms", "Europe/Paris"),
        [datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=fold) for fold in (0, 1)],
    ),
    *((pa.time32(unit), [time.min, time(23, 59, 59)]) for unit in ("s", "ms")),
    *((pa.time64(unit), [time.min, time.max]) for unit in ("us", "ns")),
    *((pa.duration(unit), [timedelta(-3, 5), timedelta(9)]) for unit in ("s", "ms", "us", "ns")),
    (pa.duration("s"), [timedelta.min]),
    *(
        (kind(9, 2), [Decimal("-1234567.80"), Decimal("0.00"), Decimal("0.05")])
        for kind in (pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256)
    ),
    (pa.decimal128(38, 0), [Decimal(1 - 10**38), Decimal(2**64)]),
    (pa.decimal256(76, 0), [Decimal(2**127), Decimal(-(2**128)), Decimal(10**75)]),
    (pa.dictionary(pa.int8(), pa.string()), TEXTS),
    *((kind(pa.int8()), [[], [1, None], [2]]) for kind in (pa.large_list, pa.list_view)),
    (pa.list_(pa.string(), 2), [["a", None], ["b", "c"]]),
    (pa.map_(pa.date32(), pa.int8()), [{}, {date.max: 1, date.min: None}]),
    (pa.struct([]), [{}]),
]


def assert_gives(maker, array, expected):
    """Compare by repr, which shows types, zones, folds and a Decimal's places."""
    for start in range(3):
        assert repr(maker.arrow_values(array[start:])) == repr(expected[start:])


def test_every_type_at_any_depth_and_offset(maker):
    for kind, samples in SAMPLES:
        values = [*samples, None, *samples]
        assert_gives(maker, pa.array(samples, kind), samples)
        assert_gives(maker, pa.array(values, kind), values)
        nested = [{"l": values, "m": {"k": value}, "v": value} for value in values] + [None]
        fields = {"l": pa.list_(kind), "m": pa.map_(pa.string(), kind), "v": kind}
        assert_gives(maker, pa.array(nested, pa.struct(fields)), nested)


def test_extensions(maker):
    ids = [UUID(int=1), None, UUID(int=2**128 - 2)]
    array = pa.array([one and one.bytes for one in ids], pa.uuid())
    assert_gives(maker, array, ids)
    assert_gives(maker, pa.ListArray.from_arrays([0, 1, 3], array), [ids[:1], ids[1:]])
    assert_gives(maker, pa.array(["{}", None], pa.json_()), ["{}", None])
    assert_gives(maker, pa.array([1, 0], pa.int8()).cast(pa.bool8()), [True, False])


def test_strings_and_dates_that_share_a_slot_stay_apart(maker):
    texts = [str(n) for n in range(20_000)] * 2
    assert maker.arrow_values(pa.array(texts)) == texts
    days = [date.fromordinal(1 + 4096 * n) for n in range(100)] * 2
    assert maker.arrow_values(pa.array(days)) == days


def test_rows_share_nothing_that_can_change(maker):
    lists = pa.DictionaryArray.from_arrays([0, 0], pa.array([[1]]))
    batch = pa.record_batch({"n": [1, None], "l": lists})
    first, second = maker.arrow_rows(batch)
    first["l"].append(2)
    assert [first, second] == [{"n": 1, "l": [1, 2]}, {"n": None, "l": [1]}]
    assert maker.arrow_rows(batch.select([])) == [{}, {}]
    assert maker.arrow_rows(batch[:0]) == []


def test_only_values_with_nanoseconds_are_pandas_objects(maker):
    moments = [pd.Timestamp(-1, tz=PARIS), datetime(1970, 1, 1, 1, 0, 0, 1, PARIS)]
    assert_gives(maker, pa.array([-1, 1000], pa.timestamp("ns", "Europe/Paris")), moments)
    spans = [pd.Timedelta(1), timedelta(microseconds=-1)]
    assert_gives(maker, pa.array([1, -1000], pa.duration("ns")), spans)


def test_what_python_cannot_hold_is_refused_by_its_column(maker, monkeypatch):
    twice = pa.StructArray.from_arrays([[1], [2]], ["a", "a"])
    monkeypatch.setitem(sys.modules, "pandas", None)  # now that pyarrow has found it
    for array, problem in [
        (pa.array([1], pa.timestamp("ns")), "nanoseconds.*Declare pandas"),
        (pa.array([[1]], pa.list_(pa.duration("ns"))), "nanoseconds.*Declare pandas"),
        (pa.array([[1]], pa.list_(pa.time64("ns"))), "time of day has nanoseconds"),
        (pa.array([86_400], pa.time32("s")), "before 24:00"),
        (pa.array([2**31 - 1], pa.date32()), "cannot hold"),
        (pa.array([2**62], pa.timestamp("s")), "cannot hold"),
        (pa.array([0], pa.timestamp("s", "Mars/Olympus")), "'Mars/Olympus' is unknown"),
        (pa.array([b"\xed\xa0\x80"]).view(pa.string()), "can't decode"),
        (pa.array([[(7, 1), (7, 2)]], pa.map_(pa.int8(), pa.int8())), "the key 7 twice"),
        (pa.array([[([7], 1)]], pa.map_(pa.list_(pa.int8()), pa.int8())), r"the key \[7\]"),
        (twice, "'a' is used twice"),
    ]:
        with pytest.raises(ArrowValueError, match=f"in the column 'x', .*{problem}"):
            maker.arrow_rows(pa.record_batch({"n": [1], "x": array}))
    with pytest.raises(ArrowValueError, match="'a' is used twice"):
        maker.arrow_rows(pa.RecordBatch.from_struct_array(twice))
