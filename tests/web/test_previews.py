"""Each format's first rows are shown, the page says what is left out, and it downloads whole."""

import functools
import io
import json
import os
import sys
import zipfile
from datetime import date
from decimal import Decimal
from urllib.parse import urlsplit
from uuid import UUID

import pyarrow
import pytest

from cartwheel import Plugin
from cartwheel.client.tables.rows import ROW_READERS
from cartwheel.model.errors import InvalidRequest
from cartwheel.web.results import preview, stored
from cartwheel.web.results.cards import results_of
from cartwheel.web.results.conversions import as_workbook
from tests.support.processes import wait_for
from tests.support.workbooks import sheet_rows
from tests.web.results import job_writing, view_of, words_of

ROW = {"day": date(2024, 1, 2), "id": UUID(int=1), "prices": {1: Decimal("1.10")}, "none": None}
PLUGIN = Plugin(lambda _, line, row=ROW: [((), {"line": line, **row})], None)


@pytest.mark.install
@pytest.mark.parametrize("format", ["parquet", "xlsx"])
def test_typed_cells_are_shown_as_their_text(site, consul, write, format):
    job = consul.submit(PLUGIN, write("text", "x"), output=f"out.{format}").job_id
    page = site.get(f"/jobs/{job}").text
    assert "<th>line</th><th>day</th>" in page
    assert f"<td>2024-01-02</td><td>{ROW['id']}</td><td>{{&#34;1&#34;: 1.10}}</td><td></td>" in page
    if format == "xlsx":
        assert sheet_rows(io.BytesIO(site.get(f"/jobs/{job}/result").content))[1][0] == "x"


def test_json_parts_are_shown_in_columns_and_come_as_one_archive(site, consul, write):
    job = consul.submit(PLUGIN, write("text", "x\ny\n"), output="out", format="json", maps=2).job_id
    page = site.get(f"/jobs/{job}").text
    assert "<th>line</th><th>day</th>" in page
    assert page.count("<td>2024-01-02</td>") == 2
    with zipfile.ZipFile(io.BytesIO(site.get(f"/jobs/{job}/result").content)) as archive:
        parts = [json.loads(archive.read(name)) for name in archive.namelist()]
    assert [row["line"] for part in parts for row in part] == ["x", "y"]


def test_the_form_makes_one_array_of_several_tasks_and_so_does_running_again(site, consul, write):
    consul.publish(write("lines.py", "def Map(_, line): yield line, 1\nReduce = None"))
    form = {"input:": os.path.abspath(write("text", "x\ny\n")), "format": "json", "maps": "2"}
    first = urlsplit(site.post("/launch/lines", form).url).path
    for job in (lambda: first, lambda: urlsplit(site.post(f"{first}/again").url).path):
        result = wait_for(functools.partial(site.get, f"{job()}/result"))
        assert [row["key"] for row in result.json()] == ["x", "y"]


