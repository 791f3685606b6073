import contextlib
import os
import random
import re

import pytest

from cartwheel import JsonLines, WholeFiles
from cartwheel.engine.errors import InputError
from cartwheel.engine.planning.input_splits import default_map_count, plan_splits
from cartwheel.engine.readers import text as text_module
from cartwheel.engine.readers.whole_files import OwnFormat
from cartwheel.model.job.inputs import UPLOAD, InBlocks, InputFile, OnDisk, Unreachable, locate
from tests.engine.readers.reading import cut, described, planned, read
from tests.support.formats import packed


@pytest.mark.parametrize(
    ("data", "lines"),
    [
        (b"ab\r\ncd\r\nef", ["ab", "cd", "ef"]),
        (b"\xef\xbb\xbfid\nid\n", ["id", "id"]),
        (b"\xef\xbb\xbf", []),
        (b"a\r\rb\n\r\n", ["a", "", "b", ""]),
        ("a\x0cb\u2028c\x85\n\ufeffd".encode(), ["a\x0cb\u2028c\x85", "\ufeffd"]),
    ],
)
def test_a_split_at_any_offset_gives_each_line_once(data, lines):
    file = described(data)
    for offset in range(len(data) + 1):
        assert read(cut(file, offset)) == lines


@pytest.mark.parametrize("seed", range(30))
def test_random_splits_and_chunks_give_the_lines_of_the_whole(seed, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(text_module, "CHUNK_BYTES", chance.randrange(1, 9))
    texts = ["".join(chance.choices("aé😀\r\n", k=chance.randrange(60))) for _ in range(3)]
    files = [
        described(text.encode("utf-8-sig" if seed % 2 else "utf-8"), str(n))
        for n, text in enumerate(texts)
    ]
    expected = [line for text in texts for line in text.splitlines()]
    assert read(planned(files, chance.randrange(1, 200))) == expected


@pytest.mark.parametrize("name", ["x.gz", "x.BZ2", "x.xz", "x.zst"])
def test_compressed_files_are_read_whole_and_must_be_whole(name):
    data = b"".join(packed(b"x\n" * lines, name[2:].lower()) for lines in (60_000, 40_000))
    assert read(planned([described(data, name)], 50)) == ["x"] * 100_000
    with pytest.raises(InputError, match=f"{name} is damaged"):
        read(planned([described(data[:-5], name)], 1))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings(encoding):
    file = described("é\r\nb\n".encode(encoding))
    assert read(planned([file], 5, encoding=encoding), encoding=encoding) == ["é", "b"]


def test_errors_name_the_line_wherever_the_range_begins():
    good = described(b"a\r\nb\rc\n\nbad\nz", "good")
    invalid = described(b"a\r\nb\rc\n\r\xff\nz", "invalid")
    for offset in range(invalid.size):
        with pytest.raises(ZeroDivisionError) as caught:
            read(cut(good, offset), on_record=lambda line: 1 / 0 if line == "bad" else None)
        assert caught.value.__notes__ == ["at good, line 5: 'bad'"]
        with pytest.raises(InputError, match=r"invalid, line 5 is not valid UTF-8.*--encoding"):
            read(cut(invalid, offset))


def test_a_line_may_be_64_mib_and_no_more():
    limit = 64 << 20
    assert list(map(len, read(planned([described(b"a\n" + b"x" * limit)], 3)))) == [1, limit]
    with pytest.raises(InputError, match=re.escape("input, line 2 is longer than 64 MiB")):
        read(planned([described(b"a\n" + b"x" * (limit + 1))], 3))


def test_a_file_that_changes_before_or_during_the_read_is_an_error():
    file = described(b"a\n")
    with pytest.raises(InputError, match="input changed"):
        read(cut(file), on_record=lambda line: os.utime("input", ns=(1, 1)))
    with pytest.raises(InputError, match="input changed"):
        read(cut(file))


def test_splits_are_even_and_small_files_share_them():
    files = [InputFile(str(n), "", size, "") for n, size in enumerate([10] * 50 + [0, 1500])]
    assert [split.size for split in plan_splits(files, 4, lambda file: True)] == [500] * 4


@pytest.mark.parametrize(("megabytes", "maps"), [(0, 1), (1, 4), (250, 4), (300, 8)])
def test_maps_come_in_whole_waves(megabytes, maps):
    assert default_map_count(megabytes << 20, slots=4, memory=256 << 20) == maps


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252", "shift_jis"])
def test_invalid_bytes_are_found_at_their_line_in_any_encoding(encoding, monkeypatch):
    monkeypatch.setattr(text_module, "CHUNK_BYTES", 3)
    invalid = {"utf-16": b"\x00\xdc", "cp1252": b"\x81"}.get(encoding, b"\xff")
    with pytest.raises(InputError, match="input, line 3 is not valid"):
        read(cut(described("a\r\nb\r".encode(encoding) + invalid)), encoding=encoding)


def test_json_lines_are_the_same_wherever_they_are_split():
    file = described(b'\xef\xbb\xbf{"a": 1}\r\n\n  [2] \nnull\n"\\n"')
    for offset in range(file.size):
        assert read(cut(file, offset), JsonLines()) == [{"a": 1}, [2], None, "\n"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1, 2", "Extra data at character 2"),
        ('{"a": ', "Expecting value"),
        ("[" * 100_000, "nested too deeply"),
        ("9" * 5000, "too many digits"),
    ],
    ids=range(4),
)
def test_bad_json_is_named(line, cause):
    with pytest.raises(InputError, match=f"input, line 2 is not valid JSON .*{cause}"):
        read(cut(described(f"1\n{line}\n3\n".encode())), JsonLines())


