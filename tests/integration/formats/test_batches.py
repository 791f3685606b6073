"""An Arrow batch that is emitted under the key () is that many rows."""

import os
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cartwheel
from cartwheel import Parquet, Plugin
from cartwheel.engine.tables import arrow_columns
from tests.support.formats import copying, emitting

BATCH = pa.record_batch({"n": pa.array([1, 2], "int8"), "name": ["a", None]})


def batches(*values, **parts):
    return emitting([((), value) for value in values], **parts)


@pytest.fixture
def _without_rows(monkeypatch):
    for name in ("arrow_rows", "arrow_values"):
        monkeypatch.setattr(arrow_columns, name, None)


@pytest.mark.usefixtures("_without_rows")
@pytest.mark.parametrize("output", ["out.parquet", "out/"])
@pytest.mark.parametrize("is_declared", [False, True])
def test_batches_go_from_parquet_to_parquet_with_no_python_row(inline, output, is_declared):
    table = pa.table(
        {
            "nano": pa.array([1, None, 3], pa.timestamp("ns", "Asia/Tokyo")),
            "vector": pa.array([[1, 2]] * 3, pa.list_(pa.float32(), 2)),
            "map": pa.array([[("a", 1), ("a", 2)], [], None], pa.map_(pa.string(), pa.uint8())),
        }
    )
    pq.write_table(table, "in.parquet", row_group_size=2)
    plugin = copying(Parquet(batches=True))
    if is_declared:
        plugin = Plugin(
            lambda _, b: [((), b)], None, input=Parquet(batches=True), columns=table.schema
        )
    summary = inline.submit(plugin, "in.parquet", output=output, format="parquet", maps=2)
    assert summary.to_arrow().equals(pq.read_table("in.parquet"))
    assert summary.outputs[0]["rows"] == 3


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ("out.csv", "n,name\n1,a\n2,\n"),
        ("out.jsonl", '{"n":1,"name":"a"}\n{"n":2,"name":null}\n'),
        ("out.tsv", "1\ta\n2\t\n"),
    ],
)
def test_a_batch_is_rows_in_text_too(inline, output, text):
    summary = inline.submit(*batches(BATCH), output=output)
    assert Path(output).read_text() == text
    assert summary.outputs[0]["rows"] == 2


@pytest.mark.parametrize("maps", [1, 5])
def test_batches_tables_data_frames_and_rows_mix_in_their_order(inline, maps):
    job = batches(
        {"n": 0.5},
        BATCH,
        pa.table({"n": [3], "more": [True]}),
        pl.DataFrame({"name": ["b"], "n": [4]}),
        pd.DataFrame({"n": [5]}, index=[7]),
    )
    inline.submit(*job, output="out.parquet", maps=maps)
    assert pq.read_table("out.parquet").to_pydict() == {
        "n": [0.5, 1, 2, 3, 4, 5],
        "name": [None, "a", None, None, "b", None],
        "more": [None, None, None, True, None, None],
    }


def test_an_empty_batch_gives_its_types(inline):
    inline.submit(*batches(BATCH.slice(0, 0)), output="out.parquet")
    assert pq.read_table("out.parquet").schema == BATCH.schema
    inline.submit(*batches(BATCH.slice(0, 0)), output="out.csv")
    assert Path("out.csv").read_text() == "n,name\n"


@pytest.mark.parametrize("output", ["out.parquet", "out/"])
def test_a_batch_is_converted_to_the_schema(inline, output):
    schema = {"name": str | None, "n": pa.decimal128(3, 1), "absent": int | None}
    summary = inline.submit(*batches(BATCH, columns=schema), output=output, format="parquet")
    assert summary.to_arrow().to_pylist()[0] == {"name": "a", "n": Decimal("1.0"), "absent": None}


