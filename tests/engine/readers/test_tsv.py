"""Tsv, and the column types that it shares with Csv."""

import enum
import math
import random
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, NewType, NotRequired, TypedDict
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from cartwheel import Csv, Plugin, Tsv
from cartwheel.engine.errors import InputError, PluginError
from cartwheel.engine.progress import Meter
from tests.engine.readers.reading import csv_rows, cut, described, read, rejected
from tests.support.formats import copying, emitting, records


class Level(enum.Enum):
    NONE = "none"
    LOW = 1
    HALF = 0.5


class Access(enum.Flag):
    READ = 1
    WRITE = 2


INDIA = timezone(timedelta(hours=5, minutes=30))
SAMPLES = [
    (str, ["a\tb\nc\rd", "\\n\\\\t\\", '"a"b""', " é\u2028\x0b ", "NA"]),
    (int, [0, -(10**40)]),
    (float, [0.1, -0.0, 1e300, math.inf, math.nan]),
    (Decimal, [Decimal("1.10"), Decimal("-12345678901234567890.123456789012345")]),
    (bool, [True, False]),
    (date, [date.min, date(2024, 2, 29)]),
    (datetime, [datetime(2024, 1, 2, 3, 4, 5, 6), datetime(1, 1, 2, tzinfo=INDIA)]),
    (time, [time(), time(23, 59, 59, 1, tzinfo=UTC)]),
    (timedelta, [timedelta(), timedelta(microseconds=-1), timedelta.max, timedelta.min]),
    (UUID, [UUID(int=1)]),
    (bytes, [b"\0\xff\t"]),
    (Level, list(Level)),
    (Access, [Access.READ | Access.WRITE]),
    (list, [[], [1, "a\t\\", None, {"b": 0.5}]]),
    (dict, [{"a": [True], '"': "\n"}]),
    (list[date | None], [[date(2024, 1, 2), None]]),
    (list[float], [[1.0, math.nan]]),
    (list[list[Decimal]], [[[Decimal("0.10"), Decimal(3)]]]),
    (dict[int, list[Access]], [{1: [Access.READ, Access(3)]}]),
    (dict[bool, bytes], [{True: b"a"}]),
]


def tsv_rows(content, columns=None):
    """Return the rows or the error, which must be the same for a split at every offset."""
    file = described(content.encode())
    outcomes = []
    for offset in range(file.size or 1):
        try:
            outcomes.append(read(cut(file, offset), Tsv(columns)))
        except InputError as error:
            outcomes.append(str(error))
    assert outcomes == outcomes[:1] * len(outcomes)
    return outcomes[0]


@pytest.mark.parametrize(("output", "format"), [("out", Tsv), ("out.tsv", Tsv), ("out.csv", Csv)])
def test_every_type_comes_back_as_it_was_written(inline, output, format):
    columns = {f"c{n}": kind | None for n, (kind, _) in enumerate(SAMPLES)}
    table = [tuple([*values, *[None] * 5][n] for _, values in SAMPLES) for n in range(6)]
    if format is Csv:  # to which NA and nan are missing values
        del table[4]
    job = emitting([((), row) for row in table], columns=list(columns))
    inline.submit(*job, output=output)
    found = records(inline, output, format(columns))
    assert repr([tuple(row.values()) for row in found]) == repr(table)


def test_random_text_comes_back_however_the_file_is_split(inline):
    choose = random.Random(1)
    table = [
        ["".join(choose.choices('ab\\tnr\t\n\r" ,é', k=choose.randrange(5))) for _ in range(width)]
        for width in choose.choices([1, 2, 3], k=500)
    ]
    job = emitting([((), tuple(row)) for row in table])
    inline.submit(*job, output="out.tsv")
    assert records(inline, "out.tsv", Tsv(), maps=7) == table


def test_rows_may_end_early_or_be_empty():
    assert tsv_rows("a\t1\n\nb\n") == [["a", "1"], [""], ["b"]]
    assert tsv_rows("a\t1\n\nb\n", {"k": str, "n": int | None}) == [
        {"k": "a", "n": 1},
        {"k": "", "n": None},
        {"k": "b", "n": None},
    ]
    assert tsv_rows("a\n\n", ["k"]) == [{"k": "a"}, {"k": ""}]
    assert tsv_rows("", ["k"]) == []


