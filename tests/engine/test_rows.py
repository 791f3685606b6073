"""The native row sink shows Python few rows, and Python learns all that it would from every row."""

import enum
import random
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from cartwheel.engine.api.columns import columns_from
from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel import native, reference
from cartwheel.engine.tables import observed
from cartwheel.engine.writers import checking
from cartwheel.engine.writers.base import WriterOptions
from cartwheel.engine.writers.chunks import ChunkMaker
from cartwheel.model.limits import LIMITS
from tests.engine import generators
from tests.engine.generators import Order, Visit


class Side(enum.Enum):
    LEFT = "left"
    RIGHT = "right"


def near(chance, *edges):
    return chance.choice(edges) + chance.randrange(-1, 2)


SCALARS = [
    lambda c: c.choice([1, -1]) * near(c, 0, 10, 100, 127, 255, 2**15, 2**24, 2**53, 2**63, 10**20),
    lambda c: c.choice(
        [0.5, 0.1, 2049.0, 2.0**-24, 2.0**-25, 65504.0, 7e4, 3.5e38, np.inf, np.nan]
    ),
    lambda c: Decimal(c.choice(["0", "1.5", "1.50", "1.55", "-99.9", "1E+3", "0E-40", "NaN"])),
    generators.decimal,
    generators.text,
    lambda c: b"x" * c.choice([2, 2, 2, 2, 1, 3]),
    lambda c: datetime(near(c, 1678, 2261), 1, 1, 0, 0, 0, c.choice([0, 1000, 1]), c.choice([UTC])),
    generators.moment,
    lambda c: pd.Timestamp(c.choice([1, 1, 1000]), tz=c.choice([None, None, UTC])),
    lambda c: time(1, 2, 3, c.choice([0, 1000, 1]), c.choice([None] * 5 + [UTC])),
    lambda c: c.choice([1, -1]) * timedelta(near(c, 1, 106_751, 106_751_991), 0, c.choice([0, 1])),
    lambda c: c.choice([np.float32(0.5), np.float64(0.5), 0.5, np.uint8(1), 1]),
    lambda c: np.zeros(c.randrange(3), c.choice(["f4", "f4", "f8", "i2"])),
    lambda c: c.choice([Side.LEFT, "up", True]),
]
TYPES = [
    *(pa.int8(), pa.uint8(), pa.int64(), pa.uint64(), pa.float16(), pa.float32(), float, str),
    *(pa.decimal128(3, 1), Decimal, pa.binary(2), pa.timestamp("ns", "UTC"), pa.time32("ms")),
    *(pa.duration("ns"), list[int], pa.list_(pa.float32(), 2), dict[str, int], {"a": int}),
]


def maker_of_cells(chance, depth=0):
    """Return a function whose cells are mostly alike, so that the kernel passes over many."""
    if depth == 2 or chance.random() < 0.6:
        makers = [chance.choice(SCALARS)] * 30 + [chance.choice(SCALARS), lambda _: None]
        return lambda: chance.choice(makers)(chance)
    inner = maker_of_cells(chance, depth + 1)
    names = chance.choice([["a"], ["a", "b"], [1, 2], [1, "1"], list(Side)])
    return chance.choice(
        [
            lambda: [inner() for _ in range(chance.choice([2, 2, 2, 0, 3]))],
            lambda: {name: inner() for name in names if chance.random() < 0.9},
            lambda: Order(inner(), inner()),
        ]
    )


def outcome(kernel, monkeypatch, options, pairs):
    """Return the rows that were kept, the places of those refused, and the findings."""
    monkeypatch.setattr(checking, "RowSink", kernel.RowSink)
    monkeypatch.setattr(observed, "unlike_earlier", kernel.unlike_earlier)
    maker = ChunkMaker(options, print)
    maker.is_typed = False  # or else one disagreement would refuse every later row
    rows, refused = [], []
    maker.write = rows.extend
    for number, pair in enumerate(pairs):
        try:
            maker.row_sink.add(*pair)
        except PluginError:
            refused.append(number)
    maker.row_sink.flush()
    return repr(rows), refused, unordered(maker.findings.rows)


def unordered(seen):
    inner = [{name: unordered(one) for name, one in d.items()} for d in (seen.fields, seen.parts)]
    sizes = {measure: size for measure, size in seen.sizes.items() if size}
    return seen.has_none, seen.kinds, sizes, seen.length, seen.stated, seen.always_present, inner


@pytest.mark.parametrize("seed", range(4))
def test_both_kernels_keep_refuse_and_find_the_same(monkeypatch, seed):
    chance = random.Random(seed)
    for _ in range(60):
        cell = maker_of_cells(chance)
        declared = None
        if chance.random() < 0.4:
            declared = columns_from({"x": chance.choice(TYPES)}).declared
            pairs = [((), {"x": cell()}) for _ in range(30)]
        else:
            forms = [lambda x: ((), {"x": x}), lambda x: ("k", (x, 1)), lambda x: (1, Visit(x, 2))]
            pairs = [chance.choice(forms)(cell()) for _ in range(30)]
        options = WriterOptions(chance.choice(["csv", "jsonl", "parquet"]), declared=declared)
        expected = outcome(reference, monkeypatch, options, pairs)
        assert outcome(native, monkeypatch, options, pairs) == expected


class Counting:
    def __init__(self):
        self.calls = 0
        self.rows = []

    def template_for(self, key, value):
        self.calls += 1
        return ("key",) if key else (), {}

    def admit(self, key, value, row, novel):
        self.calls += 1

    def write(self, rows):
        self.calls += 1
        self.rows += rows


def test_python_is_not_called_for_each_row():
    chance = random.Random(0)
    handler = Counting()
    sink = native.RowSink(handler, True)
    for number in range(20_000):
        row = {"n": number, "at": generators.moment(chance), "x": np.float32(chance.random())}
        row |= {"tags": ["a"] * chance.randrange(5), chance.choice("abc"): Order(Side.LEFT, None)}
        row |= {"nano": pd.Timestamp(number * 1000 + 1), "long": Decimal(number / 7)}
        sink.add(chance.choice([(), "k"]), row)
    sink.flush()
    assert len(handler.rows) == 20_000
    assert handler.calls < 200


def test_a_row_is_captured_when_it_is_emitted(kernel):
    handler = Counting()
    sink = kernel.RowSink(handler, False)
    row = {"list": [{"a": 1}], "array": np.zeros(1), "record": Order([], 1)}
    sink.add((), row)
    row["list"][0]["a"] = row["array"][0] = row["new"] = 2
    row["record"].item.append(2)
    sink.flush()
    assert handler.rows == [
        {"list": [{"a": 1}], "array": [0.0], "record": {"item": [], "price": 1}}
    ]


def test_a_cell_that_holds_itself_is_refused(kernel, monkeypatch):
    monkeypatch.setattr(checking, "RowSink", kernel.RowSink)
    cell = {"children": []}
    cell["children"].append(cell)
    with pytest.raises(PluginError, match=f"at most {LIMITS.cell_depth} lists and dicts deep"):
        checking.RowChecker(WriterOptions("parquet")).row_sink.add((), {"x": cell})
