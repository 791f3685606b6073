"""Every table downloads as one workbook, whole and as typed, or the visitor is told why not."""

import csv
import gzip
import io
import json
import math
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pandas
import pytest
from werkzeug.http import parse_options_header

from cartwheel import Plugin
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.reporting.history import JobHistory, decode_record
from cartwheel.model.reporting.queries import JobView
from cartwheel.model.reporting.report import Report
from cartwheel.web.results import conversions
from cartwheel.web.results.cards import results_of
from cartwheel.web.results.conversions import NotConvertible, as_csv, as_workbook
from cartwheel.web.results.stored import Result
from tests.support.workbooks import sheet_of, sheet_rows
from tests.web.results import job_writing, view_of, words_of, workbook_rows
from tools import ROOT

# For each column: what the job emits, and what a reader of the workbook gets
CELLS = {
    "formula": ("=1+1", "=1+1"),
    "code": ("007", "007"),
    "é": ("é 東京", "é 東京"),
    "digits": ("12345678901234567890", "12345678901234567890"),
    "like a date": ("2024-01-02", "2024-01-02"),
    "awkward": (' "a",\t\\n\r\n_x0041_\x01 ', ' "a",\t\\n\r\n_x0041_\x01 '),
    "long id": (12345678901234567890, "12345678901234567890"),
    "count": (-7, -7),
    "ratio": (0.1 + 0.2, 0.1 + 0.2),
    "tiny": (1e-7, 1e-7),
    "nan": (math.nan, "nan"),
    "price": (Decimal("1.10"), 1.1),
    "flag": (True, True),
    "day": (date(2024, 1, 2), datetime(2024, 1, 2)),
    "at": (datetime(2024, 1, 2, 3, 4, 5, 6000), datetime(2024, 1, 2, 3, 4, 5, 6000)),
    "zoned": (datetime(2024, 1, 2, tzinfo=UTC), "2024-01-02T00:00:00+00:00"),
    "exact": (pandas.Timestamp("2024-01-02 00:00:00.000000001"), "2024-01-02T00:00:00.000000001"),
    "clock": (time(3, 4), time(3, 4)),
    "took": (timedelta(hours=30), timedelta(hours=30)),
    "uuid": (UUID(int=1), str(UUID(int=1))),
    "bytes": (b"\xff", "/w=="),
    "nested": ([{"a": "é", "b": 1.5}], '[{"a": "é", "b": 1.5}]'),
    "none": (None, None),
}
ROW = {name: emitted for name, (emitted, _) in CELLS.items()}
READ = [read for _, read in CELLS.values()]


@pytest.fixture
def written(inline):
    """`written(format, rows, ...)` returns the result of a job that wrote a part of each list."""

    def written(format, *parts, output="out", stats=(), **options):
        summary = job_writing(inline, *parts, output=output, format=format, **options)
        return view_of(summary, format, **dict(stats))

    return written


def sheet(view):
    with as_workbook(Result(view, "")) as file:
        return sheet_rows(file)


@pytest.mark.parametrize(
    ("format", "output"),
    [
        ("csv", "out"),
        ("csv.gz", "out.csv.gz"),
        ("jsonl.zst", "out"),
        ("json", "out"),
        ("parquet", "out"),
        ("xlsx", "out"),
        ("xlsx", "out.xlsx"),
    ],
)
def test_text_stays_text_and_numbers_and_dates_are_what_they_are(written, format, output):
    result = Result(written(format, [ROW], [ROW], output=output), "")
    with as_workbook(result) as stream:
        file = io.BytesIO(stream.read())
    assert sheet_rows(file) == [list(CELLS), READ, READ]
    cells = dict(zip(CELLS, sheet_of(file)[2], strict=True))
    assert cells["formula"].data_type == "s"
    assert cells["flag"].data_type == "b"
    assert cells["price"].number_format == "0.00"
    assert cells["day"].number_format == "yyyy-mm-dd"


def test_tsv_has_its_columns_names_and_types_from_the_report(written):
    view = written("tsv.xz", [((), tuple(ROW.values()))])
    assert sheet(view) == [[f"value_{n + 1}" for n in range(len(ROW))], READ]