def test_a_part_of_an_output_is_taken_as_it_is():
    file = replace(described('\ufeff"k"\t"v"\n\n'.encode()), written_as="tsv")
    assert read(cut(file), Tsv(["k", "v"])) == [{"k": '\ufeff"k"', "v": '"v"'}, {"k": "", "v": ""}]
    file = replace(described(b"1\n\n"), written_as="tsv")
    with pytest.raises(InputError, match=r"line 2 .* is missing. .* write int \| None"):
        read(cut(file), Tsv({"n": int}))


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffa\t1\r\nb\t2",
        "a\t1\t\rb\t2\t\r",
        "\na\t1\n\t\n \nb\t2\n\n",
        "Name\tcount\na\t1\nb\t2\n",
        "Sales, 2024\t\t\n\ncount\tnote\tname\n1\t\ta\n2\tx\tb\n",
    ],
)
def test_files_as_people_save_them(content):
    expected = [{"name": "a", "count": 1}, {"name": "b", "count": 2}]
    assert tsv_rows(content, {"name": str, "count": int}) == expected


def test_blank_rows_that_cannot_be_records_are_counted():
    meter = Meter()
    assert len(read(cut(described(b"a\tb\n\nc\td\n  \n")), Tsv(["k", "v"]), meter=meter)) == 2
    assert meter.empty_rows == 2


@pytest.mark.parametrize(
    ("content", "columns", "error"),
    [
        ("a\t1\nb\t2\t3\n", ["k", "n"], "line 2 has 3 cells, but Tsv's columns name 2"),
        ("T\nk\tn\na\t1\nb\tx\n", {"k": str, "n": int}, "line 4 has 'x' in the column 'n'"),
        ('"a\tb"\t1\n', ["k", "n"], "If its quotes enclose cells, read the file by Csv()"),
        ("k\tn\r\na\t1\r\n1 row\r\n", ["k", "n"], "line 3 has 1 cell, but the header has 2"),
        ("k\tn\na\t1\n", ["k", "n"], "line 1 has the names of the columns"),
        ("k\tn\tN \na\t1\t2\n", {"k": str, "N": int}, "line 1 has two columns named 'N'"),
        ("key\tvalue\na\t1\n", {"k": str, "n": int}, "a header of other names"),
        (
            "id\tname\n1\ta\n",
            ["name", "idd"],
            "line 1 looks like a header, but has no column 'idd'",
        ),
        ("T\nid\tnme\n1\ta\n", {"id": int, "name": str}, "line 2 looks like a header"),
        ("id\tname\n1\ta\n", {"id": str, "name": str, "x": int | None}, "a header or a row"),
        ("a\tb\nc\n", ["k", "v"], "line 2 has 1 cell, but Tsv's columns name 2. If rows may end"),
        ('a\t"say ""hi"""\n', ["k", "v"], "line 1 has a cell in quotes"),
        ('a\t"b\nc"\n', {"k": str, "v": str | None}, "line 2 has 1 cell"),
        ("a\tC:\\new\\table\n", ["k", "v"], "as in a Windows path"),
        ("a,1\nb,2\n", ["k", "n"], "',' and no tabs. Read the file by Csv()"),
        ("a;1\r\nb;2\r\n", None, "';' and no tabs"),
        ('"a"\t"b"\n"c"\t1\n', None, "quoted cells"),
        ('a\t1\r\n"b ""c"""\t2\r\n', None, "line 2 has a cell in quotes"),
        ("a\nC:\\Users\\tom\n", None, "line 2 has a backslash that is not an escape"),
        ("a\\\tb\n", None, "line 1 has a backslash"),
        ("C:\\temp\\new\r\n", None, "as in a Windows path"),
        ("2024-01-02T03:04:05.123456789\n", {"at": datetime}, "not a valid datetime"),
        ("17.06\n", {"at": time}, "not a valid time"),
        ("a b\n", {"data": bytes}, "not a valid bytes"),
        ("[1.5]\n", {"all": list[int]}, "not a valid list"),
        ("[null]\n", {"all": list[str]}, "not a valid list"),
        ("{}\n", {"all": list}, "not a valid list"),
    ],
)
def test_what_cannot_be_read_is_named(content, columns, error):
    assert error in tsv_rows(content, columns)


