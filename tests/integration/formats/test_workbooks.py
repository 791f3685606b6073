"""A workbook holds each value exactly, as a real cell if it can and otherwise as text."""

import os
import re
import tempfile
import zipfile
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pandas as pd
import pyarrow as pa
import pytest

import cartwheel
from cartwheel.engine.writers import xlsx
from cartwheel.model.limits import LIMITS
from tests.support.formats import emitting
from tests.support.workbooks import sheet_of, sheet_rows

TEXTS = [
    *("=1+1", "{=SUM(A1:A2)}", "+1", "@x", "'quoted", "007", "1e5", "TRUE", "#N/A", "2024-01-02"),
    *("https://example.com", "mailto:a@example.com", "internal:A1"),
    *("_x0041_", "_x005F_", "_x0041_x0042_", "_x0041\x01", "\0\x1b\ufffe\uffff", "a\r\nb\tc"),
    *("", " ", "  lead", "trail\n", "<r>a</r>", "<r><t>&amp;</t></r>", "]]>", "é😀"),
]
# A value, what openpyxl reads if that is not the same, and the cell's format
REAL_CELLS = [
    (True, None, "General"),
    (-999_999_999_999_999, None, "0"),
    (0.1 + 0.2, None, "General"),
    (1.7976931348623157e308, None, "General"),
    (Decimal("19.90"), 19.9, "0.00"),
    (Decimal("1.500000000000000000"), 1.5, "0.000000000000000000"),
    (Decimal("1E+3"), 1000.0, "0"),
    (date(1900, 3, 1), datetime(1900, 3, 1), "yyyy-mm-dd"),
    (datetime(2024, 2, 29, 1, 2, 3), None, "yyyy-mm-dd hh:mm:ss"),
    (datetime(9999, 12, 31, 23, 59, 59, 999_000), None, "yyyy-mm-dd hh:mm:ss.000"),
    (time(), None, "hh:mm:ss"),
    (time(23, 59, 59, 1000), None, "hh:mm:ss.000"),
    (timedelta(days=70, seconds=1), None, "[h]:mm:ss"),
]
AS_TEXT = [
    (10**15, "1000000000000000"),
    (Decimal("0.1234567890123456"), "0.1234567890123456"),
    (Decimal("1E-400"), "1E-400"),
    (Decimal("NaN"), "NaN"),
    (float("nan"), "nan"),
    (float("-inf"), "-inf"),
    (5e-324, "5e-324"),
    (date(1900, 2, 28), "1900-02-28"),
    (datetime(1899, 1, 1), "1899-01-01T00:00:00"),
    (datetime(2024, 1, 2, tzinfo=UTC), "2024-01-02T00:00:00+00:00"),
    (datetime(2024, 1, 2, microsecond=1), "2024-01-02T00:00:00.000001"),
    (pd.Timestamp("2024-01-02 00:00:00.000000001"), "2024-01-02T00:00:00.000000001"),
    (time(1, tzinfo=UTC), "01:00:00+00:00"),
    (timedelta(hours=-1), "-01:00:00"),
    (timedelta(days=3_000_000), "72000000:00:00"),
    (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    (b"\xff", "/w=="),
    ([1, {"a": None}], '[1, {"a": null}]'),
]


def cells_for(client, values):
    client.submit(*emitting([((), {"v": value}) for value in values]), output="out.xlsx")
    return [cell for (cell,) in sheet_of("out.xlsx").iter_rows(min_row=2)]


def test_text_is_always_text_in_the_header_too(inline):
    inline.submit(*emitting([((), {text: text for text in TEXTS})]), output="out.xlsx")
    assert sheet_rows("out.xlsx") == [TEXTS, TEXTS]
    cells = [cell for row in sheet_of("out.xlsx") for cell in row]
    assert {(c.data_type, c.number_format, c.hyperlink) for c in cells} == {("s", "@", None)}
    xml = zipfile.ZipFile("out.xlsx").read("xl/worksheets/sheet1.xml")
    assert b'<t xml:space="preserve">  lead</t>' in xml


def test_what_a_sheet_holds_exactly_is_a_real_cell(inline):
    cells = cells_for(inline, [value for value, _, _ in REAL_CELLS])
    expected = [(repr(read or value), format) for value, read, format in REAL_CELLS]
    assert [(repr(cell.value), cell.number_format) for cell in cells] == expected


def test_anything_else_is_its_text(inline):
    cells = cells_for(inline, [value for value, _ in AS_TEXT])
    assert [cell.value for cell in cells] == [text for _, text in AS_TEXT]


def test_pandas_reads_typed_columns_that_are_wide_enough(inline):
    table = pa.table({"at": [datetime(2024, 1, 2, 3), None], "n": [1.5, 2], "s": ["x" * 99, "y"]})
    inline.submit(*emitting([((), table)]), output="out.xlsx")
    frame = pd.read_excel("out.xlsx")
    assert [kind.kind for kind in frame.dtypes] == ["M", "f", "O"]
    assert frame["n"].sum() == 3.5
    sheet = sheet_of("out.xlsx")
    assert [int(sheet.column_dimensions[letter].width) for letter in "ABC"] == [21, 10, 62]
    assert sheet.freeze_panes == "A2"


def test_a_last_row_of_none_is_kept(inline):
    assert [cell.value for cell in cells_for(inline, [1, None])] == [1, None]


def test_the_same_rows_give_the_same_bytes_and_leave_no_temporary_files(inline, monkeypatch):
    os.mkdir("temporary")
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("temporary"))
    for maps in (1, 3):
        job = emitting([(n, date(2024, 1, n)) for n in (1, 2, 3)])
        inline.submit(*job, output=f"{maps}.xlsx", maps=maps)
    assert Path("1.xlsx").read_bytes() == Path("3.xlsx").read_bytes()
    with zipfile.ZipFile("1.xlsx") as archive:
        assert {member.date_time[0] for member in archive.infolist()} == {1980}
        assert set(re.findall(rb"(\d{4})-\d\d-", archive.read("docProps/core.xml"))) == {b"1980"}
    assert not [path for path in Path("temporary").rglob("tmp*") if path.is_file()]