@pytest.mark.parametrize("output", ["out.parquet", "out/"])
@pytest.mark.parametrize(
    ("cells", "declared", "message"),
    [
        ([1, 300], pa.int8(), "'x' is int8, but 300 is out of its range"),
        (["1"], int, "holds the str '1'"),
        ([2049], pa.float16(), "2049 is too large"),
        ([1, None], int, "is None or missing"),
        ([[1e39]], list[np.float32], r"1e\+39 is out of its range"),
        ([{"a": 1, "b": 2}], {"a": int}, "'x.b' is not in the schema"),
    ],
)
def test_a_batch_that_does_not_fit_names_the_value(inline, output, cells, declared, message):
    job = batches(pa.table({"x": cells}), columns={"x": declared})
    with pytest.raises(cartwheel.JobFailed, match=f"{message}.*\nat numbers, line 1"):
        inline.submit(*job, output=output, format="parquet")
    assert os.listdir() == ["numbers"]


@pytest.mark.parametrize("output", ["out.parquet", "out/"])
def test_a_batch_fits_columns_that_are_not_optional(inline, output):
    job = batches(pl.DataFrame({"n": [1], "s": [{"q": "z"}]}), columns={"n": int, "s": {"q": str}})
    summary = inline.submit(*job, output=output, format="parquet")
    assert summary.to_arrow().to_pylist() == [{"n": 1, "s": {"q": "z"}}]


@pytest.mark.parametrize(
    "frames",
    [
        [pl.DataFrame({"a": [{"q": "z"}, None]})],
        [pd.DataFrame({"a": pd.Categorical([f"{c}{n}" for n in range(100)])}) for c in "xy"],
        [pa.table({"a": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((3, 4), "f4"))})],
        [pd.DataFrame({"a": []}), pd.DataFrame({"a": ["x"]})],
    ],
    ids=["views", "categories", "tensors", "an empty frame"],
)
def test_what_data_frames_really_hold_can_be_read_back(inline, frames):
    inline.submit(*batches(*frames), output="out.parquet")
    expected = [row for frame in frames for row in pa.table(frame).to_pylist()]
    assert pq.read_table("out.parquet").to_pylist() == expected


def test_a_large_frame_of_views_is_stored_once():
    frame = pl.DataFrame({"text": [f"{number:01000}" for number in range(30_000)]})
    stored = [arrow_columns.serialized(batch) for batch in arrow_columns.batches_in(frame)]
    assert len(stored) > 1
    assert sum(map(len, stored)) < 31_000_000


def test_pandas_objects_are_not_left_to_arrows_guess(inline):
    frame = pd.DataFrame({"a": [date(2020, 1, 1), datetime(2020, 1, 1, 5), np.nan], "n": [1, 2, 3]})
    inline.submit(*batches(frame), output="out.csv")
    assert Path("out.csv").read_text() == "a,n\n2020-01-01,1\n2020-01-01T05:00:00,2\n,3\n"
    with pytest.raises(cartwheel.JobFailed, match=r"column 'month', a pandas\.Period"):
        inline.submit(*batches(pd.DataFrame({"month": [pd.Period("2020-01")]})), output="o.csv")


def test_a_batch_under_another_key_says_which_to_use(inline):
    with pytest.raises(cartwheel.JobFailed, match=r"as the whole value of the key \(\)"):
        inline.submit(*emitting([(None, BATCH)]), output="out.parquet")


def test_a_type_that_parquet_lacks_names_its_column(inline):
    table = pa.table({"gap": pa.array([(1, 2, 3)], pa.month_day_nano_interval())})
    with pytest.raises(cartwheel.JobFailed, match=r"cannot hold the column 'gap'.*\nat numbers"):
        inline.submit(*batches(table), output="out.parquet")


@pytest.mark.parametrize("columns", [(), {"x": int}])
def test_a_batch_is_captured_when_it_is_emitted(inline, write, columns):
    def reusing(_, line):
        buffer = np.zeros(1, "int64")
        for buffer[0] in range(3):
            yield (), pa.table({"x": buffer})

    plugin = Plugin(reusing, None, columns=columns)
    summary = inline.submit(plugin, write("in", "a\n"), output="out", format="parquet")
    assert summary.to_arrow()["x"].to_pylist() == [0, 1, 2]


def test_without_an_output_a_batch_stays_one_value_until_it_is_made_a_table(inline):
    summary = inline.submit(*batches(BATCH))
    assert list(summary.results()) == [((), BATCH)]
    assert summary.to_arrow().equals(pa.table(BATCH))
