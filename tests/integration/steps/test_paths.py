import gzip
import os
import subprocess
from pathlib import Path

import pytest

from cartwheel import JobFailed, Paths, Plugin, step
from cartwheel.model.limits import LIMITS
from tests.engine.readers.reading import rejected
from tests.support.jobs import rows


def described(source, path):
    yield source, (path.name, path.read_bytes())


def over_paths(function):
    return Plugin(function, None, input=Paths())


def test_each_file_is_a_local_path_with_its_name_wherever_it_came_from(client, write, bucket):
    packed = gzip.compress(b"left packed")
    bucket.put("far/b.gz", packed)
    inputs = [write("near/a b.png", b"\x89PNG"), write("near/empty", b""), f"{bucket.url}/far/b.gz"]
    assert rows(client, over_paths(described), inputs) == [
        (inputs[0], ("a b.png", b"\x89PNG")),
        (inputs[1], ("empty", b"")),
        (inputs[2], ("b.gz", packed)),
    ]


def test_a_file_may_be_larger_than_a_record_and_is_not_copied(inline):
    with open("video", "wb") as file:
        file.truncate(1000 * LIMITS.record_bytes)
    plugin = over_paths(lambda source, path: [(path.stat().st_size, path.samefile(source))])
    assert rows(inline, plugin, "video") == [(1000 * LIMITS.record_bytes, True)]


def test_a_copy_lasts_until_its_batch_has_been_called_and_no_longer(inline, bucket):
    @step(batch=2)
    def listing(sources, paths):
        others = sorted(path.name for path in paths[0].parents[1].glob("lent*/?"))
        yield "".join(path.read_text() for path in paths), others

    for name in "abcd":
        bucket.put(f"in/{name}", name.encode())
    found = rows(inline, over_paths(listing), f"{bucket.url}/in")
    assert found == [("ab", ["a", "b"]), ("cd", ["c", "d"])]


@pytest.mark.parametrize(
    "change", [lambda path: path.write_text("x"), lambda path: path.resolve().unlink()]
)
def test_the_input_cannot_be_changed_through_its_path(inline, write, change):
    with pytest.raises(JobFailed, match="wrote to its input a, which Paths gives read-only"):
        inline.submit(over_paths(lambda source, path: change(path)), write("a", "kept"))
    assert Path("a").read_text() == "kept"
    Path("a").write_text("the guard has ended with the job")


def test_a_program_that_removes_the_path_leaves_the_input(local, write):
    plugin = over_paths(lambda source, path: subprocess.run(["rm", path], check=True) and None)
    local.submit(plugin, write("a", "kept"))
    assert os.path.exists("a")


def test_a_bad_file_is_named_and_can_be_skipped(inline, write):
    plugin = over_paths(lambda source, path: [(int(path.read_text()), 1)])
    inputs = [write("good", "1"), write("bad", "x")]
    with pytest.raises(ValueError, match="at bad: "):
        inline.submit(plugin, inputs)
    assert rejected(inline.submit(plugin, inputs, skip_bad=1), "source") == [("bad",)]


def test_a_path_that_has_gone_to_a_later_stage_is_explained(local, write):
    def flow(files):
        return files.read(Paths()).map(lambda *pair: [pair]).map(step(max_tasks=1)(described))

    with pytest.raises(JobFailed, match="pass such a step the file's contents"):
        local.submit(Plugin(flow=flow), write("a", ""))
