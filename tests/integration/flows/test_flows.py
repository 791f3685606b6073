"""Flows: joins, unions, loops and several outputs."""

import json
import os
import sys
import textwrap
from functools import partial
from pathlib import Path

import pytest

import cartwheel
from tests.support.commands import invoke

PRELUDE = """
from cartwheel import *

def numbers(source, line):
    count("parsed")
    yield int(line) % 3, int(line)

def sides(key, *values):
    return [list(side) for side in values]

"""


@pytest.fixture
def flow(write):
    write("text", "".join(f"{number}\n" for number in range(9)))

    def flow(body, signature="text"):
        lines = textwrap.indent(textwrap.dedent(body), "    ")
        return write("job.py", f"{PRELUDE}def Flow({signature}):\n{lines}")

    return flow


def test_a_join_is_a_full_outer_cogroup(client, flow, write):
    plugin = flow(
        """
        left, right = a.read().map(numbers), b.read().map(lambda _, line: [(float(line), line)])
        return left.join(right, left.union(right), reduce=sides)
        """,
        "a, b",
    )
    summary = client.submit(plugin, {"b": write("b", "2\n7\n2.0"), "a": "text"}, maps=3, reducers=2)
    assert repr(list(summary.results())) == repr(
        [
            (0, [[0, 3, 6], [], [0, 3, 6]]),
            (1, [[1, 4, 7], [], [1, 4, 7]]),
            (2, [[2, 5, 8], ["2", "2.0"], [2, 5, 8, "2", "2.0"]]),
            (7.0, [[], ["7"], ["7"]]),
        ]
    )
    assert summary.counters == {"parsed": 9}
    assert summary.warnings == ()


def test_a_join_where_no_key_matches_names_the_key_types(local, flow, capsys):
    body = """
        other = text.read().map(lambda _, line: [((line, 1), 0)])
        return text.read().map(numbers).join(other, reduce=sides)
        """
    local.submit(flow(body), "text")
    assert "side 1 has int, side 2 has (str, int)" in capsys.readouterr().err


def test_join_sides_larger_than_memory_can_be_read_twice(local, flow):
    body = """
        big = text.read().map(lambda _, line: [(0, line * 100_000)] * 10)
        twice = lambda key, *values: [sum(map(len, side)) for side in values * 2]
        return big.join(big.map(lambda key, value: [(key, value + "!")]), reduce=twice)
        """
    summary = local.submit(flow(body), "text", memory="1M", maps=9)
    assert list(summary.results()) == [(0, [9_000_000, 9_000_090] * 2)]


def test_sort_is_stable_and_keeps_each_keys_spelling(client, flow):
    body = "return text.read().map(lambda _, n: [([2, 1.0, 1][int(n) % 3], int(n))]).sort()"
    rows = list(client.submit(flow(body), "text", maps=4, reducers=3).results())
    assert repr(rows) == repr(
        sorted((([2, 1.0, 1][n % 3], n) for n in range(9)), key=lambda row: row[0])
    )


@pytest.mark.parametrize(
    "body",
    [
        "data = text.read().map(numbers); return data.union(data)",
        "both = text.read().map(numbers).union(); return both.map(lambda *p: [p]).union(both)",
        "data = text.read().map(numbers); return data.collect() + data.union().collect()",
        "data = text.read().map(numbers); data.collect(limit=1); return data.union(data)",
        """
        data = text.read().map(numbers)
        first, second = data.map(lambda *p: [p]), data.map(lambda *p: [p])
        del data
        return first.collect() + second.collect()
        """,
    ],
)
def test_a_data_that_is_used_twice_is_computed_once(client, flow, body):
    summary = client.submit(flow(body), "text", maps=2)
    assert list(summary.results()) == [(n % 3, n) for n in range(9)] * 2
    assert summary.counters == {"parsed": 9}


def test_independent_branches_run_at_once(consul, flow, gates, background):
    body = """
        import gates
        waiting = lambda *_: gates.arrive("map") or gates.hold()
        return text.read().map(waiting).join(text.read().map(waiting), reduce=sides)
        """
    job = background(consul.submit, flow(body), "text", maps=1)
    gates.wait("map", 2)
    gates.open()
    assert [stage["name"] for stage in job.result().stats["stages"]] == ["map", "map 2", "sides"]


