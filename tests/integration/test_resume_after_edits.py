"""A resumed job never mixes tasks that read, group or order differently."""

import os
import random
from pathlib import Path

import pytest

import cartwheel

NUMBERS = "".join(f"{number}\n" for number in (1, 2, 3, 4, 1, 2, 3, "x"))
ROUTED = """
import os
from dataclasses import dataclass

import helper

@dataclass(slots=True)
class Settings:
    parts: int

SETTINGS = Settings(2)

def Map(source, line):
    yield int(line) % 4, 1

def Reduce(key, values):
    return len(values)

def shifted(key):
    return key + helper.SHIFT + int(os.environ.get("SHIFT", 0))

def Partition(key):
    return shifted(key) % SETTINGS.parts
"""


def failed(client, *arguments, **options):
    with pytest.raises(cartwheel.JobFailed) as caught:
        client.submit(*arguments, max_tasks=1, **options)
    assert caught.value.summary.status == "failed", caught.value
    return caught.value.summary.job_id


def kept(summary):
    return [len(stage["kept"]) for stage in summary.stats["stages"]]


def mended(source):
    return source.replace("int(line)", "int(line, 36)")


@pytest.mark.parametrize(
    ("name", "old", "new", "env"),
    [
        ("job.py", "Settings(2)", "Settings(3)", {}),
        ("job.py", "key + helper", "-key + 1 + helper", {}),
        ("helper.py", "= 0", "= 1", {}),
        ("job.py", "", "", {"SHIFT": "1"}),
    ],
    ids=["field", "function", "module", "environment"],
)
def test_work_is_redone_when_partition_may_have_changed(local, inline, write, name, old, new, env):
    write("helper.py", "SHIFT = 0")
    job = failed(local, write("job.py", ROUTED), write("text", NUMBERS), maps=2)
    write("job.py", mended(ROUTED))
    write(name, Path(name).read_text().replace(old, new))
    summary = local.resume(job, env=env)
    assert list(summary.results()) == list(inline.submit("job.py", "text", env=env).results())
    assert kept(summary) == [0, 0]
    assert "tasks of map were done again" in summary.warnings[0]
    assert summary.warnings[0].endswith("its grouping may have changed")


def test_mending_map_and_reduce_keeps_the_tasks_of_a_job_with_a_partition(local, write):
    write("helper.py", "SHIFT = 0")
    job = failed(local, write("job.py", ROUTED), write("text", NUMBERS), maps=2, env={"A": "b"})
    parse = "def parse(line, base=36):\n    return int(line, base)\n"
    edited = ROUTED.replace("int(line)", "parse(line)").replace("len(values)", "-len(values)")
    write("job.py", f"# moved down\n{edited}\n{parse}")
    summary = local.resume(job, env={"A": "b"})
    assert list(summary.results()) == [(0, -1), (2, -2), (1, -3), (3, -2)]
    assert kept(summary) == [1, 0]
    assert not summary.warnings


@pytest.mark.parametrize(
    ("lookup", "helper"),
    [
        ("globals()['rou' + 'te'](key)", ""),
        ("helper.call(key)", "def call(key):\n    import job\n    return job.route(key)"),
    ],
    ids=["dynamic", "imported"],
)
def test_a_function_that_partition_reaches_without_naming_it_counts(local, write, lookup, helper):
    source = f"{ROUTED}\ndef route(key): return key\ndef Partition(key): return {lookup}\n"
    write("helper.py", helper)
    job = failed(local, write("job.py", source), write("text", NUMBERS), maps=2)
    write("job.py", mended(source).replace("route(key): return key", "route(key): return -key"))
    assert list(local.resume(job).results()) == [(3, 2), (2, 2), (1, 3), (0, 1)]


def test_a_format_with_other_arguments_reads_every_file_again(local, write):
    source = """
        from cartwheel import Csv, Sum as Reduce
        Input = Csv({"id": int, "n": int})
        def Map(source, row): yield row["id"], row["n"]
    """
    write("in/a.csv", "id,n\n7,1\n8,1\n")
    write("in/b.csv", "id,n\n7,2\nA7,1\n")
    job = failed(local, write("job.py", source), "in", maps=2)
    write("job.py", source.replace('"id": int', '"id": str'))
    summary = local.resume(job)
    assert list(summary.results()) == [("7", 3), ("8", 1), ("A7", 1)]
    assert summary.warnings[0].endswith("its input format may have changed")


def test_a_collect_with_another_limit_is_made_again_and_what_it_read_is_kept(local, write):
    source = """
        from cartwheel import Count
        def Flow(text):
            counts = text.read().map(lambda source, line: [(line, 1)]).reduce(Count)
            first = counts.collect(limit=1)
            total = len(counts.collect())
            return [*first[:4], (first[4][0], total)]
    """
    job = failed(local, write("job.py", source), write("text", NUMBERS), reducers=1)
    write("job.py", source.replace("limit=1", "limit=5"))
    summary = local.resume(job)
    assert list(summary.results()) == [("1", 2), ("2", 2), ("3", 2), ("4", 1), ("x", 5)]
    assert kept(summary) == [1, 1, 0, 0, 0]


