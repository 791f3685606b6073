"""The journal's format, and a store from the first release, which every later one must open."""

import json
import os
import random
import shutil
import time
from pathlib import Path

import pytest

from cartwheel.common.storage.backends import DiskStorage, RemoteStorage
from cartwheel.master.persistence.journal import (
    claim_incarnation,
    decode_entries,
    encode_entry,
    read_journal,
)
from cartwheel.master.persistence.store import Store
from cartwheel.master.scheduler.state.job import Job
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.request import new_job_id
from cartwheel.model.journal import StagePartitioned
from cartwheel.web.charts.timeline import timeline
from tests.engine.generators import mangled
from tests.support.commands import cartwheel_command, invoke, local_client
from tests.support.jobs import WORDCOUNT
from tools import ROOT

HEADER = b"cartwheel journal 1\n"
ENTRIES = [StagePartitioned(number, 1, ()) for number in range(6)]
JOURNAL = HEADER + b"".join(map(encode_entry, ENTRIES))


def test_a_journal_that_is_torn_anywhere_keeps_its_whole_entries():
    for size in range(len(JOURNAL) + 1):
        assert (
            decode_entries(JOURNAL[:size], "") == ENTRIES[: max(JOURNAL[:size].count(b"\n") - 1, 0)]
        )


@pytest.mark.parametrize("seed", range(10))
def test_a_mangled_journal_gives_only_entries_that_were_written(seed):
    chance = random.Random(seed)
    for _ in range(500):
        found = decode_entries(HEADER + mangled(JOURNAL[len(HEADER) :], chance), "")
        assert found == ENTRIES[: len(found)]


@pytest.mark.parametrize("where", ["disk", "s3"])
def test_what_an_earlier_master_appends_after_a_takeover_does_not_count(where, request):
    files = (
        DiskStorage(Path())
        if where == "disk"
        else RemoteStorage(request.getfixturevalue("bucket").url)
    )
    files.append("job/0", HEADER + encode_entry(ENTRIES[0]))
    claim_incarnation(files, "job", 1, 1, "successor")
    files.append("job/0", encode_entry(ENTRIES[1]))
    files.append("job/1", HEADER + encode_entry(ENTRIES[2]))
    assert read_journal(files, "job") == ([ENTRIES[0], ENTRIES[2]], 2)
    with pytest.raises(InvalidRequest, match="another master"):
        claim_incarnation(files, "job", 1, 2, "rival")


@pytest.fixture
def sample(tmp_path, monkeypatch):
    """Return the ids of the sample store's jobs, by name. Each is still in time to be resumed."""
    store = shutil.copytree(ROOT / "tests" / "fixtures" / "store", tmp_path / "home" / "store")
    monkeypatch.setenv("CARTWHEEL_HOME", str(tmp_path / "home"))
    reports = {path: json.loads(path.read_text()) for path in store.glob("reports/*")}
    for path, report in reports.items():
        path.write_text(json.dumps(report | {"submitted": time.time()}))
    return {report["name"]: report["job_id"] for report in reports.values()}


def test_the_first_releases_store_opens_whole(sample):
    with local_client() as client:
        listed = {line.name: line.status for line in client.jobs()}
        assert listed == {"finished": "succeeded", "broken": "failed", "interrupted": "failed"}
        finished = client.wait(sample["finished"])
        assert finished.counters == {"lines": 3}
        assert finished.rejected == 1
        assert json.loads(Path(finished.rejects).read_text())["line"] == 3
        with client._chosen_cluster().master() as master:
            view = master.view(sample["finished"])
            assert len(view.history.attempts) > 4
            assert timeline(view).tracks[0].bars[1].title.startswith(view.report.stages[0].name)
            assert [(plugin.name, plugin.version) for plugin in master.plugins()] == [
                ("wordcount", "1")
            ]
        assert "saw 1" in "".join(client.logs(sample["finished"]))
    job = Job.recovered(read_journal(Store().files, f"journals/{sample['broken']}")[0], 1)
    assert [len(stage.outputs()) for stage in job.stages] == [2, 1, 1, 0]
    assert len(job.collect_results) == 1
    assert job.request.params == {"fail": "true"}


def test_newer_formats_are_refused_by_name(sample):
    store = Path(os.environ["CARTWHEEL_HOME"], "store")
    for path, old, new in [
        (store / "journals" / sample["broken"] / "0", b"journal 1", b"journal 99"),
        (store / "reports" / f"{sample['finished']}.json", b'"version": 1', b'"version": 99'),
    ]:
        path.write_bytes(path.read_bytes().replace(old, new))
    for verb, name in (("resume", "broken"), ("wait", "finished")):
        done = invoke(verb, sample[name])
        assert done.returncode == 2
        assert "version 99, and this Cartwheel reads only" in done.stderr


def test_a_failed_jobs_work_is_kept_for_a_day(own_home):
    cartwheel_command("run", WORDCOUNT, "-", input="\udcff", errors="surrogateescape")
    for hours, count in ((23, 1), (25, 0)):
        store = Store()
        store.tidy(time.time() + hours * 3600)
        assert len(store.files.sizes("journals")) == count
        assert len(store.files.sizes("uploads")) == count
        assert len(store.files.sizes("reports")) == 1


def test_a_job_on_slurm_can_be_resumed_for_30_days(own_home):
    store = Store()
    job = new_job_id()
    store.note_slurm_cluster(job, "slurm:-p gpu")
    store.files.append(f"journals/{job}/0", b"{}")
    for days, cluster in ((29, "slurm:-p gpu"), (31, "")):
        store.tidy(time.time() + days * 24 * 3600)
        assert store.slurm_cluster_of(job) == cluster
        assert (job in store.files.sizes("journals")) == bool(cluster)
