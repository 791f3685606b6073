"""`Plugin`: functions from a script or a notebook."""

import dataclasses
import functools
import importlib
import json
import subprocess
import sys
import threading
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest
from jupyter_client import KernelManager

import cartwheel
from cartwheel import Plugin, Sum
from tests.support.package_index import Index, said


@dataclasses.dataclass(frozen=True)
class Size:
    letters: int


def test_closures_and_classes_as_they_are_at_submit(client, write):
    bonus = 0

    class Measure:
        def __call__(self, source, line):
            yield line[0], Size(len(line) + bonus)

    def total(key, sizes, *, times: int = 1):
        return Size(times * sum(size.letters for size in sizes if isinstance(size, Size)))

    plugin, text = Plugin(map=Measure, reduce=total), write("text", "ab\nabc\nb\n")
    bonus = 10
    summary = client.submit(plugin, text, maps=3, reducers=2, params={"times": 2})
    assert list(summary.results()) == [("a", Size(50)), ("b", Size(22))]


def test_a_flow(local, write):
    def flow(text):
        return text.read().map(lambda _, line: [(len(line), 1)]).reduce(Sum)

    summary = local.submit(Plugin(flow=flow), write("text", "a\nb\ncc"), max_tasks=1)
    assert dict(summary.results()) == {1: 2, 2: 1}


@pytest.mark.install
def test_a_requirement_gets_the_version_that_is_installed_here(local, index):
    for number in (version("pytest"), "999"):
        index.add("pytest", number)

    def report(source, line):
        yield "said", __import__("pytest").VERSION

    assert said(local, Plugin(report, None, requirements=["pytest"])) == version("pytest")
    assert said(local, Plugin(report, None, requirements=["pytest>100"])) == "999"
    with pytest.raises(cartwheel.JobFailed, match=r'Plugin\(..., requirements=\["pytest"\]\)'):
        said(local, Plugin(report, None))


def test_what_cannot_be_pickled_is_named(local):
    guard = threading.Lock()

    def helper():
        return guard, helper

    class Holder:
        def __init__(self):
            self.rows = (row for row in [])

        def __call__(self, source, line):
            return []

    with pytest.raises(
        cartwheel.JobRefused, match=r"`guard`, which .*helper uses, is a _thread.lock"
    ):
        said(local, Plugin(functools.partial(lambda source, line: helper()), None))
    with pytest.raises(cartwheel.JobRefused, match=r"`Holder.rows` is a generator"):
        said(local, Plugin(Holder(), None))


def test_reduce_must_be_given():
    with pytest.raises(TypeError, match="None for a map-only job"):
        Plugin(map=print)


CELLS = [
    "import cartwheel, functools, stems\nfrom shapes.word import Word",
    """
@functools.cache
def load():
    print("loading")
    return {"the"}

def words(source, line):
    import late
    for word in line.split():
        if word not in load():
            yield late.tidy(stems.stem(word)), Word(word)
""",
    """
plugin = cartwheel.Plugin(words, lambda stem, found: sum(isinstance(word, Word) for word in found))
summary = cartwheel.submit(plugin, "text", maps=3, max_tasks=1, cluster="local")
print(list(summary.results()), open(summary.log).read().count("loading"))
""",
]
PRINTED = "[('CAT', 2), ('DOG', 1)] 1\n"


@pytest.fixture
def local_modules(write):
    write("text", "the cats\nthe cat\nthe dog\n")
    write("stems.py", "import suffixes\ndef stem(word): return word.removesuffix(suffixes.PLURAL)")
    write("suffixes.py", "PLURAL = 's'")
    write("late.py", "tidy = str.upper")
    write("shapes/word.py", "class Word(str): pass")


@pytest.mark.usefixtures("local_modules")
def test_a_script_sends_the_local_modules_that_it_uses(write):
    script = write("script.py", "\n".join(CELLS))
    assert subprocess.check_output([sys.executable, script], text=True) == PRINTED


@pytest.mark.usefixtures("local_modules")
def test_a_real_jupyter_kernel(tmp_path, monkeypatch):
    for name in ("JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    streams = {"stdout": "", "stderr": ""}

    def collect(message):
        if message["msg_type"] == "stream":
            streams[message["content"]["name"]] += message["content"]["text"]

    manager = KernelManager(ip="127.0.0.1")
    manager.start_kernel()
    notebook = manager.client()
    try:
        notebook.start_channels()
        notebook.wait_for_ready(timeout=60)
        for cell in CELLS:
            reply = notebook.execute_interactive(cell, output_hook=collect, timeout=120)["content"]
            assert reply["status"] == "ok", reply.get("evalue")
    finally:
        notebook.stop_channels()
        manager.shutdown_kernel(now=True)
    assert streams["stdout"] == PRINTED
    assert "Running functions on local" in streams["stderr"]


def test_changed_settings_of_a_local_module_reach_the_job(local, write, monkeypatch):
    write("limits_here.py", "LIMIT = 1\nNAMES = []\nHERE = __file__")
    write(
        "uses_limits.py",
        "import limits_here\nfrom limits_here import NAMES\n"
        "get = lambda: (limits_here.LIMIT, NAMES)",
    )
    monkeypatch.syspath_prepend(Path.cwd())
    helper = importlib.import_module("uses_limits")
    helper.limits_here.LIMIT = 5
    helper.NAMES.append("a")
    plugin = Plugin(
        lambda *_: [("said", (*helper.get(), "venvs" in helper.limits_here.HERE))], None
    )
    assert said(local, plugin) == (5, ["a"], True)


@pytest.mark.install
def test_what_a_requirement_needs_is_held_too_and_comes_from_where_it_did(
    local, index, write, monkeypatch
):
    own = Index(Path("own").resolve()).add("inner", "1", {"inner.py": "VERSION = 'ours'"})
    for wheel in (
        own,
        index.add("outer", "1", requires=["inner", "middle"]),
        index.add("middle", "1"),
    ):
        zipfile.ZipFile(wheel).extractall("site-packages")
    write("site-packages/inner-1.dist-info/direct_url.json", json.dumps({"url": own.as_uri()}))
    index.add("inner", "1")
    index.add("middle", "2")
    monkeypatch.syspath_prepend(Path("site-packages").resolve())

    def report(source, line):
        yield "said", (__import__("inner").VERSION, __import__("middle").VERSION)

    assert said(local, Plugin(report, None, requirements=["outer"])) == ("ours", "1")