@pytest.mark.parametrize(("parts", "kept_maps"), [(2, 1), (3, 0)])
def test_a_notebooks_functions_count_by_their_code_and_values(local, write, parts, kept_maps):
    def plugin(base, parts):
        scope = {"__name__": "__main__", "PARTS": parts}
        cells = f"(lambda _, line: [(int(line, {base}) % 4, 1)]), lambda key: key % PARTS"
        parse, route = eval(cells, scope)
        return cartwheel.Plugin(parse, cartwheel.Count, partition=route)

    job = failed(local, plugin(10, 2), write("text", NUMBERS), maps=2)
    summary = local.resume(job, plugin(36, parts))
    counts = {0: 1, 1: 3, 2: 2, 3: 2}
    assert list(summary.results()) == sorted(counts.items(), key=lambda pair: pair[0] % parts)
    assert kept(summary) == [kept_maps, 0]


@pytest.mark.parametrize(
    ("best", "env", "kept_maps"),
    [
        ("max(values)", {}, 1),
        ("helper.best(values)", {}, 0),
        ("Chooser().best(values)", {}, 0),
        ("(min if os.environ.get('LEAST') else max)(values)", {"LEAST": "1"}, 0),
    ],
)
def test_combine_counts_with_all_that_it_uses(local, inline, write, best, env, kept_maps):
    source = f"""
        import os, helper
        class Chooser:
            def best(self, values): return max(list(values))
        def Map(source, line): yield 0, int(line)
        def Combine(key, values): return {best}
        Reduce = Combine
    """
    write("helper.py", "def best(values): return max(values)")
    job = failed(local, write("job.py", source), write("text", "1\n9\n5\nx\n"), maps=2)
    write("helper.py", "def best(values): return min(values)")
    write("job.py", mended(source).replace("max(list", "min(list"))
    summary = local.resume(job, env=env)
    assert list(summary.results()) == list(inline.submit("job.py", "text", env=env).results())
    assert kept(summary) == [kept_maps, 0]


@pytest.mark.parametrize(
    "route",
    [
        'key % len("job")',
        "key % (2 + os.path.exists(HERE / 'x') + os.path.exists(__file__))",
        "0 if key < 0 else " * 400 + "1",
    ],
    ids=["its own name", "its own place", "deep"],
)
def test_a_partition_that_is_the_same_keeps_its_tasks(local, write, route):
    head = "import pathlib\nHERE = pathlib.Path(__file__).parent"
    source = f"{head}{ROUTED}\ndef Partition(key): return {route}"
    write("helper.py", "")
    job = failed(local, write("job.py", source), write("text", NUMBERS), maps=2)
    write("job.py", source if len(route) > 100 else mended(source))
    assert kept(local.resume(job, skip_bad=1)) == [1, 0]


def test_columns_that_are_renamed_are_found_again(local, write):
    source = """
        def Flow(a, b):
            parse = lambda source, line: [(line, int(line))]
            return a.read().map(parse).union(b.read().map(parse)).columns("word", "n")
    """
    inputs = {"a": write("a", "1\n"), "b": write("b", "x\n")}
    job = failed(local, write("job.py", source), inputs, output="out.csv")
    write("job.py", mended(source).replace('"word", "n"', '"text", "number"'))
    local.resume(job)
    assert Path("out.csv").read_text() == "text,number\n1,1\nx,33\n"


def test_skip_bad_and_env_can_be_changed_and_rejects_are_tried_again(local, write):
    source = """
        import os
        from cartwheel import Sum
        def Flow(text):
            rows = text.read().map(lambda _, line: [(0, int(line, int(os.environ["BASE"])))])
            return {"rows": rows, "sums": rows.reduce(Sum)}
    """
    options = {"output": "out/", "maps": 2, "env": {"BASE": "10"}}
    job = failed(local, write("job.py", source), write("text", "1\nf\n2\nz\n"), **options)
    with pytest.raises(cartwheel.JobFailed, match="2 records are bad"):
        local.resume(job, skip_bad=1)
    assert local.resume(job, skip_bad=2, env={"BASE": "16"}).rejected == 1
    assert "".join(part.read_text() for part in Path("out/sums").glob("part*")) == "0\t18\n"


