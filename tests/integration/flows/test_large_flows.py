"""Flows that are large in their functions, their collects or their number of steps."""

import os
from pathlib import Path

import pytest

import cartwheel
from cartwheel.engine.api import logical_plan
from cartwheel.engine.planning import stage_planner
from cartwheel.engine.serialization import pickler
from cartwheel.master.scheduler import ending
from cartwheel.model.limits import KiB, Limits, MiB
from tests.support.commands import invoke

ROUNDS = """
import gates

def Flow(text):
    found = []
    for round in range(3):
        table = bytes([round]) * 3_000_000 + b"the table's own words"
        looked_up = text.read().map(lambda _, line: [(0, table[int(line)])])
        found += looked_up.reduce(lambda key, values: sum(values) + len(table)).collect()
        del looked_up
    gates.arrive("driver")
    gates.hold()
    return found
"""


@pytest.fixture
def limits(monkeypatch):
    """Return a function that lowers limits for one module, until the test ends."""
    return lambda module, **lower: monkeypatch.setattr(module, "LIMITS", Limits(**lower))


@pytest.fixture(autouse=True)
def text(write):
    write("text", "".join(f"{number}\n" for number in range(8)))


@pytest.mark.failover
def test_a_large_closure_stays_out_of_the_journal_is_let_go_and_outlives_its_master(
    cluster, write, gates, background
):
    client = cartwheel.Client(cluster.start(workers=2).url)
    job = background(client.submit, write("job.py", ROUNDS), "text", maps=8, env={"A": "secret"})
    gates.wait("driver")
    store = cluster.store / "cartwheel" / "store"
    assert sum(path.stat().st_size for path in store.glob("journals/*/*")) < 1 * MiB
    stored = [path.read_bytes() for path in store.glob("closures/*/*")]
    assert len(stored) == 6
    assert not any(b"own words" in data for data in stored)
    for runs in cluster.folder.glob("*/cartwheel/worker/runs/*"):
        assert len(list(runs.glob("closure-*"))) <= 2
    cluster.master.kill()
    cluster.start_master()
    gates.open()
    assert list(job.result().results()) == [(0, 3_000_021 + 8 * round) for round in range(3)]
    assert list(store.glob("closures/*")) == []


def test_a_closure_goes_to_each_worker_once(consul, shared_cluster, write):
    pattern = f"{shared_cluster.folder}/*/*/worker/runs/*/closure-{'?' * 64}"
    source = f"""
        import glob, os

        def Flow(text):
            table = bytes(3_000_000)

            def copies(_, line):
                for path in glob.glob({pattern!r}):
                    if os.path.getsize(path) > len(table):
                        yield path, os.stat(path).st_mtime_ns

            return text.read().map(copies).reduce(lambda path, times: len(set(times)))
    """
    writes = dict(consul.submit(write("job.py", source), "text", maps=8).results())
    assert list(writes.values()) in ([1], [1, 1])


def test_a_task_with_a_large_closure_is_replayed_and_resumed(local, write):
    source = """
        def Flow(text):
            table = bytes(100_000)
            return text.read().map(lambda _, line: [(line, len(table) / (int(line) - 7))])
    """
    with pytest.raises(cartwheel.JobFailed) as caught:
        local.submit(write("job.py", source), "text", maps=2, max_tasks=1)
    job = caught.value.summary.job_id
    assert "ZeroDivisionError" in invoke("replay", job).stderr
    write("job.py", source.replace("(int(line) - 7)", "1"))
    assert dict(local.resume(job).results())["7"] == 100_000


def test_a_driver_lets_go_of_old_rounds_closures(local, write):
    source = """
        import tracemalloc

        def Flow(text):
            tracemalloc.start()
            for round in range(8):
                table = bytes([round]) * 1_000_000
                text.read().map(lambda *_: [(0, table[0])]).reduce(lambda *_: table[0]).collect()
            return [("held", tracemalloc.get_traced_memory()[0])]
    """
    assert dict(local.submit(write("job.py", source), "text").results())["held"] < 3_000_000


def test_a_closure_past_the_limit_is_refused_by_its_variable(inline, write, limits):
    limits(pickler, closure_bytes=1 * MiB)
    source = """
        def Flow(text):
            small, table = [1], {n: str(n) for n in range(200_000)}
            return text.read().map(lambda _, line: [(small[0], table[int(line)])])
    """
    with pytest.raises(cartwheel.JobFailed, match=r"`table`, which Flow.* uses, takes over 1 MiB"):
        inline.submit(write("job.py", source), "text")


