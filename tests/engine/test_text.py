"""Cells as TSV, CSV and JSON: each kernel against the other, and against other programs."""

import csv
import enum
import io
import json
import math
import random
import struct
from collections import Counter, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import pytest

from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel import native, reference
from cartwheel.engine.kernel.text_cells import BadValue, cell_text, cell_type, flattened
from cartwheel.engine.kernel.text_rows import places_in
from cartwheel.engine.tables.padding import layout_of, padded
from cartwheel.engine.writers.base import WriterOptions
from cartwheel.engine.writers.plain import TsvWriter
from cartwheel.model.execution.layout import Spread, joined
from cartwheel.model.limits import LIMITS
from tests.engine import generators
from tests.engine.encoding import text_of

LETTERS = [*"ab \"',;|#\t\r\n\\\0\b\v\f\x1c\x1f\x7f\x85\xa0¿é\u2003\ufeff\ufefe😀"]
ZONES = [None, UTC, ZoneInfo("America/St_Johns"), timezone(-timedelta(seconds=1, microseconds=5))]
IDENTIFIER = UUID("12345678-9abc-def0-1234-56789abcdef0")

Point = namedtuple("Point", "x y")


@dataclass(frozen=True)
class Sale:
    item: object
    price: object


class Choice(enum.Enum):
    WORD = "word"
    PAIR = (1, 2)
    NOTHING = None
    SALE = Sale("tea", Decimal("1.10"))


def random_text(chance):
    return "".join(chance.choices(LETTERS, k=chance.choice([0, 1, 1, 2, 3, 40])))


def random_scalar(chance):
    micros = chance.randrange(10 ** chance.randrange(18)) // 4 * chance.choice([1, 10**6]) % 10**17
    moment = (datetime(1, 1, 2) + timedelta(microseconds=3 * micros)).replace(
        tzinfo=chance.choice(ZONES), fold=chance.randrange(2)
    )
    digits = chance.randrange(10 ** chance.randrange(45))
    exponent = chance.choice([0, -2, -18, chance.randrange(-150, 150)])
    return chance.choice(
        [
            chance.choice([None, True, False, Decimal("NaN"), timedelta.min, timedelta.max]),
            chance.choice(generators.EDGE_INTS),
            chance.choice([*generators.EDGE_FLOATS, chance.random(), digits / 100]),
            Decimal(f"{chance.choice('+-')}{digits}e{exponent}"),
            random_text(chance),
            random_text(chance),
            chance.randbytes(chance.randrange(5)),
            chance.choice([moment, moment.date(), moment.timetz()]),
            timedelta(microseconds=micros) * chance.choice([1, -1]),
            UUID(int=chance.getrandbits(128)),
        ]
    )


def random_cell(chance, depth=0):
    if chance.random() < 0.05:
        rare = [*Choice, np.int8(3), np.float32(0.1), np.arange(2), np.datetime64("2024-03-04")]
        odd = ["\ud800", Decimal("Inf"), {1}, np.longdouble(1)]
        return chance.choice([*rare, pd.Timestamp(1), pd.NaT, *odd])
    if depth == 3 or chance.random() < 0.75:
        return random_scalar(chance)
    items = [random_cell(chance, depth + 1) for _ in range(chance.randrange(3))]
    return chance.choice(
        [
            items,
            tuple(items),
            dict(enumerate(items)),
            {random_text(chance): item for item in items},
            {random_scalar(chance): item for item in items},
            Counter({(1, random_text(chance)): 2}),
            chance.choice([Sale, Point])(items, random_scalar(chance)),
        ]
    )


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except PluginError as error:
        return type(error), str(error)


@pytest.mark.parametrize("seed", range(3))
def test_the_kernels_write_the_same_text_and_raise_the_same_errors(seed):
    chance = random.Random(seed)
    for _ in range(500):
        width = chance.randrange(1, 4)
        rows = [[random_cell(chance) for _ in range(width)] for _ in range(2)]
        columns = [list(column) for column in zip(*rows, strict=True)]
        named = [{random_text(chance): cell for cell in row} for row in rows]
        pairs = [("key", tuple(row)) for row in rows]
        assert outcome(native.csv_lines, columns) == outcome(reference.csv_lines, columns)
        assert outcome(native.json_lines, named) == outcome(reference.json_lines, named)
        for tsv in (True, False):
            assert outcome(text_of, native, pairs, tsv) == outcome(text_of, reference, pairs, tsv)


