import statistics
from pathlib import Path

import pytest

from tests.support.jobs import installs_on_clusters
from tools import ROOT

TEXT = "the cat and the hat\r\nThe cat\n\n  naïve\tcat"
LAB = ROOT.parent / "shared" / "data" / "lab"


@pytest.mark.parametrize(
    ("name", "params", "expected"),
    [
        (
            "wordcount",
            {},
            [("The", 1), ("and", 1), ("cat", 3), ("hat", 1), ("naïve", 1), ("the", 2)],
        ),
        ("wordcount", {"min_length": 4}, [("naïve", 1)]),
        ("word_frequencies", {}, [(1, 4), (2, 1), (3, 1)]),
    ],
)
@pytest.mark.parametrize(("maps", "reducers"), [(1, 1), (5, 3)])
def test_known_answers(client, write, name, params, expected, maps, reducers):
    plugin = ROOT / "plugins" / f"{name}.py"
    text = write("text", TEXT)
    summary = client.submit(plugin, text, params=params, maps=maps, reducers=reducers)
    assert list(summary.results()) == expected


@pytest.mark.skipif(not LAB.exists(), reason="the EURECOM Hadoop lab's files are not here")
def test_wordcount_gives_the_labs_published_answer(local):
    published = map(str.split, (LAB / "wordcount.out").read_text().splitlines())
    summary = local.submit(ROOT / "plugins" / "wordcount.py", LAB / "quote.txt")
    assert dict(summary.results()) == {word: int(count) for word, count in published}


@installs_on_clusters
def test_column_statistics(client, write):
    rows = [(number, number**2 / 4) for number in range(1, 101)]
    text = write("text", "".join(f"{first} {second}\n" for first, second in rows))
    summary = client.submit(ROOT / "plugins" / "column_statistics.py", text, maps=3)
    expected = [
        statistics.quantiles(column, method="inclusive") for column in zip(*rows, strict=True)
    ]
    assert [list(quartiles) for _, quartiles in summary.results()] == expected


@pytest.mark.install
def test_languages_loads_its_model_once_per_process(local, write):
    lines = ["The weather is nothing to write home about", "Ich habe die Nacht nicht geschlafen"]
    lines += ["", "Los perros de la casa no quieren comer", "They would all be going with her"]
    text = write("text", "\n".join(lines * 7))
    summary = local.submit(ROOT / "plugins" / "languages", text, maps=4, max_tasks=1)
    assert dict(summary.results()) == {"english": 14, "german": 7, "spanish": 7}
    assert Path(summary.log).read_text().count("loading the model") == 1
