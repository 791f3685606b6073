"""Stored pickles name only stable names, and those of the first release still load.

tests/fixtures/released_pickles/make.py says how the samples were made.
"""

import dataclasses
import io
import json
import pickle
import pickletools
import shutil
import sys
import zipfile
from pathlib import Path

import cloudpickle
import pytest

import cartwheel
from cartwheel.engine import stable_names
from cartwheel.engine.kernel import native
from cartwheel.engine.kernel.grouping import Grouping
from cartwheel.engine.serialization import first_release
from cartwheel.engine.serialization.closure_files import ProgramWriter
from cartwheel.engine.serialization.hashing import HashingPickler
from cartwheel.engine.serialization.identity import digest_of
from cartwheel.engine.serialization.pickler import dumps, pickling_by_value
from cartwheel.engine.shuffle.run_file import read_pair_blocks
from cartwheel.engine.stable_names import PLACES, resolve
from cartwheel.engine.task import execute
from tools import ROOT

SAMPLES = ROOT / "tests" / "fixtures" / "released_pickles"
INPUTS = {
    "text": "numbers.txt",
    "table": "table.csv",
    "events": "events.jsonl",
    "columns": "columns.parquet",
}
EXPECTED = json.loads((SAMPLES / "everything.json").read_text())
# `cartwheel_functions` is the module that a Plugin's wheel brings.
STABLE_MODULES = {"cartwheel", "cartwheel.engine.stable_names", "cartwheel_functions"}

needs_released_python = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="the samples hold Python 3.11's bytecode"
)


@pytest.fixture(autouse=True)
def sources(tmp_path):
    shutil.copytree(SAMPLES / "sources", tmp_path, dirs_exist_ok=True)


@pytest.fixture
def programs(monkeypatch):
    """Each stage's program and closures, as the planner pickles them."""
    recorded = []
    pickled = ProgramWriter.pickled

    def recording(self, program):
        result = pickled(self, program)
        recorded.extend([result[0], *self._digests])
        return result

    monkeypatch.setattr(ProgramWriter, "pickled", recording)
    return recorded


def use_released_programs(monkeypatch, name):
    """Give each stage the first release's program, and return those that are not used yet."""
    unused = pickle.loads((SAMPLES / f"{name}.programs").read_bytes())
    monkeypatch.setattr(ProgramWriter, "pickled", lambda self, program: (unused.pop(0), ()))
    return unused


def as_json(summary):
    return json.loads(json.dumps(dict(summary.results())))


def strings_in(pickled):
    """Yield the strings of a pickle, and of the pickles within it."""
    for _, argument, _ in pickletools.genops(pickled):
        if isinstance(argument, str):
            yield argument
        elif isinstance(argument, bytes) and argument.startswith((b"\x80\x04", b"\x80\x05")):
            yield from strings_in(argument)


def our_modules_in(pickles):
    strings = {string for pickled in pickles for string in strings_in(pickled)}
    prefixes = ("cartwheel", "cloudpickle.cloudpickle")
    return {string for string in strings if string.startswith(prefixes)}


@needs_released_python
def test_the_first_releases_programs_run(inline, monkeypatch):
    unused = use_released_programs(monkeypatch, "everything")
    assert as_json(inline.submit("everything.py", INPUTS)) == EXPECTED
    assert not unused


def test_the_first_releases_map_runs_with_its_options(inline, monkeypatch):
    released = pickle.loads((SAMPLES / "classic.programs").read_bytes())
    pickled = ProgramWriter.pickled
    monkeypatch.setattr(
        ProgramWriter,
        "pickled",
        lambda self, program: (released[0], ()) if program.outgoing else pickled(self, program),
    )
    inline.submit("classic.py", "numbers.txt", output="out.csv")
    assert Path("out.csv").read_text() == "key,value\n1,18\n2,90\n"
    assert list(pickle.loads(released[-1]).writing.schema) == ["key", "value"]


@needs_released_python
def test_the_first_releases_wheel_of_functions_runs(inline):
    (wheel,) = SAMPLES.glob("*.whl")
    assert as_json(inline.submit(f"{wheel}:cartwheel_functions", INPUTS)) == EXPECTED


@needs_released_python
def test_the_first_releases_values_load(kernel):
    (loaded,) = kernel.Values((SAMPLES / "values.encoded").read_bytes(), 1)
    assert dataclasses.asdict(loaded["instance"]) == {"x": 1}
    assert loaded["cached function"](1) == 2
    assert loaded["Top(2, abs)"] == cartwheel.Top(2, abs)
    assert len(loaded["public names"]) == 21
    for name, item in loaded["public names"].items():
        assert item == getattr(cartwheel, name)


@needs_released_python
def test_the_first_releases_results_load():
    data = (SAMPLES / "results.blocks").read_bytes()
    (pairs,) = read_pair_blocks(io.BytesIO(data), 0, len(data))
    assert [(key, total.amount) for key, total in pairs] == [(1, 6), (2, 30)]


def test_the_samples_hold_every_name_of_the_first_release():
    samples = [path.read_bytes() for path in SAMPLES.glob("*.*") if path.suffix != ".py"]
    with zipfile.ZipFile(next(SAMPLES.glob("*.whl"))) as wheel:
        stored = b"".join([*samples, *map(wheel.read, wheel.namelist())])
    for module, names in first_release._MODULES.items():
        for name in (f"cartwheel.{module}", *names):
            assert name.encode() in stored


