import random
import socket
from fractions import Fraction

import pytest

from cartwheel.model import wire
from cartwheel.model.execution.results import Samples, TaskMetrics, TaskProgress, TaskResult
from tests.engine.generators import mangled


def test_a_message_comes_back_as_it_was_sent():
    counters = {"$": 2**70, "\udc80": Fraction(1, 3)}
    result = TaskResult(1, 2, Samples.of([b"\0\xff", b""]), counters, 3, 4, TaskMetrics(0.5))
    assert wire.decode(wire.encode(result), TaskResult) == result


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"{}",
        b'{"$": "Popen"}',
        b'{"$": "TaskResult"}',
        b"[" * 100_000,
        wire.encode(TaskProgress(0)),
    ],
    ids=range(6),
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