def test_a_header_may_lack_optional_columns_and_a_row_may_have_a_name():
    columns = {"id": int, "name": str, "x": int | None}
    assert tsv_rows("name\tid\na\t1\n", columns) == [{"id": 1, "name": "a", "x": None}]
    assert tsv_rows("count\t5\n", ["word", "count"]) == [{"word": "count", "count": "5"}]


def test_a_name_may_not_stand_for_two_cells():
    for make in Tsv, lambda names: Csv(names, header=False):
        with pytest.raises(PluginError, match="different names"):
            make(["a", "a", "b"])
    assert csv_rows("a,b\n1,2\n", ["a", "a"]) == [{"a": "1"}]


class Point(NamedTuple):
    x: float
    access: Access


@dataclass
class Item:
    price: Decimal
    extra: Any
    day: date | None


class Grant(TypedDict):
    n: int
    access: NotRequired[Access]


HINTS = {
    "item": Item,
    "items": list[Item],
    "point": Point,
    "size": Literal[1, 2],
    "any": Any,
    "at": Annotated[datetime, UTC],
    "access": Annotated[Access, "a note"],
    "flag": np.bool_,
    "pair": tuple[int, ...],
    "price": Annotated[Decimal, pa.decimal128(12, 2)],
    "note": str | None,
}
ITEM = {"price": Decimal("1.10"), "extra": [0.5], "day": None}
NOON = datetime(2024, 1, 2, 12, tzinfo=UTC)
ROW = {"item": ITEM, "items": [ITEM], "point": {"x": 0.5, "access": Access.READ}, "size": 2}
ROW |= {"any": "a", "at": NOON, "access": Access.WRITE, "flag": False, "pair": [1, 2]}
ROW |= {"price": Decimal("0.10"), "note": None}
FINE = {"n": 1, "at": pd.Timestamp(1), "map": {1: [b"a"]}}


@pytest.mark.parametrize(("output", "format"), [("out.tsv", Tsv), ("out.csv", Csv)])
@pytest.mark.parametrize(
    ("schema", "row"),
    [
        (HINTS, ROW),
        (NamedTuple("Row", HINTS.items()), ROW),
        (Grant, {"n": 1, "access": None}),
        (Item, ITEM | {"extra": "a"}),
        (
            pa.schema(
                {
                    "n": pa.int8(),
                    "at": pa.timestamp("ns"),
                    "map": pa.map_(pa.int8(), pa.list_(pa.binary())),
                }
            ),
            FINE,
        ),
    ],
    ids=["dict", "NamedTuple", "TypedDict", "dataclass", "Arrow"],
)
def test_the_schema_that_wrote_a_file_reads_it(inline, write, output, format, schema, row):
    written = row | {"point": Point(**row["point"])} if "point" in row else row
    plugin = Plugin(lambda source, line: [((), written)], None, columns=schema)
    inline.submit(plugin, write("in", "a\n"), output=output)
    assert repr(records(inline, output, format(schema))) == repr([row])


def test_csv_calls_a_class_on_a_cell_that_is_not_json():
    class Word(NamedTuple):
        text: str

    assert csv_rows("a,b\n1,x\n", {"b": Word}) == [{"b": Word("x")}]


def test_bad_rows_are_set_aside_with_their_lines(inline, write):
    lines = ["Title", "k\tn", *(f"a\t{'x' if n in (3, 90) else n}" for n in range(3, 100))]
    plugin = copying(Tsv({"k": str, "n": int}))
    summary = inline.submit(plugin, write("in", "\n".join(lines)), maps=4, skip_bad=2)
    assert rejected(summary, "line", "text") == [(3, "a\tx"), (90, "a\tx")]


@pytest.mark.parametrize("kind", [set, set[int], list[int | str], tuple[int, str], 3])
def test_a_type_that_no_cell_holds_is_refused(kind):
    with pytest.raises(PluginError):
        Tsv({"a": kind})


@pytest.mark.parametrize(
    ("kind", "cell", "value"),
    [
        (time, "5:06 PM", time(17, 6)),
        (timedelta, " 36:00:01", timedelta(hours=36, seconds=1)),
        (timedelta, "-1 days +23:00:00.500000000", timedelta(seconds=-3599.5)),
        (Level | None, "NA", None),
        (NewType("Id", int), "7", 7),
        (list, "abc", ["a", "b", "c"]),
    ],
)
def test_csv_takes_these_types_as_others_write_them(kind, cell, value):
    assert csv_rows(f"a,b\n1,{cell}\n", {"b": kind}) == [{"b": value}]