def test_programs_name_only_stable_names(inline, programs):
    assert as_json(inline.submit("everything.py", INPUTS)) == EXPECTED
    for output in ("out.csv", "out.parquet"):
        inline.submit("classic.py", "numbers.txt", output=output, skip_bad=1)
    Path("map_only.py").write_text("from classic import Map\nReduce = None\n")
    inline.submit("map_only.py", "numbers.txt", output="rows.csv")
    assert our_modules_in(programs) <= STABLE_MODULES


def test_aggregates_filters_and_joins_name_only_stable_names(inline, programs, write):
    source = """
        from cartwheel import Aggregate, CountDistinct, JsonLines, Quantile

        def Flow(text):
            rows = text.read(JsonLines())
            joined = rows.join(rows.filter(lambda *_: True), how="outer", on="a")
            return joined.reduce(Aggregate(n=("a", CountDistinct), p=("a", Quantile(1))))
        """
    summary = inline.submit(write("job.py", source), write("rows", '{"a": 2}'))
    assert list(summary.results()) == [((), {"n": 1, "p": 2})]
    assert our_modules_in(programs) <= STABLE_MODULES


def test_values_name_only_stable_names(inline, monkeypatch):
    rows = []
    monkeypatch.setattr(native, "loads", lambda data: rows.append(data) or pickle.loads(data))
    list(inline.submit("classic.py", "numbers.txt", params={"boxed": True}).results())
    monkeypatch.setattr(execute, "dumps", lambda item: rows.append(dumps(item)) or rows[-1])
    inline.submit("classic.py", "numbers.txt", output="out.csv")
    assert {"class_of", "Findings"} <= {string for row in rows for string in strings_in(row)}
    assert our_modules_in(rows) <= STABLE_MODULES


def test_a_wheel_of_functions_names_only_stable_names(inline):
    notebook = {"__name__": "__main__"}
    exec(Path("everything.py").read_text(), notebook)
    everything = notebook["Flow"]

    def own_files(_):
        module = Path(sys.modules["cartwheel_functions"].__file__)
        assert everything
        return [(module.read_text(), module.with_suffix(".pickle").read_bytes())]

    ((source, pickled),) = inline.submit(cartwheel.Plugin(flow=own_files), "numbers.txt").results()
    assert {word for word in source.split() if "cartwheel" in word} == {stable_names.__name__}
    assert "Parquet" in strings_in(pickled)
    assert our_modules_in([pickled]) <= STABLE_MODULES


@pytest.mark.parametrize("name", sorted({*dir(cartwheel), *PLACES} - {"cloudpickle"}))
def test_each_stable_name_is_pickled_as_itself(name):
    pickled = dumps(resolve(name))
    assert our_modules_in([pickled]) == {stable_names.__name__}
    assert pickle.loads(pickled) == resolve(name)


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("Aggregate", {"results"}),
        ("Join", {"how", "on", "fields"}),
        ("Keying", {"on", "sends", "taken"}),
        ("Quantile", {"q"}),
        ("Grouping", {"partition", "value_order", "combine", "aggregator"}),
        ("Spread", {"widest", "is_shifted"}),
        ("Top", {"n", "key"}),
        ("Writing", {"format", "compression", "columns", "schema", "headers", "layout"}),
    ],
)
def test_stored_attributes_that_no_sample_has_keep_their_names(name, attributes):
    assert attributes <= {field.name for field in dataclasses.fields(resolve(name))}


def test_moving_a_class_changes_no_pickle_and_no_identity(inline, programs, monkeypatch):
    identities = []
    digest = HashingPickler.digest
    monkeypatch.setattr(
        HashingPickler,
        "digest",
        lambda self, item: identities.append(digest(self, item)) or identities[-1],
    )
    Path("top.py").write_text(
        "from cartwheel import Csv, Top\n"
        "Input, Reduce = Csv({'name': str}), Top(1, len)\n"
        "def Map(source, row): yield 0, row['name']\n"
    )

    def planned():
        programs.clear()
        identities.clear()
        inline.submit("top.py", "table.csv")
        return programs.copy(), identities.copy()

    before = planned()
    for kind in (Grouping, cartwheel.Top, cartwheel.Csv, resolve("Column"), resolve("Program")):
        monkeypatch.setattr(kind, "__module__", "cartwheel.engine.elsewhere")
    assert planned() == before
    assert all(before)


def test_a_digest_does_not_depend_on_the_name_of_a_dataclass():
    old, new = (dataclasses.make_dataclass(name, ["columns"]) for name in ("Old", "New"))
    assert digest_of(old(["a"])) == digest_of(new(["a"]))
    assert digest_of(old(["a"])) != digest_of(old(["b"]))


def test_a_function_does_not_import_our_folders_that_it_seems_to_mention():
    variables = {"__name__": "__main__", "cartwheel": cartwheel}
    exec("def f(row): cartwheel.count(row.client, row.engine.errors)", variables)
    assert our_modules_in([dumps(variables["f"])]) <= STABLE_MODULES


def test_the_users_own_use_of_cloudpickle_is_left_alone():
    assert "cloudpickle.cloudpickle" in strings_in(dumps(cloudpickle.dumps))
    cloudpickle.register_pickle_by_value(pickletools)
    try:
        with pickling_by_value(["pickletools"]):
            pass
        assert "pickletools" in cloudpickle.list_registry_pickle_by_value()
    finally:
        cloudpickle.unregister_pickle_by_value(pickletools)