@pytest.mark.parametrize("count", [5_000, pytest.param(300_000, marks=pytest.mark.soak)])
def test_a_float_is_written_as_its_repr(count):
    chance = random.Random(count)
    numbers = [base**power for base in (2.0, 10.0) for power in range(-20, 60)]
    for _ in range(count):
        numbers += [
            *struct.unpack("d", chance.randbytes(8)),
            chance.uniform(-1, 1) * 10 ** chance.randrange(-5, 17),
            chance.randrange(10 ** chance.randrange(1, 17)) / 10 ** chance.randrange(12),
            chance.getrandbits(53) / 2 ** chance.randrange(1, 20),  # whose digits end in a tie
        ]
    numbers += [math.nextafter(number, to) for number in numbers[:count] for to in (0, math.inf)]
    assert native.csv_lines([numbers]).decode().split() == list(map(repr, numbers))


@pytest.mark.parametrize(
    ("cell", "text", "in_json"),
    [
        (Decimal("1.10"), "1.10", "1.10"),
        (Decimal("-1.5E+3"), "-1500", "-1500"),
        (Decimal("0E-8"), "0.00000000", "0.00000000"),
        (Decimal("1E+999999"), "1E+999999", "1E+999999"),
        (Decimal("NaN"), "NaN", "null"),
        (IDENTIFIER, str(IDENTIFIER), f'"{IDENTIFIER}"'),
        (time(1, 2, 3, 40, UTC), "01:02:03.000040+00:00", '"01:02:03.000040+00:00"'),
        (timedelta(days=5, seconds=1), "120:00:01", '"120:00:01"'),
        (timedelta(seconds=-0.5), "-00:00:00.500000", '"-00:00:00.500000"'),
        (Choice.WORD, "word", '"word"'),
        (Choice.SALE, '{"item": "tea", "price": 1.10}', '{"item":"tea","price":1.10}'),
        ({Decimal("1.0"): [date.min]}, '{"1.0": ["0001-01-01"]}', '{"1.0":["0001-01-01"]}'),
    ],
)
def test_the_text_of_each_type(kernel, cell, text, in_json):
    assert text_of(kernel, [((), cell)]) == text + "\n"
    assert list(csv.reader([kernel.csv_lines([[cell]]).decode()])) == [[text]]
    assert kernel.json_lines([{"a": cell}]).decode() == f'{{"a":{in_json}}}\n'


def test_a_pydantic_model_is_written_as_the_dict_of_its_fields(kernel):
    pydantic = pytest.importorskip("pydantic")

    class Order(pydantic.BaseModel, extra="allow"):
        price: Decimal

    order = Order(price="1.10", note="new")
    assert text_of(kernel, [((), order)]) == '{"price": 1.10, "note": "new"}\n'


@pytest.mark.parametrize("infinity", [math.inf, Decimal("-Infinity")])
def test_json_refuses_an_infinity(kernel, infinity):
    with pytest.raises(BadValue, match="in column 'a', JSON has no way to write"):
        kernel.json_lines([{"a": [infinity]}])


def test_nesting_has_a_limit_that_stops_cycles(kernel):
    deep, loop, sale = 1, [], Sale("tea", [])
    for _ in range(LIMITS.cell_depth):
        deep = [deep]
    loop += [loop, loop]
    sale.price.append(sale)
    assert json.loads(kernel.json_lines([{"a": deep}])) == {"a": deep}
    for cell in ([deep], loop, sale):
        with pytest.raises(PluginError, match="in column 'a', a cell may nest at most"):
            kernel.json_lines([{"a": cell}])
        with pytest.raises(PluginError, match="in column 2, a cell may nest at most"):
            text_of(kernel, [("key", cell)])


def test_tuples_that_nest_too_deeply_are_refused(kernel):
    deep = 1
    for _ in range(5_000):
        deep = (deep,)
    with pytest.raises(PluginError, match="a row may nest at most"):
        text_of(kernel, [("key", deep)])


