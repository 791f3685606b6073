import pickle
import random
import socket
import zlib
from dataclasses import replace
from fractions import Fraction

import pytest

from cartwheel.model import wire
from cartwheel.model.execution.plan import FileRange, Split, Stage
from cartwheel.model.execution.results import Samples, TaskMetrics, TaskProgress, TaskResult
from cartwheel.model.job.inputs import InputFile
from tests.engine.generators import mangled


def test_a_message_comes_back_as_it_was_sent():
    counters = {"$": 2**70, "\udc80": Fraction(1, 3)}
    result = TaskResult(1, 2, Samples.of([b"\0\xff", b""]), counters, 3, 4, TaskMetrics(0.5))
    assert wire.decode(wire.encode(result), TaskResult) == result


def test_long_tuples_of_messages_go_as_columns_and_come_back_equal():
    files = [
        InputFile(f"f{n}", f"/\udc80{n}", n, "", checksum=n % 2 or None, functions=("f",) * (n % 3))
        for n in range(40)
    ]
    ranges = tuple(FileRange(file, 0, file.size) for file in files)
    stage = Stage("map", b"\0", tuple(Split(ranges[:count]) for count in range(40)))
    data = wire.encode(stage)
    assert data.count(b'"source"') < 200
    decoded = wire.decode(data, Stage)
    assert (decoded, hash(decoded), repr(decoded)) == (stage, hash(stage), repr(stage))
    assert wire.encode(decoded) == data


def whole_files(count):
    return tuple(FileRange(InputFile(f"f{n}", f"/\udc80{n}", n, ""), 0, n) for n in range(count))


@pytest.mark.parametrize(("splits", "files"), [(1, 1000), (20, 1000), (1000, 2)])
def test_very_long_tuples_are_compressed_once_and_passed_on_as_they_came(
    splits, files, monkeypatch
):
    stage = Stage("map", b"", (Split(whole_files(files)),) * splits)
    data = wire.encode(stage)
    assert len(data) < 20 * splits * files
    decoded = wire.decode(data, Stage)
    assert (decoded, hash(decoded), repr(decoded)) == (stage, hash(stage), repr(stage))
    assert type(pickle.loads(pickle.dumps(decoded.splits))) is tuple
    shorter = replace(decoded, splits=decoded.splits[1:])
    assert wire.decode(wire.encode(shorter), Stage).splits == stage.splits[1:]
    monkeypatch.delattr(zlib, "compress")
    assert wire.encode(decoded) == data


def test_a_packed_tuple_is_migrated_and_then_passed_on_as_it_is_now():
    def emptied(fields):
        return fields | {"end": fields["start"]} if fields["$"] == "Piece" else fields

    migrated = wire.decode(wire.encode(Split(whole_files(1000))), Split, emptied)
    assert migrated.size == wire.decode(wire.encode(migrated), Split).size == 0


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"{}",
        b'{"$": "Popen"}',
        b'{"$": "TaskResult"}',
        b"[" * 100_000,
        wire.encode(TaskProgress(0)),
        b'{"$": "Block", "$columns": true}',
        b'{"$": "Block", "$columns": true, "holder": [], "number": []}',
        b'{"$": "Block", "$columns": true, "holder": ["a", "b"], "number": [1]}',
        b'{"$": "Block", "$columns": true, "holder": ["a"], "number": [1], "__class__": [1]}',
        b'{"$": "fraction", "$columns": true, "ratio": [[1, 2]]}',
        b'{"$": "packed", "zlib": {"$": "bytes", "base64": "AAAA"}}',
        b'{"$": "packed", "zlib": "text"}',
    ],
    ids=range(13),
)
def test_anything_else_is_a_bad_message(data):
    with pytest.raises(wire.BadMessage):
        wire.decode(data, TaskResult)


@pytest.mark.parametrize("seed", range(10))
def test_a_mangled_frame_gives_a_message_or_an_error_of_ours(seed):
    chance, outcomes = random.Random(seed), set()
    frame = wire.frame(
        TaskResult(1, 2, Samples.of([b"key"]), {"n": Fraction(1, 3)}, 3, 4, TaskMetrics())
    )
    for _ in range(500):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            theirs.sendall(mangled(frame, chance))
            theirs.shutdown(socket.SHUT_WR)
            try:
                outcomes.add(type(wire.receive(ours, TaskResult)))
            except (wire.BadMessage, EOFError) as error:
                outcomes.add(type(error))
    assert outcomes == {TaskResult, wire.BadMessage, wire.UnknownMessage, EOFError}
