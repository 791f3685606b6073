"""A visitor's whole way through the UI, when the cluster or the data is somewhere else."""

import functools
import io
import shutil
import subprocess
import zipfile
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from cartwheel import Client
from cartwheel.common.net.tls import key_path
from tests.support.commands import with_policy
from tests.support.processes import started, wait_for
from tests.web.results import words_of, workbook_rows
from tests.web.site import Site

LABELS = """
import os
from pathlib import Path
from cartwheel import Sum
from gates import arrive, hold

def Map(source, line, *, label: Path, must_not_see: str = ""):
    assert not os.path.exists(must_not_see)
    arrive("map")
    hold()
    yield (line, label.read_text()), 1

Reduce = Sum
Columns = ("code", "label", "count")
"""
CODES = b"007\n=1+1\n007\n"
EXPECTED = [["code", "label", "count"], ["007", "é", 2], ["=1+1", "é", 1]]


@contextmanager
def ui_for(cluster, *prefix):
    command = [*prefix, *with_policy(), "ui", f"--cluster={cluster.url}"]
    with started(command, stdout=subprocess.PIPE, text=True) as ui:
        yield Site(ui.stdout.readline().strip())
        ui.terminate()


def job_of(page):
    assert page.status_code == 200, words_of(page)
    return urlsplit(page.url).path


def check_its_result(site, job):
    wait_for(lambda: 'data-refresh="1"' not in site.get(job).text)
    assert "007 é 2 =1+1 é 1" in words_of(site.get(job))
    assert workbook_rows(site.get(f"{job}/result.xlsx")) == EXPECTED


def test_inputs_results_and_the_store_on_s3(cluster, bucket, gates, write):
    gates.open()
    cluster.store = f"{bucket.url}/store"
    client = Client(cluster.start(workers=1).url)
    client.publish(write("labels.py", LABELS), name="kinds")
    codes, label = bucket.put("in/codes.txt", CODES), bucket.put("label.txt", "é".encode())
    with ui_for(cluster) as site:
        form = {"input:": f"{bucket.url}/in/", "option:label": label, "format": "csv"}
        launched = job_of(site.post("/launch/kinds", form))
        check_its_result(site, launched)
        assert site.get(f"{launched}/result").content.decode().endswith("=1+1,é,1\n")

        submit = functools.partial(client.submit, "kinds", codes, params={"label": label})
        file = submit(output=f"{bucket.url}/out.tsv.gz", reducers=2)
        table = submit(output=f"{bucket.url}/lake", format="jsonl", partition_by="code")
        for summary in (file, table):
            check_its_result(site, f"/jobs/{summary.job_id}")
        check_its_result(site, job_of(site.post(f"/jobs/{table.job_id}/again")))
        stored = bucket.contents()
        assert site.get(f"/jobs/{file.job_id}/result").content == stored["out.tsv.gz"]
        with zipfile.ZipFile(io.BytesIO(site.get(f"/jobs/{table.job_id}/result").content)) as lake:
            parts = {f"lake/{name}": lake.read(name) for name in lake.namelist()}
        assert len(parts) == 2
        assert parts.items() <= stored.items()

        bucket.put("out.tsv.gz", stored["out.tsv.gz"][::-1])
        assert "has been changed or removed" in site.get(f"/jobs/{file.job_id}").text
    assert any(key.startswith("store/") and file.job_id in key for key in stored)


@pytest.mark.namespaces
@pytest.mark.usefixtures("site")  # It publishes the plugin whose form has the key for a post.
def test_a_cluster_that_cannot_see_the_disk_of_the_ui(
    shared_cluster, consul, gates, write, tmp_path
):
    """The UI has mounts of its own. To the master and the workers, its home is an empty folder."""
    if subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        pytest.skip("mount namespaces cannot be made here: that takes root")
    disk, home = tmp_path / "disk", tmp_path / "home"
    disk.mkdir()
    home.mkdir()
    shutil.copy(key_path(), disk)
    mounting = 'mount --bind "$0" "$1" && export CARTWHEEL_HOME="$1" && shift && exec "$@"'
    consul.publish(write("labels.py", LABELS))
    with ui_for(shared_cluster, "unshare", "--mount", "sh", "-c", mounting, disk, home) as site:
        form = {"option:must_not_see": str(home / "ui"), "format": "csv"}
        files = {"input:": ("codes.txt", CODES), "option:label": ("label.txt", "é".encode())}
        job = job_of(site.post("/launch/labels", form, files=files))
        gates.wait("map")
        assert 'data-refresh="1"' in site.get(job).text
        gates.open()
        check_its_result(site, job)
        check_its_result(site, job_of(site.post(f"{job}/again")))
    assert len(list(disk.glob("ui/results/*"))) == 2
    assert list(home.iterdir()) == []
