"""A job's output as the next job's input."""

import glob
import os
from pathlib import Path

import pytest

import cartwheel
from cartwheel import Csv, JsonLines, Lines, Parquet, Plugin, Tsv, WholeFiles
from tests.support.formats import records
from tests.support.memory_store import empty_bucket

NUMBERS = Plugin(lambda source, line: [(int(line), "x")], None)
NAMED = """
def Flow(files):
    numbers = files.read().map(lambda source, line: [(int(line), "x")])
    return {"a": numbers, "b": numbers}
"""


@pytest.fixture
def numbers(write):
    return write("numbers", "".join(f"{n}\n" for n in range(100, 200)))


class Place:
    """Takes the same steps on a disk and on an object store."""

    def __init__(self, root):
        import fsspec

        self.root = root
        self._system = fsspec.url_to_fs(root, use_listings_cache=False)[0]

    def part(self, folder, number):
        names = sorted(map(os.path.basename, self._system.ls(f"{self.root}/{folder}")))
        return f"{self.root}/{folder}/{[n for n in names if n.startswith('part')][number]}"

    def change(self, path, edit):
        data = edit(self._system.cat_file(path))
        if data is None:
            self._system.rm_file(path)
        else:
            self._system.pipe_file(path, data)

    def put(self, name, data):
        self._system.pipe_file(f"{self.root}/{name}", data)


@pytest.fixture(params=["disk", "object store"])
def place(request):
    return Place(os.getcwd() if request.param == "disk" else empty_bucket()[0])


DAMAGE = {
    "is missing": lambda data: None,
    "has 6 bytes": lambda data: data[:6],
    "has 15. bytes": lambda data: data + b"9\tx\n",
    "does not have the checksum": lambda data: data[:-2] + b"y\n",
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_a_damaged_part_is_named_however_its_folder_is_reached(
    inline, place, numbers, write, problem
):
    inline.submit(write("job.py", NAMED), numbers, output=f"{place.root}/all/out", maps=4)
    assert len(records(inline, f"{place.root}/all", maps=20)) == 200
    part = place.part("all/out/b", 1)
    place.change(part, DAMAGE[problem])
    for given in (
        "all",
        "all/out/",
        "all/out/b",
        "all/out/b/*.tsv",
        "all/*/*/part-00001*",
        "a*/**",
    ):
        with pytest.raises(cartwheel.CartwheelError, match=f"{part} .*{problem}"):
            records(inline, f"{place.root}/{given}", maps=20)
    assert len(records(inline, f"{place.root}/all/out/a")) == 100
    assert len(records(inline, f"{place.root}/all/*/*/part-00000*")) == 50
    assert len(records(inline, place.part("all/out/b", 0))) == 25
    if problem != "is missing":
        with pytest.raises(cartwheel.CartwheelError, match=f"{part} .*{problem}"):
            records(inline, part, skip_bad=100)


def test_an_output_that_has_lost_all_its_parts_is_noticed_beside_a_whole_one(
    inline, place, numbers
):
    for day in (1, 2):
        inline.submit(NUMBERS, numbers, output=f"{place.root}/days/{day}", maps=1)
    part = place.part("days/2", 0)
    place.change(part, lambda data: None)
    for given in ("days", "days/*", "days/*/*.tsv"):
        with pytest.raises(cartwheel.JobRefused, match=f"{part} is missing"):
            records(inline, f"{place.root}/{given}")


def test_a_named_output_may_be_redone_or_added_by_a_later_job(inline, place, numbers, write):
    out = f"{place.root}/out"
    inline.submit(write("job.py", NAMED), numbers, output=out, maps=2)
    for name in "bc":
        inline.submit(NUMBERS, write("one", "1"), output=f"{out}/{name}", overwrite=True)
    assert len(records(inline, out)) == 102
    part = place.part("out/b", 0)
    place.change(part, lambda data: None)
    with pytest.raises(cartwheel.JobRefused, match=f"{part} is missing"):
        records(inline, out)


def test_a_stray_part_is_refused_and_a_pattern_may_ask_for_the_manifest(inline, place, numbers):
    inline.submit(NUMBERS, numbers, output=f"{place.root}/out", maps=2)
    place.put("out/part-00009.tsv", b"9\tx\n")
    with pytest.raises(cartwheel.JobRefused, match=r"out/part-00009\.tsv is in a job's output"):
        records(inline, f"{place.root}/out")
    assert len(records(inline, f"{place.root}/out/part-0000[01]*")) == 100
    assert len(records(inline, f"{place.root}/ou?/_SUCCESS", WholeFiles())) == 1


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (lambda data: data[:-20], "is damaged"),
        (lambda data: data.replace(b'"version": 1', b'"version": 7'), "has version 7"),
    ],
)
def test_a_manifest_of_ours_that_cannot_be_used_is_not_ignored(inline, numbers, edit, problem):
    inline.submit(NUMBERS, numbers, output="out")
    Path("out/_SUCCESS").write_bytes(edit(Path("out/_SUCCESS").read_bytes()))
    with pytest.raises(cartwheel.JobRefused, match=f"out/_SUCCESS {problem}"):
        records(inline, "out")
    with pytest.raises(cartwheel.JobRefused, match="so nothing in its folder is replaced"):
        inline.submit(NUMBERS, numbers, output="out", overwrite=True)


@pytest.mark.parametrize("pattern", ["out/*", "out/*.tsv"])
def test_a_glob_that_the_shell_has_expanded_is_checked_too(inline, numbers, pattern):
    inline.submit(NUMBERS, numbers, output="out", maps=4)
    assert len(records(inline, glob.glob(pattern))) == 100
    os.remove("out/part-00002.tsv")
    with pytest.raises(cartwheel.JobRefused, match=r"out/part-00002\.tsv is missing"):
        records(inline, glob.glob(pattern))
    os.remove("out/_SUCCESS")
    assert len(records(inline, "out")) == 75


def test_workers_check_the_parts_that_they_fetch(local, inline, bucket, numbers):
    place = Place(bucket.url)
    inline.submit(NUMBERS, numbers, output=f"{bucket.url}/out", maps=2)
    assert len(records(local, f"{bucket.url}/out", maps=3)) == 100
    part = place.part("out", 1)
    place.change(part, DAMAGE["does not have the checksum"])
    with pytest.raises(cartwheel.JobFailed, match=f"{part} is damaged"):
        records(local, f"{bucket.url}/out", maps=3)


@pytest.mark.parametrize(
    ("written", "format", "right"),
    [
        ("tsv", Csv(), "Tsv"),
        ("tsv.gz", Csv(header=False, delimiter="\t"), "Tsv"),
        ("tsv", JsonLines(), "Tsv"),
        ("txt", Csv(), "Lines"),
        ("jsonl", Csv(), "JsonLines"),
        ("csv", Csv(header=False), "Csv"),
        ("csv", JsonLines(), "Csv"),
        ("csv", Tsv(), "Csv"),
        ("csv", Parquet(), "Csv"),
        ("parquet", Lines(), "Parquet"),
    ],
)
def test_a_reader_that_would_misread_an_output_is_refused(inline, numbers, written, format, right):
    inline.submit(NUMBERS, numbers, output="out", format=written, maps=4)
    for given in ("out", f"out/part-00001.{written}"):
        with pytest.raises(cartwheel.CartwheelError, match=rf"Read it by {right}\(\)"):
            records(inline, given, format)