LOOP = """
import gates
fixed = text.read().map(numbers)
data = fixed.reduce(Count)
for number in range(rounds):
    data = data.join(fixed, reduce=lambda key, old, values: old[0] + len(values))
    count("seen", data.map(lambda key, value: [(0, value)]).reduce(Sum).collect()[0][1])
    if number == rounds - 3:
        gates.arrive("driver")
        gates.hold()
return data
"""


def assert_looped(summary, rounds):
    assert list(summary.results()) == [(key, 3 + 3 * rounds) for key in range(3)]
    assert summary.counters == {"parsed": 9, "seen": sum(9 * (2 + n) for n in range(rounds))}


def test_a_loop_keeps_only_the_runs_that_it_can_still_use(
    consul, shared_cluster, flow, gates, background
):
    job = background(
        consul.submit, flow(LOOP, "text, *, rounds: int"), "text", params={"rounds": 30}
    )
    gates.wait("driver")
    running = consul.jobs(limit=1)[0].job_id
    stages = {
        path.name.partition("-")[0] for path in shared_cluster.runs() if path.parent.name == running
    }
    gates.open()
    assert_looped(job.result(), 30)
    assert 3 <= len(stages) <= 8


@pytest.mark.failover
def test_a_loop_survives_the_loss_of_its_drivers_worker(cluster, flow, gates, background):
    cluster.start(workers=2)
    options = {"params": {"rounds": 6}, "cluster": cluster.url}
    job = background(cartwheel.submit, flow(LOOP, "text, *, rounds: int"), "text", **options)
    ((worker, _),) = gates.wait("driver")
    cluster.worker_with(worker).kill()
    gates.open()
    assert_looped(job.result(), 6)


def test_a_long_chain_needs_no_recursion(inline, flow, request):
    request.addfinalizer(partial(sys.setrecursionlimit, sys.getrecursionlimit()))
    sys.setrecursionlimit(250)
    body = """
        data = text.read().map(numbers)
        for _ in range(300):
            data = data.reduce(Sum)
        return data
        """
    assert list(inline.submit(flow(body), "text").results()) == [(0, 9), (1, 12), (2, 15)]


SEVERAL = """
data = text.read().map(numbers).reduce(Sum)
return {"sums": data.columns("rest", "sum"), "top two": data.collect(limit=2), "none": []}
"""


def test_several_outputs_as_results(client, flow):
    summary = client.submit(flow(SEVERAL), "text", reducers=2)
    found = [list(summary.results(name)) for name in ("sums", "top two", "none")]
    assert found == [[(0, 9), (1, 12), (2, 15)], [(0, 9), (1, 12)], []]
    with pytest.raises(cartwheel.CartwheelError, match=r"Name one: results\('sums'\)"):
        summary.results()


def test_several_outputs_as_folders_that_can_be_overwritten(local, flow, write):
    for reducers in (3, 1):
        local.submit(flow(SEVERAL), "text", output="out", reducers=reducers, overwrite=True)
    assert sorted(os.listdir()) == ["job.py", "out", "text"]
    assert sorted(os.listdir("out")) == ["_SUCCESS", "none", "sums", "top two"]
    assert [p.read_text() for p in Path("out/sums").glob("part-*")] == ["0\t9\n1\t12\n2\t15\n"]
    assert json.loads(Path("out/sums/_SUCCESS").read_text())["columns"] == ["rest", "sum"]
    write("out/sums/notes", "mine")
    with pytest.raises(cartwheel.JobRefused, match="holds sums/notes"):
        local.submit("job.py", "text", output="out", overwrite=True)
    with pytest.raises(cartwheel.JobFailed, match="Name a folder"):
        local.submit("job.py", "text", output="one.tsv")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("text.read()", "must return a Data"),
        ("return {'../up': text.read()}", "names an output folder"),
        ("return {'a': [], 'A': []}", "more than case"),
        ("return [1]", r"expected a \(key, value\) tuple"),
        ("return list(text.read())", r"call collect\(\)"),
        ("data = text.read(); return data.map(lambda *_: data.collect())", "cannot use a Data"),
        ("return text.read().join(text, reduce=sides)", "join takes Data"),
        ("return text.read().join(text.read(), reduce=Sum)", "use union"),
        ("return text.read().join(text.read(), reduce=lambda k, v: 0)", "values_1, values_2"),
        ("return text.read().map(lambda *_: [(0, bytes(8 << 20))]).collect()", "at most 64 MiB"),
    ],
)
def test_mistakes_in_a_flow_say_what_to_do(inline, flow, body, message):
    with pytest.raises(cartwheel.JobFailed, match=message) as caught:
        inline.submit(flow(body), "text", maps=3)
    assert "threading" not in str(caught.value)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return list(text.read())", r"call collect\(\)"),
        (
            "d = text.read().map(numbers); d.collect(1); return d.map(lambda k, v: [(1/(v-4), 0)])",
            "ZeroDivisionError.*\nat key 1: 4$",
        ),
    ],
    ids=["driver", "task"],
)
def test_a_mistake_in_another_process_is_told_alike(local, flow, body, message):
    with pytest.raises(cartwheel.JobFailed, match=message) as caught:
        local.submit(flow(body), "text", maps=3)
    assert "threading" not in str(caught.value)


