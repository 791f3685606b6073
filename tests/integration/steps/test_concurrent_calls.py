"""Calls in threads and on an event loop: their order, errors, retries, rate and end."""

import asyncio
import os
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from cartwheel import Items, JobFailed, Plugin, Sum, count, step
from cartwheel.model.execution.rates import RateKeeper, TurnsWanted
from tests.engine.readers.reading import rejected
from tests.support.commands import local_client
from tests.support.processes import is_gone, wait_for


class Threaded:
    """Each call waits for the other three of its group, so fewer at once would never end."""

    def __init__(self):
        self.barrier = threading.Barrier(4, timeout=60)
        self.running = set()

    def __call__(self, position, item):
        self.running.add(position)
        count("too many", len(self.running) > 4)
        self.barrier.wait()
        self.running.remove(position)
        count("calls")
        yield position, item


class Awaited:
    def __init__(self):
        self.loop = asyncio.get_running_loop()
        self.barrier = asyncio.Barrier(4)
        self.running = set()

    async def __call__(self, position, item):
        assert asyncio.get_running_loop() is self.loop
        self.running.add(position)
        count("too many", len(self.running) > 4)
        await self.barrier.wait()
        self.running.remove(position)
        await asyncio.to_thread(count, "calls")
        yield position, item


@pytest.mark.parametrize("kind", [Threaded, Awaited])
def test_so_many_calls_run_at_once_and_no_more(inline, kind):
    summary = inline.submit(Plugin(step(concurrency=4)(kind), None), Items(range(12)))
    assert [position for position, _ in summary.results()] == list(range(12))
    assert summary.counters == {"calls": 12, "too many": 0}


def test_async_needs_no_step_and_its_pairs_keep_the_inputs_order(client, write):
    job = """
        import asyncio
        ended = [asyncio.Event() for _ in range(33)]
        ended[32].set()

        async def Map(position, item):
            await ended[position + 1].wait()
            ended[position].set()
            return [(item, position)]

        async def Reduce(key, values):
            await asyncio.sleep(0)
            return list(values) if key else None
    """
    summary = client.submit(write("job.py", job), Items(n % 3 for n in range(32)), maps=1)
    assert list(summary.results()) == [(1, list(range(1, 32, 3))), (2, list(range(2, 32, 3)))]


def test_inline_runs_an_async_step_for_a_caller_that_has_its_own_loop(inline):
    class Session:
        async def __call__(self, position, item):
            return [(item, 1)]

        async def close(self):
            return [("closed", 1)]

    async def notebook():
        return dict(inline.submit(Plugin(Session, Sum), Items(["a", "a"])).results())

    assert asyncio.run(notebook()) == {"a": 2, "closed": 1}


async def awaiting(key, *values):
    await asyncio.sleep(0)
    yield key, 1 // (key - 7)


@step(concurrency=8)
def in_threads(key, *values):
    yield key, 1 // (key - 7)


@pytest.mark.parametrize("function", [awaiting, in_threads])
def test_an_error_names_its_own_record_or_key(inline, function):
    items = Items(f"url {n}" for n in range(40))
    with pytest.raises(ZeroDivisionError, match="at Items, item 7: 'url 7'"):
        inline.submit(Plugin(function, None), items)
    with pytest.raises(ZeroDivisionError, match="at key 7"):
        inline.submit(Plugin(lambda *pair: [pair], function), items)
    with pytest.raises(ZeroDivisionError, match="at key 7"):
        inline.submit(Plugin(flow=lambda x: x.read().join(x.read(), reduce=function)), items)
    assert rejected(inline.submit(Plugin(function, None), items, skip_bad=1), "item") == [(7,)]


@pytest.mark.parametrize("error", ["SystemExit(3)", "asyncio.CancelledError()"])
def test_an_async_call_that_exits_or_is_cancelled_fails_the_job(local, write, error):
    job = f"import asyncio\nasync def Map(position, item):\n    raise {error}\nReduce = None"
    with pytest.raises(JobFailed, match=r"(?s)(SystemExit|CancelledError).*at Items, item 0"):
        local.submit(write("job.py", job), Items([1]))


FLAKY = """
import cartwheel, collections
tries = collections.Counter()

@cartwheel.step(retries=2, concurrency={concurrency})
{kind} Map(position, row, *, failures: int):
    cartwheel.count("calls")
    yield row.pop("name"), tries[position]
    tries[position] += 1
    if position == 1 and tries[position] <= failures:
        raise ConnectionError("try again")

Reduce = None
"""


@pytest.mark.parametrize(("kind", "concurrency"), [("def", 1), ("def", 2), ("async def", 2)])
def test_a_failed_call_is_made_again_and_what_it_did_is_dropped(inline, write, kind, concurrency):
    job = write("job.py", FLAKY.format(kind=kind, concurrency=concurrency))
    items = Items({"name": name} for name in "abc")
    summary = inline.submit(job, items, params={"failures": 2})
    assert list(summary.results()) == [("a", 0), ("b", 2), ("c", 0)]
    assert summary.counters == {"calls": 3}
    with pytest.raises(ConnectionError, match=r"(?s)tried 3 times.*item 1: \{'name': 'b'\}"):
        inline.submit(job, items, params={"failures": 3})


def test_a_call_may_emit_more_than_is_held_in_memory(inline):
    @step(retries=1)
    def many(position, item):
        return ((n, [bytes(1000)]) for n in range(3000))

    summary = inline.submit(Plugin(many, None), Items([1, 2]))
    assert [key for key, _ in summary.results()] == list(range(3000)) * 2


