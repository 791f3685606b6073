"""The members of zip and tar archives, which text formats read as a folder's files."""

import gzip
import io
import os
import random
import shutil
import subprocess
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

import cartwheel
from cartwheel import Csv, JsonLines, Lines, Parquet, Plugin, Tsv, WholeFiles
from cartwheel.engine.errors import InputError
from cartwheel.engine.kernel import Mapper, Sink
from cartwheel.engine.progress import Meter
from cartwheel.engine.readers import archives
from cartwheel.engine.readers.base import Reader
from cartwheel.engine.readers.input_stream import Opener
from cartwheel.model.execution.plan import FileRange
from cartwheel.model.job.inputs import InputFile
from cartwheel.model.limits import LIMITS
from tests.engine.readers.reading import cut, described, planned, read, rejected
from tests.support.formats import packed, records

FOLDER = {
    "b/city=Zürich/2.csv.gz": gzip.compress(b"x;n\n-;3,5\n"),
    "a.csv": b"n\r\n1\r\n2",
    "b/empty.csv": b"",
    "b/.hidden": b"\xff",
    "b/_SUCCESS": b"",
    "__MACOSX/a.csv": b"\xff",
}


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(members, *special):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
        for name, kind, target in special:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = kind, target
            archive.addfile(info)
    return data.getvalue()


def archive_of(members, name):
    if name.endswith("zip"):
        return described(zipped(members), name)
    compression = {"tar": None, "tgz": "gz"}.get(suffix := name.rpartition(".")[2], suffix)
    return described(packed(tarred(members), compression) if compression else tarred(members), name)


def assert_reads_as_the_folder(file):
    rows = read(cut(file), Csv())
    assert rows == [{"n": "1"}, {"n": "2"}, {"x": "-", "n": "3,5", "city": "Zürich"}]
    # The decimal mark is found by opening the member again.
    assert read(cut(file), Csv({"n": float})) == [{"n": 1.0}, {"n": 2.0}, {"n": 3.5}]


@pytest.mark.parametrize("suffix", ["zip", "tar", "tgz", "tar.gz", "tar.bz2", "tar.xz", "tar.zst"])
def test_an_archive_reads_as_its_folder(suffix):
    assert_reads_as_the_folder(archive_of(FOLDER, f"day=1.{suffix}"))


@pytest.mark.parametrize(
    "command", ["zip -qr ../a.zip .", "tar cf ../a.tar .", "tar czf ../a.tgz --format=pax ../in"]
)
def test_archives_of_the_real_tools(write, command):
    if not shutil.which(command[:3]):
        pytest.skip(f"needs {command[:3]}")
    for name, content in FOLDER.items():
        write(f"in/{name}", content)
    subprocess.run(command.split(), cwd="in", check=True, capture_output=True)
    path = Path(os.path.basename(command.split()[2]))
    assert_reads_as_the_folder(described(path.read_bytes(), path.name))


def test_each_text_format_reads_members_and_the_others_get_the_archive():
    file = archive_of({"../2": b"[2]\n", "/1": b"1", "k=v\\3": b'{"n":3}'}, "a.zip")
    assert read(cut(file), Lines()) == ["1", "[2]", '{"n":3}']
    assert read(cut(file), JsonLines()) == [1, [2], {"n": 3, "k": "v"}]
    assert read(cut(file), Tsv()) == [["1"], ["[2]"], ['{"n":3}']]
    assert read(cut(file), WholeFiles(binary=True)) == [Path("a.zip").read_bytes()]


def test_tasks_share_a_zip_in_the_order_of_its_paths():
    numbers = random.Random(1).sample(range(100, 200), 100)
    file = archive_of({str(n): str(n).encode() for n in numbers}, "a.zip")
    shares = [read([file_range]) for file_range in planned([file], 4)]
    assert list(map(len, shares)) == [25] * 4
    assert [int(line) for share in shares for line in share] == sorted(numbers)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tgz"])
def test_members_that_are_out_of_order_are_fetched_once(name):
    noise = random.Random(1)
    members = {f"{n}#?.txt": noise.randbytes(40_000).hex().encode() for n in range(200)}
    data = Path(archive_of(dict(noise.sample([*members.items()], 200)), name).path).read_bytes()
    url = f"https://host/{name}?signature=1"
    file = InputFile(url, url, len(data), "1")
    fetched, found, meter = [], [], Meter()

    def fetch(block):
        fetched.append(block)
        return data[slice(*block.span(len(data)))]

    sink = Mapper(lambda *pair: found.append(pair), Sink())
    Reader(Lines(), "utf-8", Opener(fetch), sink, meter).read(planned([file], 3))
    assert [line.encode() for _, line in found] == [members[path] for path in sorted(members)]
    assert found[0][0] == f"https://host/{name}/0%23%3F.txt"
    assert len(fetched) <= len(data) // LIMITS.block_bytes + 6
    assert meter.progress().fraction == 1