def test_whole_files_are_records_even_when_empty():
    files = [
        described(b"\xef\xbb\xbfa\r\nb", "a"),
        described(b"", "b"),
        described(packed(b"c", "gz"), "c.gz"),
    ]
    assert read(planned(files, 9, WholeFiles()), WholeFiles()) == ["a\nb", "", "c"]
    assert read(planned(files[1:], 1), WholeFiles(binary=True)) == [b"", b"c"]
    with pytest.raises(InputError, match=r"input at line 2 is not valid UTF-8.*binary=True"):
        read(cut(described(b"a\n\xff")), WholeFiles())


@pytest.mark.parametrize("format", [WholeFiles(), WholeFiles(binary=True), JsonLines()])
def test_an_archive_that_unpacks_to_an_endless_record_is_refused_early(format):
    bomb = described(packed(b"x" * (1 << 24), "zst") * 10_000, "bomb.zst")
    with pytest.raises(InputError, match="longer than 64 MiB"):
        read(cut(bomb), format)


def test_the_users_reader_gets_the_unpacked_file_and_may_reuse_and_close_things():
    def triples(file):
        record = bytearray(3)
        with file:
            while file.readinto(record):
                yield record
        raise ValueError("no trailer")

    seen = []
    with pytest.raises(ValueError, match="no trailer") as caught:
        read(
            cut(described(packed(b"abcdef", "xz"), "x.xz")),
            OwnFormat(triples),
            on_record=lambda record: seen.append(bytes(record)),
        )
    assert seen == [b"abc", b"def"]
    assert caught.value.__notes__ == ["while reading x.xz, record 3"]


@pytest.mark.parametrize("compression", ["gz", "bz2", "xz", "zst"])
def test_a_later_stream_is_never_silently_lost(compression):
    first, second = packed(b"a\n", compression), packed(b"b\n", compression)
    for at in range(len(second)):
        damaged = second[:at] + bytes([second[at] ^ 0xFF]) + second[at + 1 :]
        with contextlib.suppress(InputError):
            lines = read(cut(described(first + damaged + first, f"x.{compression}")))
            assert len(lines) >= (2 if compression == "zst" else 3)
    if compression != "zst":
        assert read(cut(described(first + bytes(4) + second, f"x.{compression}"))) == ["a", "b"]


@pytest.mark.parametrize(
    ("path", "upload_at", "not_visible", "location"),
    [
        ("/a", None, [], OnDisk()),
        ("/a", 7, [], OnDisk()),
        ("/a", 0, ["/a"], InBlocks(UPLOAD, 0)),
        ("/a", 7, ["/a"], InBlocks(UPLOAD, 7)),
        ("/a", None, ["/a"], Unreachable()),
        ("s3://bucket/a", None, [], InBlocks("s3://bucket/a")),
    ],
)
def test_where_a_task_gets_a_file(path, upload_at, not_visible, location):
    assert locate(InputFile("a", path, 1, "1", upload_at), not_visible) == location
