"""Each classic job against an answer that was obtained some other way."""

import math
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import networkx as nx
import numpy as np
import pytest

from tools import ROOT

SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the public data files are not here")

_chance = random.Random(0)
TEXTS = {
    name: [
        " ".join(_chance.choices(["a", "b", "c", "D", "e", "the", "of"], k=_chance.randrange(6)))
        for _ in range(30)
    ]
    for name in ("one", "two")
} | {"three": ["rare a"]}
LINES = [line for lines in TEXTS.values() for line in lines]
PAIRS = Counter(pair for line in LINES for pair in pairwise(line.split()))


# Each is a cluster, a number of maps and a number of reducers.
INLINE = [("inline", 1, 1), ("inline", 4, 5)]
ON_CONSUL = ("consul", 3, 2)
installs_numpy = pytest.mark.parametrize(
    "run", [*INLINE, pytest.param(ON_CONSUL, marks=pytest.mark.install)], indirect=True, ids=str
)


@pytest.fixture(params=[*INLINE, ON_CONSUL], ids=str)
def run(request, write):
    cluster, maps, reducers = request.param
    texts = [write(name, "\n".join(lines) + "\n") for name, lines in TEXTS.items()]

    def run(name, inputs=texts, **params):
        options = {"params": params, "maps": maps, "reducers": reducers}
        client = request.getfixturevalue(cluster)
        return list(client.submit(ROOT / "plugins" / f"{name}.py", inputs, **options).results())

    return run


@pytest.mark.parametrize("style", ["plain", "combiner", "in_mapper"])
def test_word_counts(run, style):
    assert run(f"wordcount_{style}") == sorted(Counter(" ".join(LINES).split()).items())


def test_grep(run):
    expected = [(name, line) for name, lines in TEXTS.items() for line in lines if line[:1] == "D"]
    assert run("grep", pattern="^d", ignore_case=True) == expected


def test_inverted_index(run):
    index = dict(run("inverted_index"))
    assert index["rare"] == ["three"]
    assert index["d"] == ["one", "two"]
    assert index["a"] == list(TEXTS)


def test_sort(run):
    assert [line for _, line in run("sort")] == sorted(LINES)


def test_lottery(run, write):
    draws = write("draws", "1. 27.01.1957 8,12,31\n2. 03.02.1957 5,12,31\n\n3. 10.02.1957 31,5,9\n")
    assert run("lottery", draws, top=3) == [(31, 3), (5, 2), (12, 2)]


@pytest.mark.parametrize("style", ["pairs", "stripes"])
def test_cooccurrence(run, style):
    assert run(f"cooccurrence_{style}") == sorted(PAIRS.items())


def test_relative_frequencies(run):
    totals = Counter(word for word, _ in PAIRS.elements())
    assert run("relative_frequencies") == [(p, n / totals[p[0]]) for p, n in sorted(PAIRS.items())]


def test_stop_words(run, write):
    counts = Counter(word for word in " ".join(LINES).lower().split() if word not in ("the", "of"))
    assert run("stop_words", stop=write("stop list.txt", "\ufeffThe\r\nof")) == sorted(
        counts.items()
    )


@pytest.fixture
def graph(write):
    graph = nx.relabel_nodes(nx.gnp_random_graph(25, 0.1, seed=1, directed=True), str)
    graph.add_edge("0", "dead-end")
    graph.remove_nodes_from(list(nx.isolates(graph)))
    write("links", "".join(f"{start}\t{end}\n" for start, end in graph.edges))
    return graph


def test_two_hop_friends(run, graph):
    nodes, squared = list(graph), np.linalg.matrix_power(nx.to_numpy_array(graph), 2)
    ways = {(nodes[i], nodes[j]): squared[i, j] for i, j in np.argwhere(squared) if i != j}
    assert run("two_hop_friends", "links") == sorted(ways.items())


def test_pagerank(run, graph):
    expected = nx.algorithms.link_analysis.pagerank_alg._pagerank_python(
        graph, alpha=0.25, tol=1e-12
    )
    assert dict(run("pagerank", "links", damping=0.25)) == pytest.approx(expected, abs=1e-6)


@installs_numpy
def test_matrix_multiply_with_blocks_that_do_not_divide(run, write):
    a, b = (np.random.default_rng(0).normal(size=shape) for shape in [(7, 10), (10, 5)])
    inputs = {
        name: write(name, "".join(f"{r} {c} {value}\n" for (r, c), value in np.ndenumerate(matrix)))
        for name, matrix in {"a": a, "b": b}.items()
    }
    assert dict(run("matrix_multiply", inputs, block=3)) == pytest.approx(
        dict(np.ndenumerate(a @ b))
    )


def test_tf_idf(run):
    words = {name: " ".join(lines).lower().split() for name, lines in TEXTS.items()}
    expected = {
        (word, name): text.count(word)
        / len(text)
        * math.log(3 / sum(word in t for t in words.values()))
        for name, text in words.items()
        for word in text
    }
    assert run("tf_idf") == sorted(expected.items())


def test_sessions(run, write):
    hits = [
        ("b", "10:00:00 +0000"),
        ("a", "11:00:01 +0000"),
        ("a", "12:30:00 +0200"),
        ("a", "10:00:00 +0000"),
    ]
    log = write("log", "".join(f'{who} - - [01/Mar/2024:{at}] "GET /" 200 1\n' for who, at in hits))
    ten, half = datetime(2024, 3, 1, 10, tzinfo=UTC), timedelta(minutes=30)
    late = ten + timedelta(hours=1, seconds=1)
    assert run("sessions", log) == [
        ("a", (ten, ten + half, 2)),
        ("a", (late, late, 1)),
        ("b", (ten, ten, 1)),
    ]


@installs_numpy
def test_kmeans(run, write):
    points = np.random.default_rng(0).normal(size=(60, 2)) + np.tile([[0, 0], [3, 3]], (30, 1))
    centres = points[:3]
    for _ in range(100):
        nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
        centres = np.array([points[nearest == number].mean(axis=0) for number in range(3)])
    found = run("kmeans", write("points", "".join(f"{x} {y}\n" for x, y in points)))
    assert np.array([centre for _, centre in found]) == pytest.approx(centres)


@needs_shared
@pytest.mark.parametrize(
    ("plugin", "answer", "spelling"),
    [
        ("cooccurrence_pairs", "pair", "({},{})"),
        ("cooccurrence_stripes", "stripes", "{} {}"),
        ("relative_frequencies", "orderinversion", "({},{})"),
    ],
)
def test_the_labs_published_answers(run, plugin, answer, spelling):
    published = (SHARED / "lab" / f"quote.{answer}.out").read_text().splitlines()
    rows = run(plugin, SHARED / "lab" / "quote.txt")
    assert sorted(f"{spelling.format(*pair)}\t{value}" for pair, value in rows) == sorted(published)


@needs_shared
def test_real_lottery_results(run):
    path = SHARED / "text" / "lotto-results"
    drawn = Counter(
        int(n) for line in path.read_text().splitlines() for n in line.split()[2].split(",")
    )
    assert run("lottery", path) == sorted(drawn.items(), key=lambda item: (-item[1], item[0]))[:6]
