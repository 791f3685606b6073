"""The kernels' CSV parsers, with the csv module as the oracle."""

import csv
import io
import random
import sys

import pytest

from cartwheel.engine.kernel import native, reference

CELLS = ["", " ", "a", "word", "é語😀", "\xa0", "\x00", "\x1f", "x" * 40, "C:\\dir", "a,b;c", 'q"q']
FRAGMENTS = [*'"""\\,;\t  a#-\x00\x01é\u2003\udcff', '""', "seven..", "y" * 33]


def expected(lines, delimiter, is_spaced):
    return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=is_spaced))


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(("delimiter", "end"), [(",", "\n"), (";", "\r\n"), ("\t", "\r")])
def test_what_the_csv_module_writes_is_tidy(kernel, quoting, delimiter, end):
    chance = random.Random(0)
    cells = [cell for cell in CELLS if quoting == csv.QUOTE_MINIMAL or "\\" not in cell]
    rows = [[*chance.choices(cells, k=19), str(number)] for number in range(2000)]
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=end).writerows(rows)
    *lines, rest = kernel.split_after_ends(text.getvalue())
    names = tuple(f"c{number}" for number in range(20))

    assert rest == ""
    assert kernel.CsvParser(delimiter, False, 20, None).tidy_rows(lines) == rows
    records = kernel.CsvParser(delimiter, False, 20, names).tidy_rows(lines)
    assert [list(record.items()) for record in records] == [
        list(zip(names, row, strict=True)) for row in rows
    ]


@pytest.mark.parametrize(
    "line",
    [
        "a",
        "a,b,c",
        ",",
        '" ",\xa0',
        '"a',
        'a,"b',
        'a"b,c',
        '"a"b,c',
        '"a\\",b',
        ' "a",b',
        "a,\udcff",
    ],
)
def test_one_unusual_line_leaves_the_batch_to_the_csv_module(kernel, line):
    parser = kernel.CsvParser(",", False, 2, ("x", "y"))
    assert parser.tidy_rows(["a,b\n", f"{line}\n"]) is None
    assert parser.tidy_rows(["a,b\n"]) == [{"x": "a", "y": "b"}]


@pytest.mark.parametrize("is_spaced", [False, True])
@pytest.mark.parametrize("delimiter", ",\t\x00")
def test_both_kernels_take_the_same_lines_and_agree_with_the_csv_module(delimiter, is_spaced):
    chance = random.Random(1)
    parsers = [kernel.CsvParser(delimiter, is_spaced, 2, None) for kernel in (native, reference)]
    taken = 0
    for _ in range(30_000):
        cells = ("".join(chance.choices(FRAGMENTS, k=chance.randrange(4))) for _ in range(2))
        quoted = (chance.choice(["{}", '"{}"', ' "{}"']).format(cell) for cell in cells)
        lines = [delimiter.join(quoted) + chance.choice(["\n", "\r\n", "\r", ""])]
        rows, specified = (parser.tidy_rows(lines) for parser in parsers)
        assert rows == specified, lines
        if rows is not None:
            assert rows == expected(lines, delimiter, is_spaced), lines
            taken += 1
    assert taken > 3000


def test_rows_are_the_users_to_change(kernel):
    parser = kernel.CsvParser(",", False, 2, ("x", "y"))
    first, second = parser.tidy_rows(["a,b\n"] * 2)
    first["z"] = first.pop("x")
    assert [second] == parser.tidy_rows(["a,b\n"]) == [{"x": "a", "y": "b"}]


def test_a_parser_lets_go_of_its_cells():
    parser = native.CsvParser(",", False, 2, None)
    ((cell, _),) = parser.tidy_rows(["kept,b\n"])
    assert parser.tidy_rows(["kept,b\n", "kept\n"]) is None
    del parser
    assert sys.getrefcount(cell) == 2


def test_lines_are_split_as_a_file_would_split_them(kernel):
    chance = random.Random(2)
    for _ in range(3000):
        text = "".join(chance.choices("\r\r\n\na語\x0c", k=chance.randrange(8)))
        *lines, rest = kernel.split_after_ends(text)
        assert [*lines, *filter(None, [rest])] == io.StringIO(text, newline="").readlines()
        assert not rest.endswith(("\r", "\n"))
