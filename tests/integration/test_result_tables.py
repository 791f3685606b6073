"""A summary gives its job's result as a table, with the same types whatever the output was."""

import json
import math
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cartwheel

ROWS = [
    {
        "code": "007",
        "text": ' a\t"b",\\n\r\n\u2028é',
        "big": 2**62 + 1,
        "ratio": 1.0,
        "price": Decimal("12345678901234567890.10"),
        "ok": True,
        "raw": b"\0\xff",
        "day": date(2024, 2, 29),
        "at": datetime(2024, 2, 29, 1, 2, 3, 4, UTC),
        "clock": time(23, 59, 59, 999999),
        "took": -timedelta(days=2, microseconds=1),
        "id": UUID(int=7),
        "tags": ["1", "NA"],
    },
]
ROWS.append(dict.fromkeys(ROWS[0]) | {"code": ""})
ROWS.append(ROWS[0] | {"code": "2024-01-01", "text": "NULL", "ratio": 1e22, "ok": False})
TEXT_FORMATS = ["tsv", "csv", "jsonl", "json"]


@pytest.fixture
def run(inline, write):
    """Run a job in which each pair is in a part of its own."""

    def submit(pairs, columns=(), **options):
        source = f"""
            import datetime
            from decimal import Decimal
            from uuid import UUID
            import pyarrow as pa

            PAIRS = {pairs}
            Columns = {columns}
            Reduce = None

            def Map(source, line):
                return PAIRS[int(line):][:1]
            """
        files = [write(f"in/{number}", f"{number}\n") for number in range(3)]
        return inline.submit(write("job.py", source), files, maps=3, **options)

    return submit


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"output": "out"},
        {"output": "out.tsv.gz"},
        {"output": "out.csv"},
        {"output": "out", "format": "csv.xz"},
        {"output": "out.jsonl"},
        {"output": "out.json"},
        {"output": "out.parquet"},
        {"output": "out", "format": "parquet"},
    ],
    ids=str,
)
def test_every_output_gives_the_same_table(run, options):
    summary = run([((), tuple(row.values())) for row in ROWS], list(ROWS[0]), **options)
    table = summary.to_arrow()
    assert table.to_pylist() == ROWS
    assert [str(type) for type in table.schema.types[:4]] == ["string", "string", "int64", "double"]


@pytest.mark.parametrize("output", [None, "out.csv", "out.jsonl", "out.json"])
def test_what_is_nested_keeps_its_types(run, output):
    rows = [
        {"days": [], "sale": {"price": None, "note": "1"}},
        {"days": [date(2024, 1, 2), None], "sale": {"price": Decimal("0.10"), "note": ""}},
        {"days": None, "sale": None},
    ]
    assert run([((), row) for row in rows], output=output).to_arrow().to_pylist() == rows


def test_a_part_of_empty_dicts_does_not_change_the_type_of_the_others(run):
    pairs = [((), {"map": {1: date(2024, 1, 2)}, "struct": {"n": 1}})]
    pairs.append(((), {"map": {}, "struct": {}}))
    assert run(pairs, output="out.jsonl").to_arrow() == run(pairs).to_arrow()


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_a_column_that_a_part_lacks_is_null_there(run, format):
    summary = run([((), {"a": "x"}), ((), {"b": "y"})], output="out", format=format)
    assert summary.to_arrow().to_pydict() == {"a": ["x", None], "b": [None, "y"]}


def test_tsv_columns_are_named_as_in_other_formats(run):
    pairs = [(("a", 1), ("x",)), (("b",), ("y", "z")), (("c", 3), ())]
    assert run(pairs, output="out").to_arrow().to_pydict() == run(pairs).to_arrow().to_pydict()


@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_a_mixture_comes_back_as_text_but_numbers_as_numbers(run, format):
    pairs = [(1, (1, 1)), ("a", (2.5, Decimal("2.5"))), (True, (None, None))]
    assert run(pairs, output=f"out.{format}").to_arrow().to_pydict() == {
        "key": ["1", "a", "true"],
        "value_1": [1.0, 2.5, None],
        "value_2": [Decimal(1), Decimal("2.5"), None],
    }


@pytest.mark.parametrize("format", ["tsv", "csv"])
def test_text_keeps_floats_that_are_not_finite(run, format):
    table = run("[(1, float('nan')), (2, -1e999)]", output=f"out.{format}").to_arrow()
    nan, infinity = table["value"].to_pylist()
    assert math.isnan(nan)
    assert infinity == -math.inf


@pytest.mark.parametrize("output", [None, "out.parquet", *(f"out.{f}" for f in TEXT_FORMATS)])
@pytest.mark.parametrize("pairs", [[], [(1, (Decimal("1.5"), None))]], ids=["empty", "one row"])
def test_declared_types_are_kept(run, output, pairs):
    columns = "{'n': pa.int16(), 'price': pa.decimal128(12, 2), 'note': str | None}"
    table = run(pairs, columns, output=output).to_arrow()
    assert table.schema.types == [pa.int16(), pa.decimal128(12, 2), pa.string()]
    assert table.to_pylist() == [{"n": 1, "price": Decimal("1.50"), "note": None}][: len(pairs)]


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_a_column_that_its_declared_type_cannot_hold_in_arrow_takes_another(run, format):
    row = (2**70, time(1, tzinfo=UTC), Decimal("1e-20"), 1)
    columns = "{'big': int, 'clock': datetime.time, 'fine': Decimal, 'n': pa.int8()}"
    table = run([((), row)], columns, output=f"out.{format}").to_arrow()
    assert table.to_pylist() == [{"big": 2**70, "clock": "01:00:00+00:00", "fine": row[2], "n": 1}]
    assert table["n"].type == pa.int8()


