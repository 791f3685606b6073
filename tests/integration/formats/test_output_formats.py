"""What model/job/formats.py says of each output format is true, and is all that a new one needs."""

import gzip
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

import cartwheel
from cartwheel.engine.writers.rows import RowWriter
from cartwheel.model.job.formats import OUTPUT_FORMATS, OutputFormat
from tests.support.formats import emitting, records

PAIRS = [("k1", "first"), ("k2", "second")]


class JsonArrayWriter(RowWriter):
    def __init__(self, file, options, begins_file):
        super().__init__(file, options, begins_file)
        self._rows = []

    def write_rows(self, rows):
        self._rows += rows

    def finish(self):
        super().finish()
        self.file.write(json.dumps(self._rows).encode())


JSON_ARRAY = OutputFormat(
    name="json",
    title="JSON",
    writer="json_array.JsonArrayWriter",
    parts_join=False,
    description="one JSON array",
)


@pytest.fixture(autouse=True)
def _with_a_new_format(monkeypatch):
    monkeypatch.setitem(OUTPUT_FORMATS, JSON_ARRAY.name, JSON_ARRAY)
    module = SimpleNamespace(JsonArrayWriter=JsonArrayWriter)
    monkeypatch.setitem(sys.modules, "cartwheel.engine.writers.json_array", module)


@pytest.fixture(params=[*OUTPUT_FORMATS.values(), JSON_ARRAY], ids=lambda format: format.name)
def format(request):
    return request.param


def run(client, output, **options):
    return client.submit(*emitting(PAIRS, columns=["id", "word"]), output=output, **options)


def text_in(path, format):
    return Path(path).read_text() if format.is_text else str(pq.read_table(path).to_pylist())


def test_each_suffix_makes_one_file_that_is_the_same_however_the_job_is_divided(inline, format):
    run(inline, f"whole.{format.name}", maps=1)
    whole = text_in(f"whole.{format.name}", format)
    assert whole.index("first") < whole.index("second")
    for suffix in format.suffixes:
        summary = run(inline, f"divided.{suffix}", maps=2)
        assert text_in(f"divided.{suffix}", format) == whole
        assert summary.stats["stages"][-1]["tasks"] == (2 if format.parts_join else 1)


def test_each_part_of_a_folder_stands_alone(inline, format):
    run(inline, "out", format=format.name, maps=2)
    for number, pair in enumerate(PAIRS):
        inline.submit(*emitting([pair], columns=["id", "word"]), output=f"{number}.{format.name}")
        alone = text_in(f"{number}.{format.name}", format)
        assert text_in(f"out/part-0000{number}.{format.name}", format) == alone
    assert json.loads(Path("out/_SUCCESS").read_text())["format"] == format.name


def test_an_empty_output_names_its_columns_if_it_has_a_header(inline, format):
    inline.submit(*emitting([], columns=["id", "word"]), output=f"out.{format.name}")
    assert ("word" in text_in(f"out.{format.name}", format)) == format.has_header


def test_only_text_is_compressed(inline, format):
    name = f"out.{format.name}"
    if format.is_text:
        run(inline, name, maps=2)
        run(inline, f"{name}.gz", maps=2)
        assert gzip.decompress(Path(f"{name}.gz").read_bytes()) == Path(name).read_bytes()
    else:
        with pytest.raises(cartwheel.JobRefused, match=f"{format.title} is compressed already"):
            run(inline, f"{name}.gz")


def test_the_next_job_is_told_what_the_output_is(inline, format):
    run(inline, "out", format=format.name)
    wrong = cartwheel.Csv() if format.name == "parquet" else cartwheel.Parquet()
    with pytest.raises(cartwheel.JobRefused, match=r"out/part-00000\.\w+ is a") as refused:
        records(inline, "out", wrong)
    assert format.description in str(refused.value)
    assert format.read_by in str(refused.value)


def test_a_new_format_is_written_and_offered(inline):
    run(inline, "out.json", maps=2)
    rows = json.loads(Path("out.json").read_text())
    assert rows == [{"id": "k1", "word": "first"}, {"id": "k2", "word": "second"}]
    with pytest.raises(cartwheel.JobRefused, match="Choose tsv, csv, jsonl, parquet, txt or json;"):
        run(inline, "out", format="yaml")
