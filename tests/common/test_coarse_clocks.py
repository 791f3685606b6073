"""Inputs on a disk whose times are whole seconds, as Lustre's are."""

import os
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from cartwheel.client.inputs.listing import InputLister
from cartwheel.common.storage import input_access
from cartwheel.common.storage.input_access import not_visible_among


@pytest.fixture
def pauses(monkeypatch):
    """Cut the times of files to whole seconds, and note the pauses instead of making them."""
    stat = os.stat

    def in_seconds(path, **options):
        status = stat(path, **options)
        times = {f"st_{kind}time_ns": int(status.st_ctime) * 10**9 for kind in "mc"}
        return os.stat_result(tuple(status), times)

    monkeypatch.setattr(os, "stat", in_seconds)
    monkeypatch.setattr(os, "lstat", lambda path: in_seconds(path, follow_symlinks=False))
    pauses = []
    clock = SimpleNamespace(time=lambda: int(stat(".").st_ctime) + 0.5, sleep=pauses.append)
    monkeypatch.setattr(input_access, "time", clock)
    return pauses


def listed(tmp_path, *names):
    lister = InputLister(tmp_path)
    lister.files_of(names)
    return lister.local_files()


@pytest.mark.parametrize(("kind", "not_visible"), [("lustre", (1,)), ("ext4", (0, 1))])
def test_another_machine_reads_it_in_place_only_on_a_shared_disk(
    tmp_path, write, pauses, monkeypatch, kind, not_visible
):
    files = listed(tmp_path, write("same", "a"), write("changed", "a"))
    write("changed", "ab")
    mounts = {"/": "lustre", f"{tmp_path}/sam": "nfs", str(tmp_path): kind}
    partitions = [SimpleNamespace(mountpoint=at, fstype=one) for at, one in mounts.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: partitions)
    assert not_visible_among(replace(files, machine="another")) == not_visible


def test_a_job_waits_once_until_a_further_change_would_show(tmp_path, write, pauses, monkeypatch):
    listed(tmp_path, write("a", "a"), write("b", "b"))
    assert pauses == [1.5]
    monkeypatch.setattr(input_access.time, "time", lambda: os.stat("b").st_ctime + 3)
    listed(tmp_path, "a", "b")
    assert pauses == [1.5]
