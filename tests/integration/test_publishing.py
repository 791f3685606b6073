"""Publishing a plugin under a name and a version."""

import shutil

import pytest

import cartwheel
from cartwheel.common.net.tls import key_path
from tests.support.commands import invoke
from tests.support.package_index import header, reporting, said


def test_a_published_version_runs_anywhere_as_it_was_built(
    consul, shared_cluster, index, write, tmp_path, monkeypatch
):
    index.add("lib", "1")
    job = write("Report.py", header("lib") + reporting("'first', lib.VERSION", "lib"))
    assert [consul.publish(job) for _ in range(2)] == ["report@1"] * 2
    write(job, reporting("'second'"))
    assert consul.publish(job) == "report@2"
    with pytest.raises(cartwheel.CartwheelError, match="report@1 is published already"):
        consul.publish(job, version="1")

    # A colleague has neither the source, nor an index, nor anything cached. Nor has the master.
    for cache in (index.folder, shared_cluster.store / "cartwheel" / "store" / "wheels"):
        shutil.rmtree(cache)
    shutil.copy(key_path(), tmp_path)
    monkeypatch.setenv("CARTWHEEL_HOME", str(tmp_path))
    assert [said(consul, name) for name in ("report@1", "report", "REPORT@latest")] == [
        ("first", "1"),
        "second",
        "second",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nothing", "text"], "the plugin nothing does not exist"),
        (["publish", "job.py", "--name=../x"], "cannot be a name"),
        (["publish", "job.py", "--version=latest"], "cannot be a name or a version"),
        (["publish", "text"], "is not a .py file"),
    ],
)
def test_what_cannot_be_published_or_found(shared_cluster, write, arguments, message):
    write("job.py", reporting("1"))
    write("text", "x")
    done = invoke(*arguments, f"--cluster={shared_cluster.url}")
    assert done.returncode == 2
    assert message in done.stderr
