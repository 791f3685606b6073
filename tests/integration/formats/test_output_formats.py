"""What model/job/formats.py says of each output format is true."""

import gzip
import json
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
import pytest

import cartwheel
from cartwheel.model.job.formats import OUTPUT_FORMATS
from tests.support.formats import emitting, records

PAIRS = [("k1", "first"), ("k2", "second")]
FORMATS = [format for format in OUTPUT_FORMATS.values() if format.has_suffix]


@pytest.fixture(params=FORMATS, ids=lambda format: format.name)
def format(request):
    return request.param


def run(client, output, **options):
    return client.submit(*emitting(PAIRS, columns=["id", "word"]), output=output, **options)


def text_in(path, format):
    if format.name == "xlsx":
        return str(list(openpyxl.load_workbook(path).active.values))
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


def test_an_unknown_format_is_refused_with_the_choices(inline):
    choices = "Choose tsv, csv, jsonl, json, parquet, xlsx, txt or files. Only tsv, .* or txt may"
    with pytest.raises(cartwheel.JobRefused, match=choices):
        run(inline, "out", format="yaml")


def test_json_is_one_array_with_an_object_a_line(inline):
    run(inline, "out.json", maps=2)
    text = '[\n{"id":"k1","word":"first"},\n{"id":"k2","word":"second"}\n]\n'
    assert Path("out.json").read_text() == text
    assert records(inline, "out.json", json.load) == json.loads(text)


def test_an_empty_json_array_cannot_be_taken_for_a_json_line(inline):
    inline.submit(*emitting([]), output="out.json")
    assert Path("out.json").read_text() == "[\n]\n"


def test_json_on_stdout_is_one_array_of_many_batches(inline, write, capfd):
    plugin = cartwheel.Plugin(lambda _, line: [(line, "\n")] * 5000, None)
    inline.submit(plugin, write("text", "a\nb\n"), output="-", format="json", maps=2)
    expected = [{"key": key, "value": "\n"} for key in "ab" for _ in range(5000)]
    assert json.loads(capfd.readouterr().out) == expected