FLOW = """
import os
from dataclasses import dataclass
from operator import itemgetter

import helper
from cartwheel import Csv, Max, Min, Sum, Top, count

@dataclass(slots=True)
class Settings:
    parts: int

SETTINGS = Settings({field})
SIGN = 1

def trip(place, row):
    if os.path.exists({marks!r} + f"/{{place}}") and row > 9:
        raise ValueError("tripped")

def route(key):
    return {body} % SETTINGS.parts + helper.shift(key) + int(os.environ.get("SHIFT", 0)) * hash(key)

def signed(value):
    return SIGN * value

def amount(cell):
    return int(cell) {cell}

def Flow(left, right):
    global SIGN
    SIGN, captured = {changed_global}, {captured}

    def keyed(source, row):
        trip("read", row["row"])
        count("rows")
        yield row["id"], (row["n"], row["row"])

    def listed(key, values):
        trip("reduce", values[-1][1] + 8)
        return sum(place * n for place, (n, _) in enumerate(values, 1))

    columns = {{"id": {id_type}, "n": amount, "row": int}}
    a, b = (files.read(Csv(columns, decimal={decimal!r})).map(keyed) for files in (left, right))
    rows = {sides}
    totals = rows.reduce(listed, partition={partition}, sort_values={order})
    first = totals.collect(limit={limit})

    def spread(key, total):
        trip("second", total)
        yield len(str(key)) % 2, total + len(first)

    best = totals.map(spread){step}.reduce({reducer})

    def joined(key, *sides):
        trip("join", 10)
        return [len(side) for side in sides]

    return {join}.union(best)
"""
CHOICES = {
    "field": [2, 3],
    "body": ["hash(key)", "-hash(key)"],
    "helper": ["0", "hash(key) % 2"],
    "env": ["0", "-1"],
    "cell": ["", "* 2"],
    "changed_global": [1, -1],
    "captured": [2, 5],
    "id_type": ["int", "float", "str"],
    "decimal": [None, "."],
    "sides": ["a.union(b)", "b.union(a)"],
    "partition": ["route", "lambda key: hash(key) % captured", "lambda key: -hash(key)", "None"],
    "order": ["itemgetter(0)", "itemgetter(1)", "lambda v: signed(v[0])", "True", "False"],
    "limit": [1, 3, None],
    "step": ["", ".map(lambda key, total: [(key, total + 1)])"],
    "reducer": ["Top(2, key=signed)", "Top(2, key=abs)", "Top(3)", "Sum", "Min", "Max"],
    "join": [
        "totals.union(best).join(totals, reduce=joined)",
        "totals.join(best.union(totals), reduce=joined)",
    ],
}


def fail_edit_and_resume(seed, local, inline, write):
    chance, marks = random.Random(seed), os.path.abspath("marks")
    for side in ("left", "right"):
        rows = (f"{chance.randrange(12)},{chance.randrange(9)},{row}\n" for row in range(12))
        write(f"{side}.csv", "id,n,row\n" + "".join(rows))
    inputs = {"left": "left.csv", "right": "right.csv"}

    def put(settings):
        write("helper.py", f"def shift(key): return {settings['helper']}")
        write("job.py", FLOW.format(marks=marks, **settings))
        return {"SHIFT": settings["env"]}

    settings = {name: chance.choice(choices) for name, choices in CHOICES.items()}
    mark = Path(write(f"marks/{chance.choice(['read', 'reduce', 'second', 'join'])}", ""))
    job = failed(local, "job.py", inputs, maps=2, reducers=2, env=put(settings))
    mark.unlink()
    edited = chance.choice(list(CHOICES))
    settings[edited] = chance.choice([c for c in CHOICES[edited] if c != settings[edited]])
    env = put(settings)
    try:
        resumed = local.resume(job, env=env)
    except cartwheel.JobRefused as refusal:
        refused = str(refusal)
    else:
        fresh = inline.submit("job.py", inputs, env=env)
        assert repr(list(resumed.results())) == repr(list(fresh.results())), edited
        assert resumed.counters == fresh.counters
        return
    assert "cannot be resumed" in refused
    assert edited in ("sides", "partition", "order", "reducer", "join"), refused


@pytest.mark.parametrize("seed", range(12))
def test_after_any_edit_a_resume_is_refused_or_gives_a_fresh_runs_result(
    seed, local, inline, write
):
    fail_edit_and_resume(seed, local, inline, write)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(12, 500))
def test_resume_after_many_more_edits(seed, local, inline, write):
    fail_edit_and_resume(seed, local, inline, write)


@pytest.mark.parametrize("kind", ["local", "consul"])
def test_a_job_of_thousands_of_files_is_resumed_from_its_journal(kind, request, write):
    client = request.getfixturevalue(kind)
    for number in range(2400):
        write(f"days/{number:04}", "x" if number == 2399 else "1")
    source = "def Map(source, line): yield source, int(line)\nReduce = None"
    job = failed(client, write("job.py", source), "days", maps=2)
    write("job.py", mended(source))
    summary = client.resume(job)
    assert kept(summary) == [1]
    assert list(summary.results()) == [
        (f"days/{n:04}", 33 if n == 2399 else 1) for n in range(2400)
    ]