def test_files_from_the_form_are_listed_and_come_as_an_archive_with_their_folders(
    site, consul, write
):
    consul.publish(write("pages.py", "def Map(_, n): yield f'<{n}>/a.txt', n\nReduce = None"))
    assert '<option value="files"' in site.get("/launch/pages").text
    numbers = write("numbers", "".join(f"{n}\n" for n in range(30)))
    form = {"input:": os.path.abspath(numbers), "format": "files", "maps": "2"}
    job = urlsplit(site.post("/launch/pages", form).url).path
    result = wait_for(functools.partial(site.get, f"{job}/result"))
    with zipfile.ZipFile(io.BytesIO(result.content)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert files == {f"<{n}>/a.txt": b"%d" % n for n in range(30)}
    page = site.get(job).text
    assert "The first 20 of 30 files are shown." in page
    assert "workbook" not in page
    assert "<td>&lt;19&gt;/a.txt</td><td>2</td>" in page
    assert "&lt;20&gt;" not in page


def test_a_single_file_also_comes_as_an_archive(site, consul, write):
    plugin = Plugin(lambda _, line: [("a/b", line)], None)
    job = consul.submit(plugin, write("text", "x"), output="out", format="files").job_id
    with zipfile.ZipFile(io.BytesIO(site.get(f"/jobs/{job}/result").content)) as archive:
        assert archive.read("a/b") == b"x"
    write("out/a/b", "y")
    assert "has been changed or removed" in site.get(f"/jobs/{job}").text


def card_of(inline, format, *parts, **options):
    summary = job_writing(inline, *parts, output="out", format=format, **options)
    return results_of(view_of(summary, format))[0]


def texts_in(card):
    return [[cell.text for cell in row] for row in card.preview.rows]


@pytest.mark.parametrize("format", ["tsv", "csv.bz2", "jsonl", "json", "parquet", "xlsx"])
def test_named_columns_head_their_own_cells(inline, write, format):
    plugin = Plugin(lambda _, line: [(line, ("a\tb\r\\", 1.5))], None, columns=("k", "text", "n"))
    summary = inline.submit(plugin, write("text", "x\ny\n"), output="out", format=format, maps=2)
    (card,) = results_of(view_of(summary, format))
    assert card.preview.columns == ["k", "text", "n"]
    assert texts_in(card) == [["x", "a\tb\r\\", "1.5"], ["y", "a\tb\r\\", "1.5"]]
    assert card.preview.notes == []


def test_json_rows_that_differ_have_each_cell_under_its_name(inline):
    card = card_of(inline, "jsonl", [{"a": 1, "b": 2}, {"c": 3, "a": 4}])
    assert card.preview.columns == ["a", "b", "c"]
    assert texts_in(card) == [["1", "2", ""], ["4", "", "3"]]


def test_plain_text_is_shown_by_lines_and_is_no_table(inline):
    card = card_of(inline, "txt", [("k", "a\tb")])
    assert card.preview.columns == []
    assert texts_in(card) == [["a\tb"]]
    with pytest.raises(InvalidRequest, match="not a table"):
        as_workbook(card.result)


@pytest.mark.parametrize("format", ["tsv", "csv", "jsonl", "parquet"])
def test_rows_after_a_long_cell_are_shown(inline, format):
    card = card_of(inline, format, [("x" * 200_000, "after"), ("y" * 200_000, "next")])
    assert texts_in(card) == [["x" * 200, "after"], ["y" * 200, "next"]]
    assert card.preview.rows[0][0].left_out == 199_800
    assert "row 1 of the column 'key' has more than" in card.why_no_workbook


def test_rows_that_are_too_long_to_read_are_not_shown_in_part(inline, monkeypatch):
    monkeypatch.setattr(preview, "_BYTES", 100_000)
    card = card_of(inline, "csv", [("a", 1), ("x" * 200_000, 2)])
    assert texts_in(card) == [["a", "1"]]
    assert card.preview.notes[-1] == "No more are shown, since the rows are too long."


def test_a_part_that_is_too_large_to_check_is_not_shown_but_downloads(inline, monkeypatch):
    monkeypatch.setattr(stored, "LARGEST_CHECKED_PART", 3)
    card = card_of(inline, "tsv", [("a", 1)])
    assert "There is no preview, since the result begins with a part" in card.preview.notes[0]
    assert card.result.as_written().read() == b"a\t1\n"


def test_parquet_without_pyarrow_says_how_to_get_it(inline, monkeypatch):
    view = view_of(job_writing(inline, [("a", 1)], output="out.parquet"), "parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    (card,) = results_of(view)
    assert "pip install pyarrow" in card.preview.notes[0]
    assert list(card.types) == ["key", "value"]
    assert not card.has_workbook
    assert card.result.as_written().read(4) == b"PAR1"


def test_parquet_values_that_python_or_json_cannot_hold_are_shown(inline):
    columns = {"far": pyarrow.array([3_000_000], pyarrow.date32()), "list": [[float("inf")]]}
    card = card_of(inline, "parquet", [pyarrow.record_batch(columns)])
    assert texts_in(card) == [["10183-09-21", "[inf]"]]


def test_a_reader_that_fails_costs_only_the_preview(inline, monkeypatch):
    monkeypatch.setitem(ROW_READERS, "tsv", lambda file, names: 1 / 0)
    card = card_of(inline, "tsv", [("a", 1)])
    assert "There is no preview, since the rows cannot be read here" in card.preview.notes[0]


def test_types_are_given_in_words_and_exactly(inline):
    first = {"n": 1, "x": 1, "mixed": 1, "tags": ["a"], "odd": {"] | int": 1}, "none": None}
    second = first | {"n": None, "x": 1.5, "mixed": "a"}
    assert card_of(inline, "jsonl", [first], [second]).types == {
        "n": ("whole number", True, "int | None"),
        "x": ("number", False, "float | int"),
        "mixed": ("mixed", False, "int | str"),
        "tags": ("list", False, "list[str]"),
        "odd": ("named values", False, "{'] | int': int}"),
        "none": ("empty", False, "None"),
    }


def test_the_page_says_what_is_left_out_and_that_the_job_read_a_sample(site, consul):
    row = {f"c{n}": n for n in range(51)} | {"c0": "x" * 200_000}
    job = job_writing(consul, [row] * 21, output="out.csv", limit=1).job_id
    page = words_of(site.get(f"/jobs/{job}"))
    assert "from a sample: the job read at most the first 1 record of each input" in page
    assert "c48 c49 text whole number" in page
    assert "x … and 199,800 more characters 1 2" in page
    assert "The first 20 of 21 rows are shown. The first 50 of 51 columns are shown." in page
    assert "c50 whole number int" in page
    assert "There is no workbook, since" in page
    assert "Download .csv" in page