def test_a_new_driver_gets_more_collect_results_than_fit_in_a_message(cluster, write):
    cluster.start_consul()
    cluster.start_master(limits={"message_bytes": 1 * MiB})
    cluster.start_worker(limits={"message_bytes": 1 * MiB})
    cluster.wait_for_workers(1)
    source = f"""
        import os

        def Flow(text):
            large = lambda _, line: [(line, os.urandom(50_000))]
            sizes = [len(text.read().map(large).collect()) for _ in range(6)]
            if not os.path.exists({os.path.abspath("died")!r}):
                open({os.path.abspath("died")!r}, "w").close()
                os._exit(1)
            return [("pairs", sum(sizes) / int(os.environ["SHARES"]))]
    """
    client = cartwheel.Client(cluster.url)
    with pytest.raises(cartwheel.JobFailed, match="ZeroDivisionError") as caught:
        client.submit(write("job.py", source), "text", env={"SHARES": "0"})
    replayed = invoke("replay", caught.value.summary.job_id, f"--cluster={cluster.url}")
    assert replayed.returncode == 2
    assert "too much to replay" in replayed.stderr
    summary = client.resume(caught.value.summary.job_id, env={"SHARES": "2"})
    assert list(summary.results()) == [("pairs", 24)]


def test_a_limited_collect_keeps_about_what_it_wants(local, write, home):
    source = """
        def Flow(text):
            wide = lambda _, line: [((line, n), bytes(1000)) for n in range(100)]
            assert text.read().map(wide).collect(limit=150)[-1][0] == ("1", 49)
            raise ValueError("so that the journal stays")
    """
    with pytest.raises(cartwheel.JobFailed, match="journal stays") as caught:
        local.submit(write("job.py", source), "text", maps=8, max_tasks=1)
    journal = home / "store" / "journals" / caught.value.summary.job_id / "0"
    assert 200 * KiB < journal.stat().st_size < 400 * KiB


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("data.map(lambda *pair: [pair])", "at most 20 maps in a row"),
        ("data.reduce(lambda key, values: 1)", "at most 25 stages between two collects"),
        ("data.union(data)", "at most 25 stages between two collects"),
    ],
)
def test_a_flow_with_too_many_steps_is_refused(inline, write, limits, step, message):
    limits(logical_plan, chained_maps=20)
    limits(stage_planner, stages_per_round=25)
    source = f"""
        def Flow(text):
            data = text.read()
            for _ in range(60):
                data = {step}
            return data
    """
    with pytest.raises(cartwheel.JobFailed, match=message):
        inline.submit(write("job.py", source), "text")


def test_a_global_that_no_function_uses_is_not_looked_at_for_each(inline, write):
    source = """
        class Large:
            def __reduce__(self):
                open("looks", "a").write(".")
                return Large, ()

        UNUSED, STEP = [Large()], 0
        STEPS = {"add": lambda value: value + STEP}

        def stepped(key, value):
            return [(key, STEPS["add"](value))]

        def Flow(text):
            global STEP
            data = text.read().map(lambda _, line: [(line, 0)])
            for STEP in range(10):
                data = data.map(stepped)
            return data
    """
    looks = Path("looks").absolute()
    plugin = write("job.py", source.replace('"looks"', repr(str(looks))))
    assert dict(inline.submit(plugin, "text").results())["0"] == 45
    assert looks.read_text() == "."


@pytest.mark.parametrize(
    "definition",
    [
        "def keep(line, stop=STOP): return line not in stop",
        "def keep(line, *, stop=LISTS['stop']): return line not in stop",
        "keep = lambda line: not is_stop(line)",
        "keep = (lambda stop: lambda line: line not in stop)(STOP)",
    ],
)
def test_a_changed_global_is_seen_under_another_name(inline, write, definition):
    source = f"""
        STOP = set()
        LISTS, is_stop = {{"stop": STOP}}, STOP.__contains__
        {definition}

        def kept(source, line):
            return [(line, None)] if keep(line) else []

        def Flow(text):
            STOP.update("0123456")
            return text.read().map(kept)
    """
    assert list(inline.submit(write("job.py", source), "text").results()) == [("7", None)]


def test_counters_have_a_limit_for_the_whole_job(inline, write, limits):
    limits(ending, counters=5)
    job = cartwheel.Plugin(lambda _, line: cartwheel.count(line), None)
    with pytest.raises(cartwheel.JobFailed, match="a job may have at most 5 counters"):
        inline.submit(job, "text", maps=8)
