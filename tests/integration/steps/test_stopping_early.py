"""A job gives one answer wherever its tasks stop, in every format and kind of stage."""

import gzip
import io
import json
import lzma
import tarfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cartwheel
from cartwheel import Csv, Items, JsonLines, Lines, Parquet, Paths, Plugin, Sum, Tsv, WholeFiles
from cartwheel.engine.readers import text
from tests.engine.readers.reading import rejected
from tests.support.stopping import Stopper

COUNT = 60


def ticking(key, value):
    tick()  # noqa: F821 - the Stopper's
    cartwheel.count("calls")
    if isinstance(value, Path):
        value = value.read_text()
    if "13" in str(value):
        raise ValueError("unlucky")
    yield str(key), str(value)


def tickings(keys, values):
    return [pair for both in zip(keys, values, strict=True) for pair in ticking(*both)]


def own_reader(file):
    try:
        for line in file:
            cartwheel.count("read")
            yield line
    finally:
        cartwheel.count("files")


def counted_int(cell):
    cartwheel.count("read")
    return int(cell)


LINES = "".join(f"{n}\n" for n in range(COUNT)).encode()
JSON_LINES = b"".join(b"{oops\n" if n % 9 == 4 else b'{"n": %d}\n\n' % n for n in range(COUNT))
CSV = b"n,note\n" + b"".join(
    b",\n" if n % 7 == 3 else b"x,y\n" if n % 11 == 5 else b'%d,"a\nb"\n' % n for n in range(COUNT)
)


def parquet():
    file = io.BytesIO()
    pq.write_table(pa.table({"n": range(COUNT)}), file, row_group_size=7)
    return file.getvalue()


def zipped():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name in "abc":
            archive.writestr(f"{name}.txt", LINES[:70])
    return file.getvalue()


def tarred():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name in "ab":
            info = tarfile.TarInfo(f"{name}.csv")
            info.size = len(CSV)
            archive.addfile(info, io.BytesIO(CSV))
    return file.getvalue()


SMALL_FILES = {f"{n:02}": b"" if n == 5 else b"%d" % n for n in range(20)}
CASES = {
    "lines": (Lines(), {"a": LINES, "b": b"", "c": b"\xff\nlast"}),
    "small files": (Lines(), SMALL_FILES),
    "gzip": (Lines(), {"a.gz": gzip.compress(LINES), "b.xz": lzma.compress(LINES)}),
    "json lines": (JsonLines(), {"a.jsonl": JSON_LINES}),
    "csv": (Csv({"n": counted_int, "note": str}), {"a.csv": CSV, "b.csv": CSV}),
    "tsv": (Tsv({"n": int}), {"a.tsv": LINES.replace(b"7\n", b"seven\n\n")}),
    "parquet": (Parquet(), {"a.parquet": parquet()}),
    "zip": (Lines(), {"a.zip": zipped()}),
    "tar": (Csv({"n": int}), {"a.tgz": tarred()}),
    "whole files": (WholeFiles(), SMALL_FILES),
    "paths": (Paths(), SMALL_FILES),
    "own generator": (own_reader, {"a": LINES, "b": LINES}),
    "own list": (json.load, {"a": json.dumps(list(range(COUNT))).encode()}),
}


def outcome(summary):
    rejects = summary.rejects and Path(summary.rejects).read_text()
    read = [stage["records_in"] for stage in summary.stats["stages"]]
    return list(summary.results()), summary.counters, rejects, summary.empty_rows, read


def compared(inline, monkeypatch, every, plugin, inputs, **options):
    """Run the job whole and in pieces. Return the second summary, if the outcomes are equal."""
    Stopper(monkeypatch, every=10**9)
    whole = inline.submit(plugin, inputs, **options)
    Stopper(monkeypatch, every)
    divided = inline.submit(plugin, inputs, **options)
    assert outcome(divided) == outcome(whole)
    return divided


