"""CSV as Spark, pandas, Polars, DuckDB and Cartwheel write it."""

import csv
import io
import random
import re
from dataclasses import replace

import pytest

from cartwheel import Csv
from cartwheel.engine.errors import InputError
from cartwheel.engine.progress import Meter
from cartwheel.engine.readers import text
from cartwheel.engine.readers.csv import record_boundaries
from tests.engine.readers.reading import (
    csv_rows,
    cut,
    described,
    find_each_layout_once,
    planned,
    read,
)

SPARKS_NAME = "part-00000-529fb86d-71b8-462d-b7e1-009482cd57ce-c000.csv"
NAMES_THE_ARGUMENT = r'Csv(escape="\\")'
# Each value, and what Spark 4 wrote for it
AS_SPARK_WRITES = {
    '5" nail': r'"5\" nail"',
    r"C:\dir": r"C:\dir",
    "C:\\dir\\": "C:\\dir\\",
    "\\\\": "\\\\",
    "a,b\\": r'"a,b\\"',
    r"a\"b": r'"a\\\"b"',
    '"': r'"\""',
    '""': r'"\"\""',
    'x",y': r'"x\",y"',
    'ends"': r'"ends\""',
    'a"\nb': '"a\\"\nb"',
    "cr\r\nlf": '"cr\r\nlf"',
    "": '""',
}


def test_sparks_cells_are_read_with_its_escape():
    content = "id,text\n" + "".join(f"1,{cell}\n" for cell in AS_SPARK_WRITES.values())
    assert [row["text"] for row in csv_rows(content, escape="\\")] == list(AS_SPARK_WRITES)


@pytest.mark.parametrize("layout", ["id,t\n1,{}\n", 't\nx\n{}\n"z,"\n', "t;n\n{};1\nx;2\n"])
@pytest.mark.parametrize("value", [value for value in AS_SPARK_WRITES if '"' in value])
def test_without_the_argument_an_escaped_quote_fails_and_names_it(layout, value):
    assert NAMES_THE_ARGUMENT in csv_rows(layout.format(AS_SPARK_WRITES[value]))


@pytest.mark.parametrize("cell", [r'"5\" nail"', '"a\\"\n2,b\n3,c"', r'"ends\""'])
def test_an_escape_is_noticed_far_into_a_file_wherever_that_is_split(cell):
    message = csv_rows("a,b\n" + "1,2\n" * 100 + f"1,{cell}\n1,2\n")
    assert message.startswith("input, line 102 ")
    assert NAMES_THE_ARGUMENT in message


def test_escapes_matter_only_if_they_change_a_cell_that_the_job_takes():
    content = 'id,name,city\n1,"W. \\"Bud\\" Barron","Dublin"\n2,"x","y"\n'
    assert [row["city"] for row in csv_rows(content, columns=["id", "city"])] == ["Dublin", "y"]
    assert NAMES_THE_ARGUMENT in csv_rows(content, columns=["name"])
    for shifting in (r'"x\",y"', '"x\\"\n3,y"'):
        file = described(content.replace('"x"', shifting).encode())
        for offset in range(file.size):
            with pytest.raises(InputError, match=re.escape(NAMES_THE_ARGUMENT)):
                read(cut(file, offset), Csv(["city"]))


def test_a_doubled_backslash_is_unclear_only_in_a_file_that_spark_named():
    content = b'a,b\nx,"\\\\,"\n'
    assert read(cut(described(content)), Csv()) == [{"a": "x", "b": "\\\\,"}]
    file = described(content, SPARKS_NAME)
    with pytest.raises(InputError, match="line 2 has a backslash"):
        read(cut(file), Csv())
    assert read(cut(file), Csv(escape="\\")) == [{"a": "x", "b": "\\,"}]
    assert read(cut(file), Csv(escape='"')) == [{"a": "x", "b": "\\\\,"}]


