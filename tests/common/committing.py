"""Committers without a cluster, which can be stopped at any step."""

import itertools
import json
import os
import zlib
from pathlib import Path

from cartwheel.client.outputs.destination import choose_output
from cartwheel.common.commit import committer_for
from cartwheel.common.storage import object_store
from cartwheel.model.execution.commit import CommitRequest, OutputParts, Part
from cartwheel.model.execution.tasks import AttemptId, RunRef
from cartwheel.model.job.request import new_job_id
from cartwheel.model.limits import Policy

STEPS = {
    os: ["rename", "replace", "link", "unlink", "rmdir", "mkdir", "fsync"],
    object_store: ["write", "copy", "remove", "writing"],
}


class Killed(BaseException):
    pass


def before_step(patch, number, act, once=False, watching=STEPS):
    """Call `act` before each change to the disk or the store, from that step on."""
    steps = itertools.count()

    def watched(function):
        def call(*arguments, **options):
            step = next(steps)
            if step == number or (step > number and not once):
                act()
            return function(*arguments, **options)

        return call

    for module, names in watching.items():
        for name in names:
            patch.setattr(module, name, watched(getattr(module, name)))


def die():
    raise Killed


class Job:
    def __init__(self, output, text, parts, *, overwrite=True, outputs=("",), policy=Policy()):
        self.policy = policy
        self.id = new_job_id()
        self.text = text
        self.rows = text * parts
        self.committer = committer_for(
            self.id, choose_output(self.id, output, None, overwrite).destination, "tsv"
        )
        runs = [RunRef(AttemptId(self.id, 0, n, 1), "", 0) for n in range(parts)]
        self.parts = tuple(Part(run, len(text), zlib.crc32(text), 1) for run in runs)
        self.outputs = tuple(OutputParts(name, (), self.parts) for name in outputs)
        self.committer.prepare()

    def commit(self, epoch=1):
        request = CommitRequest(self.outputs, epoch)
        return self.committer.commit(request, (), lambda part: [self.text], self.policy)

    def finish(self, epoch=1):
        assert self.commit(epoch) is None
        self.committer.cleanup()


def rows_of(files, name):
    """Return the output's bytes, and check that there is nothing else among the files."""
    if name in files:
        assert list(files) == [name]
        return files[name]
    manifest = json.loads(files.pop(f"{name}/_SUCCESS"))
    for output in manifest.get("outputs", ()):
        assert json.loads(files.pop(f"{name}/{output}/_SUCCESS"))["job_id"] == manifest["job_id"]
    rows = b"".join(files.pop(f"{name}/{part['name']}") for part in manifest["parts"])
    assert files == {}
    return rows


def files_here():
    """Return the files here, and any empty folder, which would be a leftover too."""
    paths = [path for path in Path().rglob("*") if path.is_file() or not os.listdir(path)]
    return {str(path): path.is_file() and path.read_bytes() for path in paths}