@pytest.mark.parametrize(
    ("every", "function"),
    [(1, ticking), (4, cartwheel.step(batch=3)(tickings))],
    ids=["plain", "step"],
)
@pytest.mark.parametrize("case", CASES)
def test_a_map_stops_after_any_record_of_any_format(
    inline, write, monkeypatch, case, every, function
):
    monkeypatch.setattr(text, "CHUNK_BYTES", 32)
    format, files = CASES[case]
    inputs = [write(name, data) for name, data in files.items()]
    plugin = Plugin(function, None, input=format)
    summary = compared(inline, monkeypatch, every, plugin, inputs, skip_bad=100)
    stats = summary.stats["stages"][0]
    assert stats["divided"]
    assert stats["bytes_in"] == sum(map(len, files.values()))
    assert summary.rejected


def test_parquet_batches_are_records_too(inline, write, monkeypatch):
    plugin = Plugin(lambda _, batch: ticking(0, len(batch)), None, input=Parquet(batches=True))
    summary = compared(inline, monkeypatch, 2, plugin, write("a.parquet", parquet()))
    assert summary.stats["stages"][0]["divided"] >= 2


def test_lines_are_numbered_from_the_start_of_a_file_that_several_splits_share(
    inline, write, monkeypatch
):
    lines = "".join(f"{'13' if n % 100 == 99 else 'ok':<999}\n" for n in range(1000))
    plugin = Plugin(ticking, None)
    summary = compared(inline, monkeypatch, 70, plugin, write("a", lines), skip_bad=10, memory="1M")
    assert rejected(summary, "line") == [(line,) for line in range(100, 1001, 100)]


def numbers(position, item):
    return [((item % 5, item % 10), item), ((item % 5, "x"), -item)]


def listed(key, *sides):
    tick()  # noqa: F821
    cartwheel.count("keys")
    return [list(values) for values in sides]


class ByRoute:
    """Its answer is right only if a task has all the keys of a routing key."""

    def __init__(self):
        self.seen = {}

    def __call__(self, key, values):
        tick()  # noqa: F821
        self.seen.setdefault(key[0], []).append(key[1])

    def close(self):
        yield from self.seen.items()


def passing(key, value):
    tick()  # noqa: F821
    yield key, value


@cartwheel.step(batch=4, concurrency=2)
def in_batches(keys, values):
    tick()  # noqa: F821
    return zip(keys, values, strict=True)


def used_twice(data):
    return data.map(passing).union(data.map(in_batches))


FLOWS = {
    "items": lambda data: data.map(passing),
    "reduce": lambda data: data.reduce(listed),
    "sorted values": lambda data: data.reduce(listed, sort_values=True),
    "partition": lambda data: data.reduce(ByRoute, partition=lambda key: key[0]),
    "concurrent reduce": lambda data: data.reduce(cartwheel.step(retries=1)(listed)),
    "join": lambda data: data.join(data.reduce(Sum), reduce=listed),
    "map after a built-in": lambda data: data.reduce(Sum).map(passing),
    "stored pairs": used_twice,
    "collect": lambda data: data.map(passing).collect(limit=50),
}


@pytest.mark.parametrize("every", [1, 3])
@pytest.mark.parametrize("case", FLOWS)
def test_every_kind_of_stage_stops_early(inline, monkeypatch, case, every):
    rest = FLOWS[case]
    plugin = Plugin(flow=lambda: rest(Items(range(COUNT)).read().map(numbers)))
    summary = compared(inline, monkeypatch, every, plugin, ())
    assert any(stage["divided"] for stage in summary.stats["stages"])


@pytest.mark.parametrize("output", ["out.csv", "out.parquet", "out.json", "out.tsv.gz"])
def test_the_parts_of_divided_tasks_make_the_same_file(inline, monkeypatch, output):
    plugin = Plugin(passing, None, columns=["position", "item"])
    tables = []
    for every in (10**9, 4):
        Stopper(monkeypatch, every)
        summary = inline.submit(plugin, Items(range(COUNT)), output=output, overwrite=True)
        tables.append(summary.to_arrow())
    assert summary.stats["stages"][0]["divided"]
    assert tables[0] == tables[1]
    assert tables[0]["item"].to_pylist() == list(range(COUNT))