def test_the_longest_text_is_whole(inline):
    texts = ["x" * 32_767, "😀" * 16_383]
    assert [cell.value for cell in cells_for(inline, texts)] == texts


@pytest.mark.parametrize("long", ["x" * 32_768, "😀" * 16_384, ["x" * 32_764]], ids=range(3))
@pytest.mark.parametrize(
    ("parts", "options"),
    [
        ({}, {"output": "out.xlsx", "skip_bad": 5}),
        ({"columns": {"id": str, "note": object}}, {"output": "out", "format": "xlsx"}),
    ],
)
def test_longer_text_is_refused_wherever_it_comes(inline, long, parts, options):
    pairs = [((), {"id": "a", "note": "short"}), ((), {"id": "culprit", "note": long})]
    with pytest.raises(cartwheel.JobFailed) as failed:
        inline.submit(*emitting(pairs, **parts), maps=1, **options)
    assert "in column 'note'" in str(failed.value)
    assert "has 32,768 characters, and a sheet's cell holds 32,767. Shorten" in str(failed.value)
    assert re.search("culprit|numbers, line 2", str(failed.value))
    assert not os.path.exists(options["output"])


def test_too_long_a_name_is_refused(inline):
    with pytest.raises(cartwheel.JobFailed, match=r"names of the columns.* holds 32,767"):
        inline.submit(*emitting([((), {"x" * 32_768: 1})]), output="out.xlsx")


def test_too_many_rows_or_columns_are_refused(inline, monkeypatch):
    monkeypatch.setattr(xlsx, "LIMITS", replace(LIMITS, sheet_rows=4, sheet_columns=2))
    inline.submit(*emitting([(1, 2)] * 3), output="full.xlsx", maps=2)
    assert len(sheet_rows("full.xlsx")) == 4
    with pytest.raises(cartwheel.JobFailed, match=r"which is 4 with the header\. Keep fewer, or"):
        inline.submit(*emitting([(1, 2)] * 4), output="out.xlsx", maps=2)
    with pytest.raises(cartwheel.JobFailed, match="has 3 columns, and a sheet holds 2"):
        inline.submit(*emitting([(1, (2, 3))]), output="out.xlsx")
    assert not os.path.exists("out.xlsx")


@pytest.mark.install
def test_a_job_gets_the_library(local, write):
    plugin = write("job.py", "def Map(_, line): yield line, 1.5\nReduce = None")
    local.submit(plugin, write("text", "=a"), output="out.xlsx")
    assert sheet_rows("out.xlsx") == [["key", "value"], ["=a", 1.5]]
