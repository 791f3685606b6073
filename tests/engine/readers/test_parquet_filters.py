import io
import math
import operator
import random
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cartwheel import JobFailed, Parquet
from cartwheel.engine.errors import InputError, PluginError
from cartwheel.engine.readers.parquet.batches import BatchReader
from tests.engine.readers.reading import described, planned, read, rejected
from tests.support.jobs import rows

NAN = math.nan
SIGNS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def file_of(table, name="input", group=3, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table(table), sink, row_group_size=group, **options)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return described(sink.getvalue(), name)


def matching(file, filters, column="row", tasks=1):
    format = Parquet([column], filters=filters)
    return [row[column] for row in read(planned([file], tasks, format), format)]


def hours(*numbers, zone=None):
    return [datetime(2024, 1, 1, tzinfo=zone) + timedelta(hours=number) for number in numbers]


EAST = timezone(timedelta(hours=2))
FAR = [datetime.min, datetime.max]
# A column's type, its values, and more values to compare them with
COLUMNS = [
    (pa.int8(), [-5, 0, 1, 7], [2.5, 1.0, Decimal("0.5"), 1000, -(10**30), math.inf]),
    (pa.uint64(), [0, 5, 2**63 + 1, 2**64 - 1], [-1, float(2**63), 2**64]),
    (pa.float64(), [-math.inf, -0.0, 0.0, 1.5, 2.0**53, NAN], [2**53 + 1, 1]),
    (pa.float32(), [0.1, 0.5, NAN], [0.2, 1e300]),
    (pa.float16(), [0.25, 0.5], [0.3]),
    (pa.decimal128(5, 2), [Decimal("-1.50"), Decimal("0.05"), 7], [Decimal("0.055"), 10**9]),
    (pa.decimal32(5, 2), [Decimal("0.05"), 7], [1]),
    (pa.string(), ["", "a", "b", "é", "𝄞", "z" * 5000], ["aa", "\uffff"]),
    (pa.string_view(), ["a", "b"], ["aa"]),
    (pa.dictionary(pa.int8(), pa.string()), ["b", "a", "c"], ["aa"]),
    (pa.binary(), [b"", b"\0", b"\x7f", b"\xff"], [b"a"]),
    (pa.bool_(), [False, True], []),
    (pa.date32(), [date(1, 1, 1), date(2024, 2, 29), date(9999, 1, 1)], [date(2000, 1, 1)]),
    (pa.timestamp("s"), hours(0, 1, 2), [*hours(0.00001), *FAR]),
    (pa.timestamp("ns"), hours(0, 1, 2), [*hours(0.00001), *FAR]),
    (pa.timestamp("us", "Asia/Tokyo"), hours(0, 1, 2, zone=UTC), hours(0, 3, zone=EAST)),
    (pa.time32("s"), [time(1), time(2)], [time(1, 0, 0, 5)]),
    (pa.time64("ns"), [time(1), time(2)], [time(1, 0, 0, 5)]),
    (pa.duration("ms"), [timedelta(-1), timedelta(2)], [timedelta(microseconds=1)]),
    (pa.uuid(), [UUID(int=1), UUID(int=2**127)], [UUID(int=5)]),
]


@pytest.mark.parametrize(("type", "values", "others"), COLUMNS, ids=[str(c[0]) for c in COLUMNS])
def test_rows_match_as_in_python_whatever_the_statistics(type, values, others):
    chance = random.Random(0)
    cells = [cell for value in [*values, None] for cell in [value] * 3]
    cells += chance.choices([*values, None], k=24)
    column = pa.array([getattr(cell, "bytes", cell) for cell in cells], type)
    file = file_of({"x": column, "row": range(len(cells))})
    cells = column.to_pylist() if pa.types.is_floating(type) else cells

    def rows_where(test):
        return [row for row, cell in enumerate(cells) if test(cell)]

    for value in (value for value in values + others if value is not NAN):
        for sign, compare in SIGNS.items():
            expected = rows_where(lambda cell: cell is not None and compare(cell, value))  # noqa: B023
            assert matching(file, [("x", sign, value)]) == expected, (sign, value)
    for _ in range(8):
        some = chance.sample([*values, *others, None], chance.randrange(4))
        found = rows_where(lambda cell: cell in some or (cell != cell and NAN in some))  # noqa: B023
        assert matching(file, [("x", "in", some)], tasks=2) == found, some
        assert matching(file, [("x", "not in", some)]) == sorted({*range(len(cells))} - {*found})