@pytest.mark.parametrize("format", ["tsv", "jsonl", "parquet"])
def test_any_table_as_csv_is_what_the_job_would_have_written(written, format):
    rows = [{"k": "a/b", **{name: ROW[name] for name in ROW if name != "none"}}]
    written("csv", rows, output="own.csv")
    result = Result(written(format, rows, partition_by="k"), "")
    assert as_csv(result).read() == Path("own.csv").read_bytes()


@pytest.mark.parametrize("format", ["tsv.gz", "csv", "jsonl", "parquet"])
def test_a_partitions_columns_are_back_in_their_places_with_their_types(written, format):
    rows = [
        {"n": 1, "code": "007", "day": date(2024, 1, 2)},
        {"n": 2, "code": "=a/b", "day": None},
    ]
    assert sheet(written(format, rows, partition_by=["code", "day"])) == [
        ["n", "code", "day"],
        [1, "007", datetime(2024, 1, 2)],
        [2, "=a/b", None],
    ]


@pytest.mark.parametrize(
    ("format", "mixed", "maybe"), [("csv", "7", None), ("jsonl", 7, "")], ids=["csv", "jsonl"]
)
def test_mixtures_and_empty_cells_are_told_apart_where_the_format_does(
    written, format, mixed, maybe
):
    rows = [
        {"mixed": "007", "number": 1, "text": "", "maybe": ""},
        {"mixed": 7, "number": 2.5, "text": "a", "maybe": None, "late": 1},
    ]
    view = written(format, rows)
    assert sheet(view)[1:] == [["007", 1, "", maybe, None], [mixed, 2.5, "a", None, 1]]
    said = ["In the workbook, a mixed column is all text."] if format == "csv" else []
    assert results_of(view)[0].workbook_notes == said


@pytest.mark.parametrize(
    ("format", "expected"),
    [
        ("tsv", [["column_1", "column_2"], ["007", "0.30000000000000004"]]),
        ("csv", [["key", "value"], ["007", "0.30000000000000004"]]),
        ("jsonl", [["key", "value"], ["007", 0.1 + 0.2]]),
    ],
)
def test_without_the_types_nothing_is_guessed(written, format, expected):
    view = written(format, [("007", 0.1 + 0.2)], stats={"types": {}})
    assert sheet(view) == expected
    assert "types are not known" in results_of(view)[0].workbook_notes[0]
    assert next(csv.reader(io.TextIOWrapper(as_csv(Result(view, ""))))) == expected[0]


def test_what_the_first_release_wrote_and_stored_downloads():
    samples = ROOT / "tests" / "fixtures" / "released"
    record = samples / "home" / "store" / "histories" / "20261231-160601-5a5b300467a3.json"
    moved = record.read_text().replace("/srv/example", str(samples.resolve()))
    history = decode_record(moved.encode(), JobHistory, "the history")
    report = json.loads((record.parents[1] / "reports" / record.name).read_text())
    assert sheet(JobView(Report.from_json(report), history)) == [
        ["shop", "total"],
        ["north", "15"],
        ["south", "27"],
        ["west", "14"],
    ]


@pytest.mark.parametrize("format", ["tsv.gz", "csv", "json", "parquet", "xlsx"])
def test_a_table_without_rows_is_an_empty_workbook(written, format):
    view = written(format, [], [])
    assert not any(map(any, sheet(view)))
    assert results_of(view)[0].preview.notes == ["The job wrote no rows."]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("x" * 32_768, "row 31 of the column 'a' has more than the 32,767 characters"),
        ("😀" * 16_384, "row 31 of the column 'a' has more than the 32,767 characters"),
        ([0] * 11_000, "row 31 of the column 'a' has more than the 32,767 characters"),
        ("\ud800", "row 31 of the column 'a' is not valid Unicode"),
    ],
    ids=["text", "emoji", "list", "surrogate"],
)
def test_a_cell_that_a_sheet_cannot_hold_is_named(written, cell, cause):
    with pytest.raises(NotConvertible, match=cause):
        sheet(written("jsonl", [{"a": "x" * 32_767}] * 30 + [{"a": cell}]))