RATED = """
import cartwheel, time
tried = set()

@cartwheel.step(rate=30, concurrency=10, retries=1)
{kind} call(position, log):
    with open(log, "a") as file:
        print(time.monotonic(), file=file)
    if position % 2 and position not in tried:
        tried.add(position)
        raise ConnectionError
    tried.discard(position)

def Flow(items):
    return items.read().map(call).union(items.read().map(call))
"""


@pytest.mark.parametrize(
    ("client", "kind"), [("inline", "def"), ("consul", "async def")], indirect=["client"]
)
def test_a_rate_holds_over_all_tasks_stages_and_retries(client, write, kind):
    client.submit(write("job.py", RATED.format(kind=kind)), Items([os.path.abspath("log")] * 20))
    times = sorted(map(float, Path("log").read_text().split()))
    assert len(times) == 60
    # A call can be held up after its turn has come, by as much as the machine is busy.
    assert min(later - first for first, later in zip(times, times[45:], strict=False)) > 1


def test_waiting_for_a_turn_is_not_standing_still(local):
    plugin = Plugin(step(rate=0.6)(lambda *pair: [pair]), None)
    summary = local.submit(plugin, Items([1, 2]), maps=1, task_timeout=1)
    assert summary.stats["stages"][0]["attempts"] == 1


def test_cancelling_stops_the_calls_in_flight(local, write, gates, background):
    job = """
        import cartwheel
        from gates import arrive, hold

        @cartwheel.step(concurrency=3)
        def Map(position, item):
            arrive(f"call{position}")
            hold()

        Reduce = None
    """
    background(local.submit, write("job.py", job), Items(range(9)), maps=1)
    ((_, process),) = gates.wait("call2")
    assert local.cancel(local.jobs()[0].job_id).status == "cancelled"
    wait_for(lambda: is_gone(process))
    assert not gates.arrivals("call3")


def test_on_inline_a_failure_cancels_the_calls_in_flight_and_starts_no_more(inline, monkeypatch):
    seen = Counter()
    monkeypatch.setattr(time, "seen", seen, raising=False)  # where a pickled function finds it

    @step(concurrency=4)
    async def call(position, item):
        time.seen["begun"] += 1
        try:
            while position or time.seen["begun"] < 4:
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            time.seen["cancelled"] += 1
            raise
        raise ValueError("the first")

    with pytest.raises(ValueError, match="the first"):
        inline.submit(Plugin(call, None), Items(range(100)))
    wait_for(lambda: seen["cancelled"] == 3)
    assert seen["begun"] == 4


def test_a_class_that_only_closes_a_connection_can_skip_bad_records(inline):
    class Session:
        def __init__(self, *, returns_pairs: bool = False):
            self.last = [("closed", 1)] if returns_pairs else None

        async def __call__(self, position, item):
            yield position, 6 // item

        async def close(self):
            count("closed")
            return self.last

    plugin, items = Plugin(Session, None), Items([3, 0, 2])
    summary = inline.submit(plugin, items, skip_bad=1)
    assert (list(summary.results()), summary.counters) == ([(0, 2), (2, 3)], {"closed": 1})
    with pytest.raises(JobFailed, match="Session returned pairs"):
        inline.submit(plugin, items, skip_bad=1, params={"returns_pairs": True})


@pytest.mark.parametrize("case", ["one step", "a later step", "too many bad records"])
def test_few_calls_begin_once_the_job_is_sure_to_fail(inline, monkeypatch, case):
    """Item 0 is slow, so the failures of the next two wait behind it."""
    begun = []
    monkeypatch.setattr(time, "begun", begun, raising=False)

    @step(concurrency=4)
    async def paid(position, item):
        time.begun.append(position)
        assert position not in (1, 2)
        await asyncio.sleep(0.002 if position else 0.5)

    @step(concurrency=4)
    async def earlier(position, item):
        time.begun.append(position)
        await asyncio.sleep(0.002)
        return [(position, item)] if position < 3 else None

    def flow(items):
        return (items.read().map(earlier) if case == "a later step" else items.read()).map(paid)

    with pytest.raises(AssertionError, match="at Items, item"):
        inline.submit(Plugin(flow=flow), Items(range(1000)), skip_bad=int("bad" in case))
    assert len(begun) < 50


def test_large_records_do_not_pile_up_behind_a_slow_call(inline):
    @step(concurrency=4)
    class Counting:
        begun = 0

        async def __call__(self, position, item):
            self.begun += 1
            await asyncio.sleep(0 if position else 0.3)
            return None if position else [("begun", self.begun)]

    items = Items(bytes(100_000) for _ in range(100))
    assert dict(inline.submit(Plugin(Counting, None), items, memory="4M").results())["begun"] < 20


def test_what_a_failed_call_counted_in_an_executor_is_dropped(inline):
    async def call(position, item):
        await asyncio.get_running_loop().run_in_executor(None, count, "calls")
        yield position, 1 // item

    assert inline.submit(Plugin(call, None), Items([1, 0]), skip_bad=1).counters == {"calls": 1}


def test_a_call_that_hangs_is_named_when_its_task_times_out(write):
    async def call(position, item):
        await asyncio.sleep(item)

    message = "its --task-timeout, at Items, item 1"
    with local_client(crashes_per_task=2) as client, pytest.raises(JobFailed, match=message):
        client.submit(Plugin(call, None), Items([0, 600, 0]), maps=1, task_timeout=1)


def test_one_function_at_two_rates_has_two_limits():
    keeper = RateKeeper()
    keeper.give(TurnsWanted("fetch", 0.001, 1))
    assert keeper.give(TurnsWanted("fetch", 100, 1)).wait_s == 0
    assert keeper.give(TurnsWanted("fetch", 0.001, 1)).wait_s > 900
