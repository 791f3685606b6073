"""All that users stored with the first release must open, list, run and resume in every later one.

tests/fixtures/released/make.py says how the samples were made.
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

import cartwheel
from cartwheel.common.net.tls import load_key
from cartwheel.web.app import create_app
from tests.support.clusters import share_venvs
from tests.support.commands import invoke, local_client
from tests.support.pythons import other_python
from tools import ROOT

SHARES = "shop,percent\nnorth,26\nsouth,48\nwest,25\n"


@pytest.fixture(autouse=True)
def failed_job(tmp_path, monkeypatch, venvs):
    """Restore the user's home and files, as if a job had just failed, and return its id."""
    samples = ROOT / "tests" / "fixtures" / "released"
    home = tmp_path / "home"
    share_venvs(home, venvs)
    shutil.copytree(samples, tmp_path, dirs_exist_ok=True)
    shutil.copytree(samples / "sources", tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("CARTWHEEL_HOME", str(home))
    monkeypatch.setenv("HOME", str(tmp_path))
    if sys.version_info[:2] != (3, 11):
        monkeypatch.setenv("CARTWHEEL_PYTHONS", other_python("3.11"))
    for path in home.glob("store/reports/*"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"submitted": time.time()}))
    (runs,) = home.glob("worker/runs/*")
    os.utime(runs)
    return runs.name


def test_its_jobs_and_plugins_are_listed_and_its_plugins_run():
    with local_client() as client:
        assert {job.name: job.status for job in client.jobs()} == {
            "totals": "succeeded",
            "shares": "failed",
        }
        assert client.wait(client.jobs("totals")[0].job_id).outputs[0]["rows"] == 3
        with client._chosen_cluster().master() as master:
            published = [plugin.name for plugin in master.plugins()]
        assert published == ["best-day", "mean-day", "totals"]

        def run(plugin, **params):
            return dict(client.submit(plugin, "sales.csv", params=params).results())

        assert run("totals@1", least=6) == {"north": 10, "south": 27, "west": 13}
        assert run("mean-day") == {"mean": 56 / 3}
        assert run("best-day")["south"] == [("2024-03-03", 20)]


def test_its_plugin_has_a_form():
    with local_client() as client:
        app, token = create_app(client._chosen_cluster())
        form = app.test_client().get(f"/launch/totals?token={token}", follow_redirects=True)
    assert 'aria-describedby="about:option:least" value="0"' in form.text


@pytest.mark.parametrize("is_edited", [False, True])
def test_its_failed_job_is_replayed_and_resumed(failed_job, write, is_edited):
    assert "mended'" in invoke("replay", failed_job).stderr
    write("mended", "")
    if is_edited:
        write("shares.py", Path("shares.py").read_text().replace("shop[-1]", "shop[0]"))
    done = invoke("resume", failed_job, "--plugin=shares.py")
    assert done.returncode == 0, done.stderr
    assert done.stdout == SHARES
    assert "rows = 6" in done.stderr
    assert ("2 of 2 tasks of amounts," in done.stderr) != is_edited
    redone = "amounts" if is_edited else "map 2"  # which read CSV
    assert f"tasks of {redone} were done again" in done.stderr


def test_its_output_folder_is_read_and_replaced(inline, write):
    shops = write(
        "shops.py",
        """
        from cartwheel import Csv, Sum as Reduce
        Input = Csv({"shop": str, "total": int})
        def Map(source, row): yield row["shop"], row["total"]
        """,
    )
    assert dict(inline.submit(shops, "output").results()) == {"north": 15, "south": 27, "west": 14}
    inline.submit("totals.py", "sales.csv", output="output/", overwrite=True)
    assert sorted(os.listdir("output")) == ["_SUCCESS", "part-00000.tsv"]


def test_its_key_admits_a_master_a_worker_and_a_client(cluster):
    assert load_key().fingerprint == "112621b2b86a63d4"
    client = cartwheel.Client(cluster.start(workers=1).url)
    assert dict(client.submit("totals.py", "sales.csv").results())["south"] == 27
