import os
import sys
from pathlib import Path

import pytest

import cartwheel
from cartwheel.model.execution.failures import TaskFailureError
from cartwheel.worker.environments import install
from tests.support.build_backend import write_wheel
from tests.support.commands import local_client
from tests.support.jobs import WORDCOUNT
from tests.support.package_index import header, reporting, said

PROBE = """
import importlib.util, os, sys

seen = []

def Map(source, line):
    seen.append(line)
    yield "prefix", sys.prefix
    yield "file", __file__
    yield "libraries", [n for n in ("grpc", "numpy", "pytest") if importlib.util.find_spec(n)]
    yield "home", os.environ.get("CARTWHEEL_HOME")
    yield "hash", hash("pear")
    yield "seen", len(seen)
    yield "process", os.getpid()

Reduce = None
"""


def test_a_task_runs_in_a_cached_venv_with_nothing_of_the_workers(local, write):
    plugin, text = write("job.py", PROBE), write("text", "x")
    first = dict(local.submit(plugin, text).results())
    assert first["prefix"] not in (sys.prefix, sys.base_prefix)
    assert Path(first["file"]).is_relative_to(first["prefix"])
    assert first["libraries"] == []
    assert first["home"] is None
    installed = os.stat(first["file"]).st_ctime_ns

    second = dict(local.submit(plugin, text).results())
    assert second.pop("process") != first.pop("process")
    assert second == first
    assert os.stat(first["file"]).st_ctime_ns == installed


def test_submitting_from_inside_a_job_is_explained(local, write):
    with pytest.raises(cartwheel.JobRefused, match="__main__"):
        local.submit(write("job.py", "import cartwheel\ncartwheel.submit"), write("text", "x"))


def test_damaged_caches_heal(write, tmp_path, monkeypatch):
    monkeypatch.setenv("CARTWHEEL_HOME", str(tmp_path / "home"))
    text = write("text", "x")
    with local_client() as client:
        client.submit(WORDCOUNT, text)
        wheels = list(tmp_path.rglob("*.whl"))
        records = list(tmp_path.rglob("record"))
        assert len(wheels) == 3
        assert len(records) == 2
        for path in wheels + records:
            path.write_bytes(b"rot")
        assert list(client.submit(WORDCOUNT, text).results()) == [("x", 1)]


def test_runs_move_between_workers_that_share_no_folder(consul, write):
    text = write("text", "".join(f"{number:0200}\n" for number in reversed(range(40_000))))
    summary = consul.submit(WORDCOUNT, text, maps=4, reducers=2)
    assert list(summary.results()) == [(f"{number:0200}", 1) for number in range(40_000)]
    assert [stage["workers"] for stage in summary.stats["stages"]] == [2, 2]


def test_a_job_that_edits_its_venv_does_not_affect_a_later_one(local, index, write):
    index.add("lib", "1")
    source = """
import os, cartwheel, lib

def Map(source, line):
    for layer, path in dict(plugin=__file__, lib=lib.__file__, runtime=cartwheel.__file__).items():
        before = os.stat(path)
        with open(path, "r+") as file:
            yield layer, file.read(1) == "!"
            file.seek(0)
            file.write("!")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

Reduce = None
"""
    plugin = write("job.py", header("lib") + source)
    for _ in range(2):
        was_edited = dict(local.submit(plugin, write("text", "x")).results())
        assert was_edited == {"plugin": False, "lib": False, "runtime": False}


def test_an_edit_installs_only_the_plugin_again(local, index, write):
    index.add("lib", "1")
    source = header("lib") + reporting("__file__, os.stat(lib.__file__).st_ctime_ns", "lib", "os")
    first, second = (said(local, write("job.py", source + edit)) for edit in ("", "# edited"))
    assert first[0] != second[0]
    assert first[1] == second[1]


def test_env_reaches_only_its_job_and_no_report_or_log(consul, shared_cluster, write, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter-two")
    plugin = write("job.py", reporting("[os.environ.get(n) for n in ('TOKEN', 'MODE')]", "os"))
    assert said(consul, plugin, env=["TOKEN", "MODE=a=b"]) == ["hunter-two", "a=b"]
    assert said(consul, plugin) == [None, None]

    source = """
        import os

        def Map(source, line):
            print("using", os.environ["TOKEN"], "at https://me:other-secret@host")
            raise ValueError(os.environ["TOKEN"])

        Reduce = None
        """
    with pytest.raises(cartwheel.JobFailed, match=r"ValueError: \*\*\*") as caught:
        said(consul, write("job.py", source), env={"TOKEN": None}, report="report.json")
    assert "using *** at https://***@host" in Path(caught.value.summary.log).read_text()
    stored = [path for path in shared_cluster.folder.rglob("*") if path.suffix in (".log", ".json")]
    assert not [
        path for path in (*stored, Path("report.json")) if b"hunter-two" in path.read_bytes()
    ]


def test_inline_takes_env_back_after_the_job(inline, write):
    plugin = write("job.py", reporting("os.environ['MODE']", "os"))
    assert said(inline, plugin, env={"MODE": "a"}) == "a"
    assert "MODE" not in os.environ


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (["UNSET_HERE"], "not set"),
        (["PYTHONHASHSEED=1"], "set by Cartwheel"),
        (["a b=c"], "NAME=VALUE"),
    ],
)
def test_bad_env_is_refused(inline, env, message):
    with pytest.raises(cartwheel.JobRefused, match=message):
        said(inline, WORDCOUNT, env=env)


def test_a_wheel_that_is_only_named_like_ours_is_installed_in_full(local):
    source = reporting("extra.WORD", "extra")
    files = {"geo.py": source, "cartwheel_plugin_geo-0.data/purelib/extra.py": "WORD = 'found'"}
    assert said(local, write_wheel(".", "cartwheel_plugin_geo", "0", files)) == "found"


def test_no_member_of_a_wheel_is_unpacked_outside_its_folder():
    wheel = write_wheel(".", "job", "0", {"../stray": ""})
    with pytest.raises(TaskFailureError, match="outside its folder"):
        install.unpack(wheel, Path("venv").absolute())
    assert not os.path.exists("stray")