@pytest.mark.parametrize(
    "filters",
    [
        [("n", "==", 2), ("s", "!=", "a")],
        [[("n", ">", 2)], [("s", "in", {"a", "b"}), ("f", "<", 1)]],
        [["n", "not in", [1, 2]]],
        [("n", "in", [None, np.int64(1)])],
        [("s", "not in", ("a", None))],
        [("f", "in", [NAN])],
        [("f", ">=", np.float32(0.5))],
        [("day", ">", datetime(2024, 1, 1, 12))],
        [("at", "<", date(2024, 1, 2))],
        [("at", ">", pd.Timestamp("2024-01-01"))],
        [("price", "<=", 0.07)],
    ],
)
def test_filters_mean_what_they_do_in_pyarrow(filters):
    chance = random.Random(1)
    start = pd.Timestamp("2024-01-01").value
    columns = {
        "n": [1, 2, 3],
        "s": ["a", "b", "c"],
        "f": [0.5, 2, NAN],
        "day": [date(2024, 1, 1), date(2024, 1, 2)],
        "at": [start, start + 1, start + 10**14],
        "price": [Decimal("0.06"), Decimal("0.07"), Decimal("0.08")],
    }
    table = {name: chance.choices([*some, None], k=60) for name, some in columns.items()}
    table |= {"at": pa.array(table["at"], pa.timestamp("ns")), "row": range(60)}
    file_of(table, "plain", write_statistics=False)
    expected = pq.read_table("plain", filters=filters)["row"].to_pylist()
    assert expected
    assert matching(file_of(table), filters, tasks=3) == expected


@pytest.mark.parametrize(
    ("filters", "groups"),
    [
        ([("n", "=", 4)], [1]),
        ([("n", "in", [0, 7, 99])], [0, 2]),
        ([("n", "in", [None])], [3]),
        ([[("n", "<", 3)], [("s", ">=", "c")]], [0, 2]),
        ([("s", "!=", "b")], [0, 2]),
        ([("at", ">", hours(5)[0])], [2]),
    ],
    ids=str,
)
def test_row_groups_that_cannot_match_are_not_read(monkeypatch, filters, groups):
    seen = []
    batches = BatchReader.batches
    monkeypatch.setattr(
        BatchReader, "batches", lambda *given: seen.append(given[2]) or batches(*given)
    )
    nulls = [None] * 3
    at = pa.array(hours(*range(9)) + nulls, pa.timestamp("ns"))
    matching(
        file_of({"n": [*range(9), *nulls], "s": [*"aaabbbccc", *nulls], "at": at}), filters, "n"
    )
    assert seen == groups


def test_batches_have_only_matching_rows_and_none_is_empty():
    file = file_of({"n": [1, 3, 1, 2, 5, 2, 0, 9, 0], "m": range(9)})
    format = Parquet({"m": float}, batches=True, filters=[("n", "in", [2, 3])])
    batches = read(planned([file], 1, format), format)
    assert [batch.to_pydict() for batch in batches] == [{"m": [1]}, {"m": [3, 5]}]


def test_a_pandas_index_keeps_its_values_and_can_be_filtered():
    frame = pd.DataFrame({"n": [5, 6, 7, 8]}, pd.RangeIndex(10, 18, 2, name="id"))
    file = file_of(pa.Table.from_pandas(frame))
    assert matching(file, [("n", ">", 5)], "id") == [12, 14, 16]
    assert matching(file, [("id", "!=", 12)], "id") == [10, 14, 16]


