"""A publisher that dies at any step leaves, after recovery, the old output or the new."""

import itertools
import json
import os
import signal
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from cartwheel.client.destinations import written_for
from cartwheel.cluster import remote
from cartwheel.cluster.output import publication_of
from cartwheel.model.delivery import Delivery, OutputParts, Part
from cartwheel.model.request import new_job_id
from cartwheel.model.tasks import AttemptId, RunRef
from tests.harness import WORDCOUNT

STEPS = {
    os: ["rename", "replace", "link", "unlink", "rmdir", "mkdir", "fsync"],
    remote: ["write", "copy", "remove", "writing"],
}


class Killed(BaseException):
    pass


def before_step(patch, number, act, once=False):
    """From that step on, `act` comes before each change to the disk or the store."""
    steps = itertools.count()

    def watched(function):
        def call(*arguments, **options):
            if (step := next(steps)) == number or (step > number and not once):
                act()
            return function(*arguments, **options)

        return call

    for module, names in STEPS.items():
        for name in names:
            patch.setattr(module, name, watched(getattr(module, name)))


def die():
    raise Killed


class Job:
    def __init__(self, output, text, parts):
        self.id, self.text, self.rows = new_job_id(), text, text * parts
        self.publication = publication_of(
            self.id, written_for(self.id, output, None, True).destination, "tsv"
        )
        runs = [RunRef(AttemptId(self.id, 0, n, 1), "", 0) for n in range(parts)]
        self.parts = tuple(Part(run, len(text), zlib.crc32(text), 1) for run in runs)
        self.publication.prepare()

    def publish(self, epoch=1):
        delivery = Delivery((OutputParts("", (), self.parts),), epoch)
        return self.publication.publish(delivery, (), lambda part: [self.text])

    def finish(self, epoch=1):
        assert self.publish(epoch) is None
        self.publication.settle()


def rows_of(files, name):
    """There must be nothing but the output."""
    if name in files:
        assert list(files) == [name]
        return files[name]
    manifest = json.loads(files.pop(f"{name}/_SUCCESS"))
    rows = b"".join(files.pop(f"{name}/{part['name']}") for part in manifest["parts"])
    assert files == {}
    return rows


@pytest.fixture(params=["disk", "s3"])
def place(request):
    if request.param == "s3":
        bucket = request.getfixturevalue("bucket")
        return bucket.url, bucket.contents
    return ".", lambda: {str(p): p.read_bytes() for p in Path().rglob("*") if p.is_file()}


@pytest.mark.parametrize("name", ["out", "out.tsv"])
@pytest.mark.parametrize("has_successor", [True, False])
def test_killed_at_each_step(place, name, has_successor):
    root, files = place
    outcomes = set()
    for step in itertools.count():
        Job(f"{root}/{name}", b"old", 2).finish()
        job, is_published = Job(f"{root}/{name}", b"new!", 2), False
        with pytest.MonkeyPatch.context() as patch:
            before_step(patch, step, die)
            try:
                is_published = job.publish() is None
                job.publication.settle()
                break
            except Killed:
                pass
        if has_successor and not is_published:
            assert job.publish(epoch=2) is None
        job.publication.settle()
        outcomes.add(rows_of(files(), name))
    assert outcomes == {b"new!new!", *[b"oldold"] * (not has_successor)}


@pytest.mark.parametrize("name", ["out", "out.tsv"])
def test_a_publisher_that_wakes_after_its_successor_changes_nothing(name):
    for step in itertools.count():
        Job(name, b"old", 2).finish()
        job, took_over = Job(name, b"new!", 2), []
        with pytest.MonkeyPatch.context() as patch:
            before_step(patch, step, lambda j=job, t=took_over: t.append(j.finish(2)), once=True)
            job.publish()
        if not took_over:
            break
        files = {str(p): p.read_bytes() for p in Path().rglob("*") if p.is_file()}
        assert rows_of(files, name) == b"new!new!"
    assert step > 5


def test_the_next_run_puts_back_what_a_killed_client_moved_aside(inline, write):
    inline.submit(WORDCOUNT, write("old", "a"), output="out")
    script = f"""
import os, sys, cartwheel
sys.addaudithook(lambda event, args: event == "os.rename" and str(args[0]).endswith("/new") and os.kill(os.getpid(), 9))
cartwheel.submit({WORDCOUNT!r}, "new", output="out", overwrite=True, cluster="inline")
"""  # noqa: E501
    write("new", "b")
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGKILL
    assert not os.path.exists("out")
    assert dict(inline.submit(WORDCOUNT, "out").results()) == {"a": 1, "1": 1}
    assert sorted(os.listdir()) == ["new", "old", "out"]