@pytest.mark.parametrize("format", ["jsonl", "json"])
def test_text_that_csv_cannot_hold_is_named_before_a_download_begins(written, format):
    with pytest.raises(NotConvertible, match="row 2 of the column 'a' is not valid Unicode"):
        as_csv(Result(written(format, [{"a": "é"}, {"a": "é\udc80"}]), ""))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (1_048_576, "1,048,576 rows, and a sheet holds 1,048,575"),
        (1_000_000, "6,000,000 cells, and the limit here is 5,000,000"),
    ],
)
def test_too_many_rows_or_cells_are_told_from_the_report(written, rows, cause):
    view = written("csv", [dict.fromkeys("abcdef", 1)], stats={"rows": rows})
    (card,) = results_of(view)
    assert not card.has_workbook
    assert cause in card.why_no_workbook
    with pytest.raises(NotConvertible, match=cause):
        sheet(view)


def test_columns_that_the_report_does_not_list_are_kept_until_the_sheet_is_full(written):
    rows = [{f"c{n}": n for n in range(16_384)}]
    assert sheet(written("jsonl", rows))[1] == list(range(16_384))
    with pytest.raises(NotConvertible, match="more columns than the 16,384"):
        sheet(written("jsonl", [*rows, {"more": 1}], output="more"))


@pytest.mark.parametrize("format", ["csv.gz", "parquet"])
def test_the_limit_on_size_counts_what_is_decompressed(written, monkeypatch, format):
    monkeypatch.setattr(conversions, "_WORKBOOK_BYTES", 100_000)
    with pytest.raises(NotConvertible, match=r"more than 100\.0 kB"):
        sheet(written(format, [{"a": "x" * 1000}] * 200))


@pytest.mark.parametrize("format", ["csv", "jsonl.gz", "parquet"])
def test_a_part_that_has_changed_after_the_page_was_shown_makes_no_workbook(written, format):
    noise = random.Random(0).randbytes(1_500_000)
    result = Result(written(format, [{"a": b"1"}], [{"a": noise}]), "")
    part = Path(result.files[-1].place)
    part.write_bytes(part.read_bytes()[::-1])
    with pytest.raises(InvalidRequest, match="has been changed or removed"):
        as_workbook(result)


def test_the_page_offers_the_workbook_first_and_a_refusal_offers_the_file(site, consul):
    rows = [{"a": "=1+1", "n": 1}] * 20
    job = f"/jobs/{job_writing(consul, rows, output='out.jsonl.gz').job_id}"
    page = site.get(job)
    assert f'primary" href="{job}/result.xlsx"' in page.text
    assert "Download workbook (.xlsx) For programs: CSV or as written (.jsonl.gz)" in words_of(page)
    assert workbook_rows(site.get(f"{job}/result.xlsx"))[:2] == [["a", "n"], ["=1+1", 1]]
    assert site.get(f"{job}/result.csv").text.startswith("a,n\n=1+1,1\n")
    assert gzip.decompress(site.get(f"{job}/result").content).count(b"\n") == 20

    job = f"/jobs/{job_writing(consul, [*rows, {'a': 'x' * 40_000}], output='out.csv').job_id}"
    refusal = site.get(f"{job}/result.xlsx")
    assert refusal.status_code == 400
    assert "row 21 of the column 'a' has more than" in words_of(refusal)
    assert f'href="{job}/result"' in refusal.text


def test_downloads_have_the_names_of_the_job_and_the_output(site, consul, write):
    def name_of(job, path):
        header = site.get(f"/jobs/{job}/{path}").headers["Content-Disposition"]
        assert header.isascii()
        return parse_options_header(header)[1]["filename"]

    flow = Plugin(flow=lambda text: {"東京": text.read(), "大阪": text.read()})
    job = consul.submit(flow, write("text", "x"), output="a", name="売上 é").job_id
    assert name_of(job, "result.xlsx?output=東京") == "売上 é-東京.xlsx"
    assert name_of(job, "result?output=大阪") == "売上 é-大阪.tsv"
    job = consul.submit(flow, "text", output="b", name='../"a"\u202e;' + "語" * 80).job_id
    assert name_of(job, "result.csv?output=東京") == "_a_;" + "語" * 69 + "-東京.csv"
