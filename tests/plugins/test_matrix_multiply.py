"""The matrix example, on files as people save them. test_classics.py has its lists of cells."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tools import ROOT

PLUGIN = ROOT / "plugins" / "matrix_multiply.py"
A = "1,2,3\n4,5,6\n"
B = "7,8\n9,10\n11,12\n"
PRODUCT = [(58, 64), (139, 154)]
SQUARE = "1\t2\t3\n4\t5\t6\n7\t8\t9\n"


@pytest.fixture
def multiply(inline, write):
    def multiply(a, b, output=None, **params):
        Path("a.csv").write_bytes(a.encode())
        Path("b.csv").write_bytes(b.encode())
        inputs = {"a": "a.csv", "b": "b.csv"}
        summary = inline.submit(PLUGIN, inputs, params=params, output=output)
        return (
            None
            if output
            else [value if key == () else (*key, value) for key, value in summary.results()]
        )

    return multiply


@pytest.mark.parametrize(
    "a",
    [
        A,
        "\ufeff1;2;3\r\n4;5;6",
        "1\t2\t3\n\n4\t5\t6\n\t\t\n",
        " 1   2 3\n4 5 6\n",
        '"1", "2", "3",\n"4", "5", "6",\n',
        "Matrix A; made in 2024,,\n,,\nx,y,z\n1,2,3\n4,5,6\n",
        "Sales of 2024\n1 2 3\n4 5 6\n",
        ",,,\n,1,2,3\n,4,5,6\n",
        ";x;y;z\nnorth;1,0;2;3\nsouth;4;5;6,00\n",
        "sep=;\n1;2;3\n4;5;6\n",
        ",2021,2022,2023\nnorth,1,2,3\nsouth,4,5,6\n",
        # As R's write.csv and write.csv2 have it
        '"","V1","V2","V3"\n"1",1,2,3\n"2",4,5,6\n',
        '"";"V1";"V2";"V3"\n"1";1;2;3\n"2";4;5;6\n',
    ],
)
def test_a_grid_gives_the_same_product_however_it_was_saved(multiply, a):
    assert multiply(a, B.replace(",", "\t")) == PRODUCT


def test_labels_that_pandas_and_numpy_write_are_no_part_of_a_matrix(multiply):
    a, b = np.arange(1, 7).reshape(2, 3), np.arange(7, 13).reshape(3, 2)
    assert (
        multiply(pd.DataFrame(a).to_csv(), pd.DataFrame(b, columns=["x", "y"]).to_csv()) == PRODUCT
    )
    np.savetxt("saved", a, header="x y z")
    assert multiply(Path("saved").read_text(), pd.Series([1, 0, 2]).to_csv()) == [(7,), (16,)]


def test_numbers_as_spreadsheets_write_them(multiply):
    assert multiply('"1,200.5",\u22122,1E+2,0.1\n', "1\n1\n1\n3\n") == [(1298.8,)]
    assert multiply("1.200,5;1.000\n", "1\n1\n") == [(2200.5,)]
    assert multiply("(0.1)\n", "3\n") == [(-0.3,)]


def test_blocks_that_do_not_divide_and_a_product_that_is_multiplied_again(multiply):
    a, b = (np.random.default_rng(0).integers(0, 3, shape) for shape in [(7, 10), (10, 5)])
    a[2] = 0
    texts = ["".join(",".join(map(str, row)) + "\n" for row in matrix) for matrix in (a, b)]
    multiply(*texts, output="product.csv", block=3)
    product = Path("product.csv").read_text()
    heading, *rows = csv.reader(product.splitlines())
    assert heading == [f"column {number}" for number in range(1, 6)]
    assert rows == (a @ b).astype(str).tolist()
    assert multiply(product, "1\n" * 5) == [(total,) for total in (a @ b).sum(axis=1)]


@pytest.mark.parametrize("separator", [" ", "\t"])
def test_lists_of_cells_need_no_setting(multiply, separator):
    a, b = "0 0 2\n0 1 3\n\n", "0 5 10\n1 5 0.5\n"
    assert multiply(a.replace(" ", separator), b.replace(" ", separator)) == [(0, 5, 21.5)]


def test_a_list_that_it_wrote_is_read_as_one(multiply):
    multiply("0 0 2\n1 1 3\n", "0 0 1\n1 1 1\n", output="cells.csv")
    cells = Path("cells.csv").read_text()
    assert multiply(cells, cells) == [(0, 0, 4), (1, 1, 9)]


def test_the_settings_answer_its_questions(multiply):
    assert multiply(SQUARE, SQUARE, layout="grid") == [(30, 36, 42), (66, 81, 96), (102, 126, 150)]
    assert multiply("0 1 2\n", "1 2 3\n4 5 6\n7 8 9\n", layout="row column value") == [(0, 2, 6)]
    assert multiply("1,500;2\n", "1,5\n2\n", decimal="comma") == [(6.25,)]
    assert multiply("1,500;2\n", "1\n2\n", decimal="point") == [(1504,)]
    assert multiply('"1,5","2"\n', "2\n0,5\n", decimal="comma") == [(4,)]
    assert multiply("0 0 1.000\n", "0\t0\t0,5\n", decimal="comma") == [(0, 0, 500)]
    assert multiply("x,y\n1,5\n2,7\n", "1\n1\n", all_numbers=True) == [(6,), (9,)]


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (A, "1,2\n3,4\n", "A 2\xd73 matrix cannot be multiplied by a 2\xd72 one"),
        (SQUARE, SQUARE, "may be a grid of 3 columns.*“Layout”"),
        ("1\t0\t2\n0\t1\t1\n", "1\t1\t0\n2\t2\t1\n", "may be a grid"),
        ("1 2 3\n4 5 6\n", "7 8 9\n10 11 12\n", "may be a grid"),
        ("1,2,3\n4,five,6\n", B, "a.csv, line 2, column 2 has .five., which is not a number"),
        ("one,2,3\n4,5,6\n", B, "line 1, column 1 has .one."),
        ("1,,3\n4,5,6\n", B, "line 1, column 2 is empty"),
        ("1,2,3\n\n4,5\n", B, "line 3, column 3 is empty"),
        ("1,2\n4,5,6\n", B, "line 2 has more cells than the first row"),
        ("1,2,3\n,,\n4,5,6\n", B, "line 2, column 1 is empty"),
        ("#N/A,#N/A,#N/A\n4,5,6\n", B, "has .#N/A., which is not a number"),
        ("1O\n2\n", "3\n", "has .1O., which is not a number"),
        ("area,2021,2022,2023\nnorth,1,2,3\n", B, "first row may hold the columns' names"),
        ("0,1,2\n1.5,2.0,3.0\n", B, "first row may hold the columns' names"),
        (A, "id,x\n1,7\n2,9\n3,11\n", "first column may only number the rows"),
        (",x,y,z\nn,1,2,3\ns,4,5,6\nSumme,5,7,9\n", B, "last row may hold totals"),
        (A, "x,Total\n7,7\n9,9\n11,11\n", "last column may hold totals"),
        ("1.000\t2.500\n", "1\n2\n", "1.000, whose decimal mark may be"),
        ("1\t2\n", "1,5\n2,5\n", "a comma may separate two columns"),
        ("3\n", "1,5\n", "a comma may separate two columns"),
        ("1,2,nan\n", B, "has .nan., which is not a number"),
        ("1,500;2\n", "1\n2\n", "1,500, whose decimal mark may be"),
        ("1;2\n", "1,5\n2,5\n", "a comma may separate two columns or be the decimal mark"),
        ("1,5;2.5\n", "1\n2\n", "has 2.5, but the decimal mark here is “,”"),
        ("", B, "The file for a has no rows"),
        ("row,column,value\n0,0,1\n", B, "One file is a grid"),
    ],
)
def test_what_is_wrong_or_unclear_is_named(multiply, a, b, message):
    with pytest.raises(ValueError, match=message):
        multiply(a, b)