def test_a_row_that_does_not_match_need_not_fit_the_declared_types():
    file = file_of({"n": [1, None, 3]})
    format = Parquet({"n": int, "new": str | None}, filters=[("n", ">", 0), ("new", "in", [None])])
    assert [row["n"] for row in read(planned([file], 1, format), format)] == [1, 3]


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ([], "must be a list of conditions"),
        (("n", "=", 1), "must be a list of conditions"),
        ([("n", "=")], "must be a list of conditions"),
        ([("n", "=", 1), [("n", "=", 2)]], "must be a list of conditions"),
        ("n = 1", "must be a list of conditions"),
        ([("n", "like", 1)], "unknown operator. Use one of: =, !="),
        ([("n", "in", "abc")], "needs a list or a set"),
        ([("n", "=", [1])], "has a list, where it needs a number"),
        ([("n", "=", pd.Timestamp(1))], "with no nanoseconds"),
        ([("n", "!=", None)], r"Write \('n', 'not in', \[None\]\)"),
        ([("n", "=", NAN)], r"Write \('n', 'in', \[nan\]\)"),
    ],
    ids=str,
)
def test_filters_that_are_not_well_formed_are_refused(filters, message):
    with pytest.raises(PluginError, match=message):
        Parquet(filters=filters)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (("nn", "=", 1), "it has no column 'nn'. It has .*'n'"),
        (("n", "=", "1"), "the column is int64, which cannot be compared with the str '1'"),
        (("n", "in", [1, True]), "with the bool True"),
        (("at", ">", "2024-01-01"), "cannot be compared with the str"),
        (("at", ">", hours(0, zone=UTC)[0]), "has a time zone"),
        (("list", "=", 1), "filters take only plain columns"),
        (("site", "=", 1), "its folder has 'a', which is of another type"),
    ],
    ids=str,
)
def test_a_condition_that_does_not_suit_the_file_is_an_error_though_no_row_matches(
    condition, message
):
    file = file_of({"n": [1], "at": hours(0), "list": [[1]]}, "site=a/input")
    with pytest.raises(InputError, match=f"site=a/input is to be filtered by .*, but .*{message}"):
        matching(file, [("n", "=", 99), condition], "n")


def job(write, format, body="yield (), row['n']"):
    header = "from datetime import date\nfrom cartwheel import Parquet\nReduce = None\n"
    return write("job.py", f"{header}Input = {format}\ndef Map(source, row):\n    {body}\n")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("filters=[('month', '=', 2)]", [3, 4]),
        ("filters=[('month', '=', '02')]", [3, 4]),
        ("filters=[('month', '>', 1), ('n', '!=', 4)]", [3, 5, 6]),
        (
            "filters=[[('month', '=', 10)], [('day', '<', date(2024, 3, 1)), ('n', '=', 3)]]",
            [3, 5, 6],
        ),
        ("{'n': int, 'month': int | None}, filters=[('month', 'in', [None, 10.0])]", [5, 6, 7, 8]),
        ("filters=[('month', '=', 12)]", []),
    ],
)
def test_files_whose_folders_cannot_match_are_not_opened(write, inline, arguments, expected):
    folders = [
        "02/day=2024-02-01",
        "10/day=2024-10-01",
        "__HIVE_DEFAULT_PARTITION__/day=2025-01-01",
    ]
    write("lake/month=01/day=2024-05-01/part.parquet", "not Parquet")
    for number, folder in enumerate(folders):
        file_of({"n": [3 + 2 * number, 4 + 2 * number]}, f"lake/month={folder}/part.parquet")
    found = rows(inline, job(write, f"Parquet({arguments})"), "lake")
    assert [value for _, value in found] == expected


def test_a_folder_above_the_input_does_not_hide_a_column_of_its_name(write, inline):
    file_of({"n": [1, 2]}, "n=7/data/part.parquet")
    assert rows(inline, job(write, "Parquet(filters=[('n', '=', 2)])"), "n=7/data") == [((), 2)]


def test_rows_keep_their_numbers_and_a_sample_is_of_matching_rows(write, inline):
    file_of({"n": range(20)}, "in.parquet", group=8)
    format = "Parquet(filters=[('n', 'in', range(0, 20, 5))])"
    plugin = job(write, format, "yield (), 10 // (row['n'] - 10)")
    summary = inline.submit(plugin, "in.parquet", skip_bad=1)
    assert rejected(summary, "row") == [(11,)]
    assert rows(inline, plugin, "in.parquet", limit=2) == [((), -1), ((), -2)]
    with pytest.raises(JobFailed, match="no column 'm'"):
        inline.submit(job(write, "Parquet(filters=[('m', '=', 1)])"), "in.parquet")