def test_stats_tell_of_combining_spills_and_hot_keys(local, flow):
    body = """
        wide = text.read().map(lambda _, n: [(key, 1) for key in range(30_000)]).reduce(Sum)
        return wide.map(lambda key, total: [("hot" if key % 2 else key, total)]).reduce(Max)
        """
    summary = local.submit(flow(body), "text", maps=1, reducers=2, memory="1M")
    first, second, third = summary.stats["stages"]
    assert first["records_in"] == 9
    assert first["records_out"] == 270_000
    assert first["records_combined"] == 240_000
    assert first["bytes_in"] == 18
    assert first["bytes_shuffled"] == 0
    assert first["bytes_spilled"] > 0
    assert second["bytes_shuffled"] >= first["bytes_out"]
    assert first["start"] < first["end"] <= second["start"]
    assert second["slowest_task_s"] >= second["median_task_s"] > 0
    assert second["hot_keys"] == ()
    assert third["hot_keys"] == ({"key": "'hot'", "values": 15_000, "share": 0.5},)


def test_a_hot_key_may_have_more_digits_than_python_spells_out(local, flow):
    body = "return text.read().map(lambda *_: [(2**20_000, 1)] * 1000).reduce(Sum)"
    (hot,) = local.submit(flow(body), "text").stats["stages"][1]["hot_keys"]
    assert hot["key"] == "<an int of 20,001 bits>"


def test_a_dry_run_shows_the_stages_up_to_the_first_collect(flow):
    body = """
        broken = a.read().map(lambda *_: 1 / 0)
        broken.join(b.read(), reduce=sides).collect()
        """
    done = invoke(
        "run", flow(body, "a, b"), "-i", "a=text", "-i", "b=text", "--maps=2", "--dry-run"
    )
    splits = ["    text [0 to 9]", "    text [9 to 18]"]
    assert done.stdout.partition("Stages, as far as the first collect():\n")[2].splitlines() == [
        *("  map: 2 splits", *splits, "  map 2: follows map", "  map 3: 2 splits", *splits),
        "  sides: shuffles map 2 and map 3",
        "  map 4: follows sides, for collect()",
    ]


def test_only_the_pairs_within_a_limit_count_towards_its_size(inline, flow):
    body = """
        large = text.read().map(lambda _, line: [(line, bytes(10 << 20))])
        return [(key, len(value)) for key, value in large.collect(limit=2)]
        """
    summary = inline.submit(flow(body), "text", maps=9)
    assert list(summary.results()) == [("0", 10 << 20), ("1", 10 << 20)]


def test_a_random_run_that_is_redone_takes_the_flow_back_to_its_collect(
    consul, shared_cluster, write, gates, background
):
    source = """
        import random, gates

        def Flow(ids):
            tossed = ids.read().map(lambda _, line: [(int(line), random.random() < 0.5)])
            heads = tossed.map(lambda id, is_heads: [(id, None)] if is_heads else []).collect()
            gates.arrive("driver")
            gates.hold()
            tails = tossed.map(lambda id, is_heads: [] if is_heads else [(id, None)])
            return {"heads": heads, "tails": tails}
    """
    ids = write("ids", "".join(f"{n}\n" for n in range(200)))
    job = background(consul.submit, write("job.py", source), ids, maps=2)
    gates.wait("driver")
    running = consul.jobs(limit=1)[0].job_id
    next(run for run in shared_cluster.runs() if run.parent.name == running).unlink()
    gates.open()
    found = [id for name in ("heads", "tails") for id, _ in job.result().results(name)]
    assert sorted(found) == list(range(200))