def test_the_first_row_of_a_jobs_single_tsv_is_not_taken_for_a_header():
    file = described(b"apple\t12\npear\t7\n", "counts.tsv")
    with pytest.raises(InputError, match=r"read that by Tsv\(\)"):
        read(cut(file), Csv())
    assert len(read(cut(file), Csv(header=False))) == 2
    years = described(b"fruit\t2024\npear\t7\n", "years.tsv")
    assert read(cut(years), Csv()) == [{"fruit": "pear", "2024": "7"}]


def test_sparks_first_row_is_not_taken_for_a_header():
    file = described(b"1,a\n2,b\n", SPARKS_NAME)
    with pytest.raises(InputError, match=r"Csv\(header=False\)"):
        read(cut(file), Csv())
    assert read(cut(file), Csv(header_line=1)) == [{"1": "2", "a": "b"}]


def as_spark(cell):
    if not set(cell) & set('",\r\n'):
        return cell
    return '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"'


@pytest.mark.parametrize("seed", range(40))
def test_any_split_gives_the_values_that_were_written_in_either_way(seed, monkeypatch):
    find_each_layout_once(monkeypatch)
    chance = random.Random(seed)
    for module in (text, record_boundaries):
        monkeypatch.setattr(module, "CHUNK_BYTES", chance.choice([1, 3, 16, 1000]))

    def cell():
        return "".join(chance.choices('\\\\"",\n\r é', k=chance.randrange(6)))

    table = [["a", "n", "b"], *([cell(), "1", cell()] for _ in range(chance.randrange(1, 20)))]
    expected = [dict(zip(table[0], row, strict=True)) for row in table[1:]]
    csv.writer(doubled := io.StringIO()).writerows(table)
    escaped = "".join(",".join(map(as_spark, row)) + "\n" for row in table)
    for content, escape in [(doubled.getvalue(), None), (escaped, "\\")]:
        file, format = described(content.encode()), Csv(escape=escape)
        for count in (1, 3, file.size):
            assert read(planned([file], count, format), format) == expected


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a,b\n x, y \n", {}, [{"a": " x", "b": " y "}]),
        ('a,b\n x, "y,z"\n', {}, [{"a": " x", "b": "y,z"}]),
        ('"a", "b"\n x, y\n', {}, [{"a": "x", "b": "y"}]),
        ('"a, 1",b\nx, y\n', {}, [{"a, 1": "x", "b": " y"}]),
        ("1, x\n2,y\n", {"header": False}, [["1", " x"], ["2", "y"]]),
        ("1, x\n2, y\n", {"header": False}, [["1", "x"], ["2", "y"]]),
    ],
)
def test_spaces_are_kept_unless_they_follow_the_separators_as_a_rule(content, options, expected):
    assert csv_rows(content, **options) == expected


@pytest.mark.parametrize(
    ("content", "header", "expected", "empty"),
    [
        ('a,b\n"",""\n,\n\nx,\n" ",\n""\n', True, [["", ""], ["x", ""], [" ", ""]], 3),
        ('\na\n""\n\n"\n\n"\n \n\xa0\n', True, [[""], ["\n\n"], ["\xa0"]], 2),
        (',\n"",""\nx,y\n\r\n', False, [["", ""], ["x", "y"]], 2),
        ('"",""\n"",""\n', False, [["", ""], ["", ""]], 0),
        (",\n\n", False, [], 2),
    ],
)
def test_quoted_empty_cells_are_a_record_and_empty_rows_count(content, header, expected, empty):
    file = described(content.encode())
    for offset in range(file.size):
        meter = Meter()
        records = read(cut(file, offset), Csv(header=header), meter=meter)
        assert [list(row.values()) if header else row for row in records] == expected
        assert meter.empty_rows == empty


def test_nothing_is_guessed_about_a_jobs_own_csv():
    file = replace(described(b'a,1\nb,c\n,\n2,"\\"\n'), written_as="csv")
    assert read(cut(file), Csv(escape="\\")) == [
        {"a": "b", "1": "c"},
        {"a": "", "1": ""},
        {"a": "2", "1": "\\"},
    ]