def test_text_that_arrow_cannot_hold_is_refused(run):
    with pytest.raises(cartwheel.CartwheelError, match=r"make no Arrow table, .* lone surrogate"):
        run([("\ud800", 1)], output="out.jsonl").to_arrow()


@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_a_null_where_no_none_may_be_is_nan(run, format):
    pairs = "[((), {'v': (nan := float('nan')), 'all': [nan], 'sale': {'x': nan, 'any': 1}})]"
    columns = "{'v': float, 'all': list[float], 'sale': {'x': float, 'any': object}}"
    rows = run(pairs, columns, output=f"out.{format}").to_arrow().to_pylist()
    assert repr(rows) == "[{'v': nan, 'all': [nan], 'sale': {'x': nan, 'any': 1}}]"


@pytest.mark.parametrize(
    "numbers", [[Decimal("1.10"), Decimal("2.5")], [Decimal("0.1") + 10**20, 1], [0.1, 1e22]]
)
def test_the_numbers_in_a_column_of_json_have_one_type(run, numbers):
    frame = run([(1, {"n": [number]}) for number in numbers], output="out.tsv").to_pandas()
    found = [cell["n"][0] for cell in frame["value"]]
    assert found == numbers
    assert set(map(type, found)) == {type(numbers[0])}


def test_with_no_output_a_copy_keeps_the_types_of_its_input(inline):
    schema = pa.schema({"x": pa.float32(), "map": pa.map_(pa.string(), pa.int8())})
    table = pa.Table.from_pylist([{"x": 0.5, "map": {"a": 1}}], schema)
    pq.write_table(table, "in.parquet")
    plugin = cartwheel.Plugin(lambda source, row: [((), row)], None, input=cartwheel.Parquet())
    assert inline.submit(plugin, "in.parquet", report="report").to_arrow() == table


def test_txt_gives_its_lines_and_a_workbook_is_refused(run):
    assert run([(1, 7), (2, "")], output="out.txt").to_arrow().to_pydict() == {"value": ["7", ""]}
    with pytest.raises(cartwheel.CartwheelError, match="cannot be read back with its types"):
        run([(1, 7)], output="out.xlsx").to_arrow()


@pytest.mark.parametrize("output", [None, "out"])
def test_one_of_several_outputs_is_named(inline, write, output):
    plugin = write("job.py", "def Flow(): return {'a': [('x', 1)], 'b': [(2, '3')]}")
    summary = inline.submit(plugin, output=output)
    assert summary.to_arrow("b").to_pylist() == [{"key": 2, "value": "3"}]
    with pytest.raises(cartwheel.CartwheelError, match=r"to_pandas\('a'\), to_pandas\('b'\)"):
        summary.to_pandas()


def test_an_output_at_a_url_is_read_until_it_is_changed(run, tmp_path):
    url = f"memory://{tmp_path.name}/out.csv"
    summary = run([("a", 1)], output=url)
    assert summary.to_arrow().to_pylist() == [{"key": "a", "value": 1}]
    run([("a", 2)], output=url, overwrite=True)
    with pytest.raises(cartwheel.CartwheelError, match="changed or replaced"):
        summary.to_arrow()


def test_the_report_names_the_types_and_a_later_client_reads_by_them(local, write):
    plugin = write("job.py", "def Flow(): return [('007', 1), ('8', None)]")
    job = local.submit(plugin, output="out.tsv", report="report").job_id
    assert json.loads(Path("report").read_text())["outputs"] == [
        {"name": "", "rows": 2, "columns": [], "types": {"key": "str", "value": "int | None"}}
    ]
    assert local.wait(job).to_arrow().to_pydict() == {"key": ["007", "8"], "value": [1, None]}


def test_a_secret_in_the_name_of_a_column_is_not_in_the_report(run):
    row = {"hunter2secret": {"of hunter2secret": 1}}
    summary = run([((), row)], output="out.jsonl", env={"KEY": "hunter2secret"}, report="report")
    assert "hunter2secret" not in Path("report").read_text()
    assert summary.to_arrow().to_pylist() == [row]


def test_pandas_rounds_no_int_that_is_beside_a_null(run):
    big = 2**62 + 1
    row = {"n": big, "all": 1, "list": [big, None], "id": UUID(int=7), "day": date(2024, 1, 2)}
    frame = run([((), row), ((), {"all": 2})]).to_pandas()
    assert [str(frame[name].dtype) for name in ("n", "all")] == ["Int64", "int64"]
    assert {name: frame[name][0] for name in frame} == row


@pytest.mark.parametrize("package", ["pandas", "pyarrow"])
def test_a_missing_package_is_named(run, monkeypatch, package):
    summary = run([("a", 1)])
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(cartwheel.CartwheelError, match=f"pip install {package}"):
        summary.to_pandas()
