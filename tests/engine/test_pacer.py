"""A rate under a pretend clock: several tasks, which are sometimes held up."""

import heapq
import random
import time

import pytest

from cartwheel.engine.steps.pacer import Pacer
from cartwheel.model.execution.rates import RateKeeper


def calls_by(monkeypatch, rate, tasks, busy_s):
    """Return when each call began, over 20 s. `busy_s` gives the time until a task tries again."""
    now = 0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    keeper = RateKeeper()
    pacers = [Pacer("step", rate, keeper.give) for _ in range(tasks)]
    wakings = [(0, task) for task in range(tasks)]
    began = []
    while now < 20:
        now, task = heapq.heappop(wakings)
        if not (delay_s := pacers[task].delay_s()):
            began.append(now)
        heapq.heappush(wakings, (now + delay_s + busy_s(), task))
    monkeypatch.undo()
    return began


@pytest.mark.parametrize("tasks", [1, 5])
@pytest.mark.parametrize("rate", [1, 30, 500])
def test_no_second_has_more_calls_than_the_rate(monkeypatch, rate, tasks):
    chance = random.Random(rate)
    began = calls_by(
        monkeypatch, rate, tasks, lambda: chance.choices([1e-6, 0.045, 0.7], [300, 6, 1])[0]
    )
    assert min(later - first for first, later in zip(began, began[rate:], strict=False)) >= 1


@pytest.mark.parametrize(("rate", "tasks", "busy_s"), [(200, 1, 1e-6), (200, 16, 0.01)])
def test_tasks_that_could_go_faster_get_most_of_the_rate(monkeypatch, rate, tasks, busy_s):
    assert len(calls_by(monkeypatch, rate, tasks, lambda: busy_s)) > 0.9 * 20 * rate


def test_a_rate_that_slow_calls_do_not_reach_hardly_slows_them(monkeypatch):
    assert len(calls_by(monkeypatch, 10_000, 16, lambda: 0.01)) > 0.6 * 20 * 16 / 0.01