def test_sources_errors_and_rejects_name_the_member(inline, write):
    write("in/day=1/a.zip", zipped({"b/2.csv": "n\n1\nx\n", "1.csv": "n\ny\n2\n"}))
    format = Csv({"n": int, "day": int})
    with pytest.raises(cartwheel.CartwheelError, match=r"in/day=1/a\.zip/1\.csv, line 2 has 'y'"):
        records(inline, "in", format, maps=1)
    plugin = Plugin(lambda source, row: [(source, row)], None, input=format)
    summary = inline.submit(plugin, "in", maps=2, skip_bad=2)
    first, second = "in/day=1/a.zip/1.csv", "in/day=1/a.zip/b/2.csv"
    assert list(summary.results()) == [(first, {"n": 2, "day": 1}), (second, {"n": 1, "day": 1})]
    assert rejected(summary, "source", "line") == [(first, 2), (second, 3)]


@pytest.mark.parametrize(
    ("given", "format"),
    [("a.zip", Csv(["n"])), ("a.zip/d.csv", Csv()), ("a.zip/*.csv", Csv()), ("a.zip", Parquet())],
)
def test_some_members_are_read_by_unpacking(inline, write, given, format):
    write("a.zip", zipped({"README": "About these\n", "d.csv": "n\n1\n"}))
    with pytest.raises(cartwheel.CartwheelError, match="Unpack the archive, and name the files"):
        records(inline, given, format)


def test_a_hard_link_is_a_copy():
    file = described(tarred({"./a": b"1"}, ("b", tarfile.LNKTYPE, "./a")), "a.tar")
    assert read(cut(file)) == ["1", "1"]


def with_zip_field(offset, value):
    data = bytearray(zipped({"a": "1", "b": "2"}))
    data[data.index(b"PK\1\2") + offset] = value
    return bytes(data)


@pytest.mark.parametrize(
    ("name", "data", "error"),
    [
        ("a.tar", tarred({"a": b"1"}, ("b", tarfile.SYMTYPE, "a")), "a.tar/b is a link"),
        ("a.tar", tarred({".a": b"1"}, ("b", tarfile.LNKTYPE, ".a")), "a.tar/b is a link"),
        ("a.tar", tarred({}, ("b", tarfile.FIFOTYPE, "")), "a.tar/b is not a regular file"),
        ("a.tar", tarred({"a": b"1", "./a": b"2"}), "two members named a"),
        ("a.tar", tarred({"a": b"1"}) + tarred({"b": b"2"}), "more data follows its end"),
        ("a.tar", tarred({"b.tgz": b"1"}), "a.tar/b.tgz is an archive in an archive"),
        ("a.tar", tarred({}), "has no input files"),
        ("a.tar", b"", "is damaged or cut short"),
        ("a.zip", b"a,b\n", "is not a zip archive"),
        ("a.zip", zipped({".a": "1", "b/": ""}), "has no input files"),
        ("a.zip", zipped({"a": "1", "b.xlsx": "1"}), "a.zip/b.xlsx is an Excel workbook"),
        ("a.zip", zipped({"a": "1", "b.pdf": "1"}), "and not text. Unpack the archive"),
        ("a.zip", zipped({"t/a": "1", "t/_delta_log/0.json": "1"}), "a.zip/t is a Delta table"),
        ("a.zip", zipped({".hoodie/": "", "a": "1"}), "a.zip is a Hudi table"),
        ("a.tar", tarred({"t/metadata/v1.metadata.json": b"1"}), "a.tar/t is an Iceberg table"),
        ("a.zip", zipped({"b.gz": "1"}), "a.zip/b.gz is damaged"),
        ("a.zip", with_zip_field(8, 1), "a.zip/a is encrypted"),
        ("a.zip", with_zip_field(10, 9), "a.zip/a is compressed by method 9"),
        ("a.zip", with_zip_field(32, 200), "its list of members is broken"),
        ("a.zip", with_zip_field(41, 0o241), "a.zip/a is a link"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(name, data, error):
    with pytest.raises(InputError, match=error):
        read([FileRange(described(data, name), 0, len(data))])


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tgz", "a.tar.xz"])
def test_an_archive_that_is_cut_short_fails(name):
    data = Path(archive_of({"a": b"1\n" * 256, "b": b"2\n"}, name).path).read_bytes()
    sizes = range(256, 2560, 256) if name == "a.tar" else range(1, len(data), 3)
    for size in sizes:
        with pytest.raises(InputError, match="is damaged or cut short"):
            read(cut(described(data[:size], name)))


def test_damage_to_a_header_or_to_content_fails():
    tar = tarred({"a": b"1", "later": b"2"}).replace(b"later", b"other")
    stored = zipped({"a": "right"}, zipfile.ZIP_STORED).replace(b"right", b"wrong")
    for file in described(tar, "a.tar"), described(stored, "a.zip"):
        with pytest.raises(InputError, match="is damaged"):
            read(cut(file))


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_the_limit_on_members(monkeypatch, name):
    monkeypatch.setattr(archives, "LIMITS", replace(LIMITS, archive_members=2))
    with pytest.raises(InputError, match="more than 2 members"):
        read(cut(archive_of(dict.fromkeys("abc", b""), name)))