def test_json_and_csv_modules_agree_about_strings(kernel):
    chance = random.Random(0)
    rows = [[random_text(chance), random_text(chance)] for _ in range(1_000)]
    written = kernel.csv_lines([list(column) for column in zip(*rows, strict=True)]).decode()
    assert list(csv.reader(io.StringIO(written, newline=""))) == rows
    named = [{name: [text]} for name, text in rows]
    lines = (json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in named)
    assert kernel.json_lines(named).decode() == "".join(lines)


def test_a_blank_csv_row_begins_with_a_quoted_cell(kernel):
    columns = [[None, "\u2003", None], ["", "\x1c", "é"]]
    assert kernel.csv_lines(columns).decode() == '"",\n"\u2003",\x1c\n,é\n'


def test_csv_columns_must_be_equally_long(kernel):
    with pytest.raises(ValueError, match=r"shorter|one length"):
        kernel.csv_lines([[1, 2], [1]])


def test_duckdb_and_pandas_read_the_values_back(tmp_path):
    spans = [timedelta(0), timedelta(microseconds=-1), timedelta(-400, 5, 6), timedelta(9_999, 61)]
    columns = {
        "DECIMAL(20, 9)": [Decimal(text) for text in ("1.10", "-1E-9", "1E+10", "0")],
        "UUID": [IDENTIFIER, UUID(int=0), UUID(int=2**128 - 1), None],
        "TIME": [time.min, time.max, time(12, 30), None],
        "INTERVAL": spans,
    }
    rows = list(zip(*columns.values(), strict=True))
    names = dict(zip("abcd", columns, strict=True))
    (tmp_path / "csv").write_bytes(native.csv_lines(list(columns.values())))
    (tmp_path / "json").write_bytes(
        native.json_lines([dict(zip(names, row, strict=True)) for row in rows])
    )
    for format in ("csv", "json"):
        query = f"from read_{format}('{tmp_path / format}', columns={names})"
        assert duckdb.sql(query).fetchall() == rows
    assert list(pd.to_timedelta(pd.read_csv(tmp_path / "csv", header=None)[3])) == spans


def random_tuples(chance, depth=0):
    if depth < 3 and chance.random() < 0.4:
        return tuple(random_tuples(chance, depth + 1) for _ in range(chance.randrange(3)))
    return chance.choice([None, 1, "a", 0.5])


def test_rows_are_padded_to_their_places(kernel):
    chance = random.Random(0)
    for _ in range(300):
        pairs = [(random_tuples(chance), random_tuples(chance)) for _ in range(3)]
        widest = joined(Spread(layout_of(pair)) for pair in pairs).widest
        writer = kernel.TextWriter((file := io.BytesIO()).write, True, None, places_in(widest))
        writer.add_pairs(pairs)
        writer.flush()
        lines = ["\t".join(map(cell_text, padded(pair, widest))) for pair in pairs]
        assert file.getvalue().decode().splitlines() == lines


def test_only_the_first_row_of_each_type_in_each_place_is_noted():
    chance = random.Random(0)
    cells = [random_scalar(chance) for _ in range(300)]
    cells += [[1], Choice.WORD, np.int8(1), pd.Timestamp(1), Sale(1, 2)]
    pairs = [(random_tuples(chance), (chance.choice(cells), 1)) for _ in range(2_000)]
    seen, first_rows, noted = set(), [], []

    def nesting_of(item):
        return tuple(map(nesting_of, item)) if isinstance(item, tuple) else None

    for pair in pairs:
        places = {(nesting_of(pair), *at) for at in enumerate(map(cell_type, flattened(pair)))}
        if not places <= seen:
            seen |= places
            first_rows.append(pair)
    native.TextWriter(len, True, lambda *pair: noted.append(pair)).add_pairs(pairs)
    assert noted == first_rows


def test_the_tsv_writer_collects_the_types_of_its_columns():
    writer = TsvWriter(io.BytesIO(), WriterOptions(layout=(1, (2, 1))), True)
    writer.sink().add_pairs([("a", ((1, Decimal(2)), [3])), ("b", (None, IDENTIFIER))])
    assert writer.types == [{"str"}, {"int", "none"}, {"decimal", "none"}, {"json", "uuid"}]
