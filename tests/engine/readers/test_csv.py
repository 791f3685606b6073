import csv
import io
import random
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from cartwheel import Csv
from cartwheel.engine.errors import InputError, PluginError
from cartwheel.engine.readers import text
from cartwheel.engine.readers.csv import parser, record_boundaries
from cartwheel.model.limits import LIMITS
from tests.engine.readers.reading import (
    csv_rows,
    cut,
    described,
    find_each_layout_once,
    planned,
    read,
)

PEOPLE = [{"name": "Ann, Jr", "age": "31"}, {"name": "Bob", "age": "4"}]


def column(kind, *cells, delimiter=";", **options):
    lines = "".join(f"{delimiter.join(['x', f'{chr(34)}{cell}{chr(34)}'])}\n" for cell in cells)
    found = csv_rows(f"id{delimiter}v\n{lines}", {"v": kind}, **options)
    return found if isinstance(found, str) else [row["v"] for row in found]


def test_a_newline_inside_a_cell():
    assert csv_rows('id,t\n1,"p\n2,q"\n3,r\n') == [
        {"id": "1", "t": "p\n2,q"},
        {"id": "3", "t": "r"},
    ]


@pytest.mark.parametrize("seed", range(150))
def test_any_split_gives_the_rows_that_python_reads_from_the_whole(seed, monkeypatch):
    find_each_layout_once(monkeypatch)
    chance = random.Random(seed)
    for module in (text, record_boundaries):
        monkeypatch.setattr(module, "CHUNK_BYTES", chance.choice([1, 3, 16, 1000]))
    delimiter, encoding = chance.choice(",;\t"), chance.choice(["utf-8", "cp1252", "utf-16"])

    def cell():
        inside = chance.choices(
            ['""', "\n", "\r", "\r\n", delimiter, "é", " "], k=chance.randrange(6)
        )
        return chance.choice(["x", 'x"', 'x""y"', "", f'"{"".join(inside)}"', ' "\n"z"', '"\n"'])

    ends = chance.choices(["\n", "\r", "\r\n", "\n\n"], k=chance.randrange(1, 25))
    lines = [f"{cell()}{delimiter}{cell()}" for _ in ends]
    body = "".join(end + line for end, line in zip(ends, lines, strict=True))
    whole = f'"a"{delimiter}b{body}' + chance.choice(["", "\n"])
    parsed = csv.DictReader(
        io.StringIO(whole, newline=""), delimiter=delimiter, skipinitialspace=True
    )
    expected = [row for row, line in zip(parsed, lines, strict=True) if line != delimiter]
    file = described(whole.encode(encoding.replace("utf-8", chance.choice(["utf-8", "utf-8-sig"]))))
    format = Csv(delimiter=delimiter, header_line=1)
    for count in (1, 2, 7, file.size):
        file_ranges = planned([file], count, format, encoding)
        assert len(file_ranges) == (1 if encoding == "utf-16" else min(count, file.size))
        assert read(file_ranges, format, encoding) == expected


@pytest.mark.parametrize("filler", ["x,y\n", 'x,""\n'])
def test_a_split_looks_back_no_further_than_a_record_may_be_long(filler, monkeypatch):
    for module in (record_boundaries, parser):
        monkeypatch.setattr(module, "LIMITS", replace(LIMITS, record_bytes=100))
    monkeypatch.setattr(record_boundaries, "CHUNK_BYTES", 10)
    assert len(csv_rows(f'a,b\n1,"{filler * 18}"\n{filler * 60}')) == 61
    file = described(f'a,b\n1,2\n3,"{filler * 60}'.encode())
    with pytest.raises(InputError, match="line 3 is longer than"):
        read(cut(file, 20), Csv())


@pytest.mark.parametrize(
    "content",
    [
        'name,age\n"Ann, Jr",31\nBob,4',
        "\ufeffname;age\r\nAnn, Jr;31\r\nBob;4\r\n",
        "name\tage\rAnn, Jr\t31\rBob\t4\r",
        'name, age\n"Ann, Jr", 31\nBob,  4\n',
        '\n,\nname,age\n\n"Ann, Jr",31\n,\n \nBob,4\n,,,\n\n',
        'name,age,\n"Ann, Jr",31,\nBob,4,\n',
        'name,age\n"Ann, Jr",31,\nBob,4,\n',
        'name,age,\n"Ann, Jr",31\nBob,4\n',
        "sep=;\nname;age\nAnn, Jr;31\nBob;4\n",
        'People\n\nname,age\n"Ann, Jr",31\nBob,4\n',
        'People,\nAs of May,\n,\nname,age\n"Ann, Jr",31\nBob,4\n',
        "People, by age\nname;age\nAnn, Jr;31\nBob;4\n",
        'age,name\n31,"Ann, Jr"\n4,Bob\n',
    ],
)
def test_files_as_people_save_them(content):
    assert csv_rows(content) == PEOPLE
    assert csv_rows(content, ["name", "age"]) == PEOPLE


