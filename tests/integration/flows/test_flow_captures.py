"""A flow's functions reach its tasks with the values that they had when they were passed."""

from collections import Counter

import pytest

import cartwheel
from tests.support.jobs import files, rows


def test_a_flow_captures_each_function_when_it_is_passed(client, write):
    plugin = write(
        "job.py",
        """
        from cartwheel import Max, Sum

        def Flow(text, *, rounds: int = 1):
            data = text.read().map(lambda source, line: [(int(line), 1)])
            for divisor in range(2, 2 + rounds):
                data = data.map(lambda key, value: [(key // divisor, value)]).reduce(Sum)
            return data.map(lambda key, value: [((), value)]).reduce(Max)
        """,
    )
    inputs = files(write, "\n".join(map(str, range(100))))
    summary = client.submit(plugin, inputs, params={"rounds": 3}, maps=3, reducers=2)
    assert list(summary.results()) == [((), max(Counter(n // 24 for n in range(100)).values()))]
    names = [stage["name"] for stage in summary.stats["stages"]]
    assert names == ["map", "Sum", "Sum 2", "Sum 3", "Max"]


FLOW_WITH_GLOBALS = """
import functools
SHORTEST, STOP = 1, set()

def is_wanted(word):
    return len(word) >= SHORTEST and word not in STOP

def words(key, line):
    return [(word, word) for word in line.split() if is_wanted(word)]

class Words:
    def __call__(self, key, line):
        return words(key, line)

def Flow(text):
    global SHORTEST
    {}
"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("SHORTEST = 2; data = text.read().map(words); SHORTEST = 9; return data", ["bb", "ccc"]),
        ("STOP.add('bb'); return text.read().map(lambda k, v: words(k, v))", ["a", "ccc"]),
        ("data = text.read().map(Words); STOP.add('a'); return data.map(words)", ["bb", "ccc"]),
    ],
)
def test_a_flow_captures_the_globals_that_it_has_changed(client, write, body, expected):
    plugin = write("job.py", FLOW_WITH_GLOBALS.format(body))
    assert [word for word, _ in rows(client, plugin, files(write, "a bb ccc"))] == expected


def test_a_class_that_would_miss_a_changed_global_is_refused(local, write):
    plugin = write(
        "job.py", FLOW_WITH_GLOBALS.format("SHORTEST = 2; return text.read().map(Words)")
    )
    with pytest.raises(cartwheel.JobFailed, match="changed the variable SHORTEST"):
        local.submit(plugin, files(write, "a"))


@pytest.mark.parametrize(
    ("definition", "change", "outcome"),
    [
        (
            "from collections import defaultdict\nS = defaultdict(lambda: 0)\nget = lambda: S[0]",
            "S[0] = 5",
            5,
        ),
        (
            "class Model:\n def __call__(self): return self.n\nget = Model()\nget.n = 0",
            "get.n = 5",
            5,
        ),
        ("def get(): return get.n\nget.n = 0", "get.n = 5", 5),
        ("class Config:\n n = 0\nget = lambda: Config.n", "Config.n = 5", "Config"),
        (
            "N = 0\nclass C:\n n = property(lambda self: N)\nget = lambda: C().n",
            "global N; N = 5",
            "N",
        ),
        ("import enum\nclass E(enum.Enum):\n A = 0\nget = lambda: E(0).value", "E(0), get()", 0),
    ],
)
def test_no_change_that_a_flow_makes_is_silently_lost(local, write, definition, change, outcome):
    flow = f"def Flow(text):\n {change}\n return text.read().map(f)"
    source = f"{definition}\ndef f(k, v): yield 0, get()\n{flow}"
    plugin, inputs = write("job.py", source), files(write, "x")
    if isinstance(outcome, int):
        assert rows(local, plugin, inputs) == [(0, outcome)]
    else:
        with pytest.raises(cartwheel.JobFailed, match=f"changed the variable {outcome}"):
            rows(local, plugin, inputs)