def test_columns_are_found_however_they_are_spelt():
    content = "Sales, 2024, final\n ARR_DELAY ;x;x;Origin\n5;;;A\nNA;;;B\n;;;NA\n"
    assert csv_rows(content, {"origin": str, "Arr Delay": int | None}) == [
        {"origin": "A", "Arr Delay": 5},
        {"origin": "B", "Arr Delay": None},
        {"origin": "NA", "Arr Delay": None},
    ]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("", {}, []),
        ("\n,,\n", {}, []),
        ("a,b\n", {}, []),
        ("a\n1\n\n2\n", {}, [{"a": "1"}, {"a": "2"}]),
        ("a\nx;y\nz\nw\n", {"columns": ["a"]}, [{"a": "x;y"}, {"a": "z"}, {"a": "w"}]),
        ("a\n1,5\n2,5\n", {"columns": {"a": float}}, [{"a": 1.5}, {"a": 2.5}]),
        (
            "a,b,\n1,2,\n3,4,x\n",
            {},
            [{"a": "1", "b": "2", "column_3": ""}, {"a": "3", "b": "4", "column_3": "x"}],
        ),
        ("name,n\nx,oops\ny,2\n", {}, [{"name": "x", "n": "oops"}, {"name": "y", "n": "2"}]),
        ("Umsatz, Mai\nx;n\na;1,5\nb;2,5\n", {}, [{"x": "a", "n": "1,5"}, {"x": "b", "n": "2,5"}]),
        ("tags\na|b\nc|d\n", {"header_line": 1}, [{"tags": "a|b"}, {"tags": "c|d"}]),
        ('sep=§\na§b\n1§"\n2§3"\n', {}, [{"a": "1", "b": "\n2§3"}]),
        ('1,"' + "x\n" * 150 + '"\n', {"header": False}, [["1", "x\n" * 150]]),
        (",a\n0,x\n", {}, [{"column_1": "0", "a": "x"}]),
        ("land,2019\nx,1\n", {}, [{"land": "x", "2019": "1"}]),
        ("T\nland,2019\nx,1\n", {"header_line": 2}, [{"land": "x", "2019": "1"}]),
        ("1;2;\n3;4;5\n", {"header": False}, [["1", "2", ""], ["3", "4", "5"]]),
        ("1,x,y\n2,,\n", {"header": False, "columns": {"n": int}}, [{"n": 1}, {"n": 2}]),
        ("Made on,May\na,b,c\n1,2,3\n4,5,6\n", {"columns": ["c"]}, [{"c": "3"}, {"c": "6"}]),
    ],
)
def test_layouts(content, options, expected):
    assert csv_rows(content, **options) == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('a,b\n1,"x\ny"\n2\n3,4\n', {}, "line 4 has 1 cell, but line 1 has 2"),
        ("a,b\n1,2\n3,4,\n", {}, "line 3 has 3 cells"),
        ("a,b\n1,2,3\n", {}, "line 2 has 3 cells"),
        ('a,b\n1,2\n3,"4\n5,6\n', {}, 'line 3 has a cell that opens with "'),
        ("a,a\n1,2\n", {}, "line 1 has two columns named 'a'"),
        ("a,b\n1,2\n", {"columns": ["c"]}, "line 1 has no column 'c'. It has: 'a', 'b'"),
        ("A b,a_B\n1,2\n", {"columns": ["ab"]}, "two columns named 'ab'"),
        ("a;b,c\n1;2,3\n", {}, "line 1 may be separated by ',' or by ';'"),
        ("tags\na|b\nc|d\n", {}, "line 1 may be the header, or a title"),
        ("name\nSmith, Al\nDoe, Jo\nRoe, Bo\n", {}, "line 1 may be the header, or a title"),
        ("full name\nSmith; Al\nDoe; Jo\nRoe; Bo\n", {}, "line 1 may be the header, or a title"),
        ("the tags\na;b\nc;d\ne;f\ng\n", {}, "line 1 may be the header, or a title"),
        ("the tags\na;b\nc;d\na;f\n", {}, "line 1 may be the header, or a title"),
        ('tags\n""\na|b\nc|d\n', {}, "line 1 may be the header, or a title"),
        ("name,\nbob,x\nal,y\n", {}, "line 1 may be the header, or a title"),
        ("a,b,c\nbob,none\nal,3\ncy,4\n", {}, "line 1 may be the header, or a title"),
        ("Made,2024-03-04\nname,n\nx,1\n", {}, "line 1 may be the header, or a title"),
        ("Staff, May\n\nname,city\nx,y\n", {}, "line 1 may be the header, or a title"),
        ("Sales,,Q1\n,,\na,b,c\nx,y,1\n", {}, "line 1 may be the header, or a title"),
        ("a\n1\n", {"header_line": 30}, "line 30 is to be the header"),
        ("price\n1,5\n2,5\n", {}, "line 1 may be the header, or a title"),
        ("Sales, May\nname,n\nx,1\n", {}, "line 1 may be the header, or a title"),
        ("a,b\nc,d,e\nf,g,h\ni,j,k\n", {}, "line 1 may be the header, or a title"),
        ("1,2\n", {"header": False, "columns": list("abc")}, "has 2 cells, but columns names 3"),
    ],
)
def test_what_is_unclear_or_broken_is_named(content, options, message):
    assert message in csv_rows(content, **options)


@pytest.mark.parametrize(
    ("kind", "cells", "options", "expected"),
    [
        (float, ["1.234", "2,5", "1.000.000,25", "\u22127"], {}, [1234, 2.5, 1000000.25, -7]),
        (float, ["1,234", "2.5", "1e3", "1 000.5"], {}, [1234, 2.5, 1000, 1000.5]),
        (float, ["1.234"], {"delimiter": ","}, [1.234]),
        (int, ["1,000", "25,000"], {"delimiter": ","}, [1000, 25000]),
        (float, ["1,234"], {"decimal": ","}, [1.234]),
        (int, [" 7 ", "3,0", "1.000"], {}, [7, 3, 1000]),
        (Decimal | None, ["0,10", "n/a", ""], {}, [Decimal("0.10"), None, None]),
        (bool, ["TRUE", "no", "1"], {}, [True, False, True]),
        (str.upper, ["a"], {}, ["A"]),
        (date, ["03/04/2024", "13.4.2024"], {}, [date(2024, 4, 3), date(2024, 4, 13)]),
        (date, ["03/04/2024", "4/13/2024"], {}, [date(2024, 3, 4), date(2024, 4, 13)]),
        (date, ["3/4/24"], {"date_format": "%m/%d/%y"}, [date(2024, 3, 4)]),
        (
            date,
            ["2024-03-04", "2024/3/4", "4 Mar 2024", "March 4th, 2024", "Mon, 04-MAR-2024 00:00"],
            {},
            [date(2024, 3, 4)] * 5,
        ),
        (
            datetime,
            ["2024-03-04T05:06:00.000000000Z", "3/14/2024 5:06 PM"],
            {},
            [datetime(2024, 3, 4, 5, 6, tzinfo=UTC), datetime(2024, 3, 14, 17, 6)],
        ),
    ],
)
def test_cells(kind, cells, options, expected):
    assert column(kind, *cells, **options) == expected


@pytest.mark.parametrize(
    ("kind", "cells", "message"),
    [
        (float, ["1", "1.234"], "line 3 has '1.234' in the column 'v', which may be 1.234 or 1234"),
        (
            float,
            ["1,5", "2.5"],
            "line 3 has '2.5' in the column 'v', which is not a number with ','",
        ),
        (int, ["1.5"], "is not a valid int"),
        (datetime, ["2024-03-04 17.06"], "is not a valid datetime"),
        (datetime, ["2024-03-04 05:06:07.123456089"], "is finer than the microseconds"),
        (int, ["1", "NA"], "is missing. If that is allowed, write int | None"),
        (date, ["03/04/2024"], "line 2 has '03/04/2024' in the column 'v', which may have the day"),
        (date, ["13/04/2024", "04/13/2024"], "is not in this file's date order"),
        (date, ["4-Mar-24"], "has no century"),
        (date, ["2024-03-04 05:06"], "has a time of day"),
    ],
)
def test_cells_that_are_bad_or_ambiguous(kind, cells, message):
    assert message in column(kind, *cells)


def test_an_error_in_map_names_the_line_that_its_row_begins_on():
    file = described(b'T\na,b\nx,"\n\n"\n\nbad,1\n')
    for offset in range(file.size):
        with pytest.raises(KeyError) as caught:
            read(cut(file, offset), Csv(), on_record=lambda row: {"x": None}[row["a"]])
        assert caught.value.__notes__ == ["at input, line 7: {'a': 'bad', 'b': '1'}"]


def test_a_quote_that_is_never_closed_is_refused_at_the_limit():
    file = described(b'a,b\n1,"' + (b"x" * 9999 + b"\n") * 7000)
    with pytest.raises(InputError, match="line 2 is longer than 64 MiB"):
        read(cut(file), Csv())


@pytest.mark.parametrize(
    "options",
    [
        {"columns": "a"},
        {"columns": {"a": int | str}},
        {"header": 2},
        {"delimiter": "ab"},
        {"escape": "/"},
    ],
    ids=str,
)
def test_slips_in_the_arguments(options):
    with pytest.raises(PluginError, match="Csv"):
        Csv(**options)
