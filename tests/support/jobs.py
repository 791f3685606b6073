"""Small jobs that several test modules run, and checks of their results."""

from pathlib import Path

import pytest

from tests.support.commands import invoke
from tools import ROOT

WORDCOUNT = str(ROOT / "plugins" / "wordcount.py")

# One hundred ids, for jobs that must pass each on exactly once whatever befalls them
IDS = "".join(f"{n:02}\n" for n in range(100))


def assert_each_id_once(summary):
    if summary.output:
        ids = [int(row) for row in Path(summary.output).read_text().split()]
    else:
        ids = [key for key, _ in summary.results()]
    assert sorted(ids) == list(range(100))
    assert summary.counters == {"records": 100}


def run_wordcount(cluster):
    """Count the words of "a a" on that cluster, by the command line."""
    Path("text").write_text("a a")
    return invoke("run", WORDCOUNT, "text", "--cluster", cluster.url)


def rows(client, plugin, inputs, **options):
    """Run the job, and return its rows."""
    return list(client.submit(plugin, inputs, **options).results())


def files(write, *contents):
    """Write an input file for each content, and return their names."""
    return [write(f"in/{number:02}", content) for number, content in enumerate(contents)]


# For a test whose job needs a real package. Only on `inline` does nothing install it.
installs_on_clusters = pytest.mark.parametrize(
    "client",
    ["inline", *(pytest.param(name, marks=pytest.mark.install) for name in ("local", "consul"))],
    indirect=True,
)


def zipped(keys, values):
    """A map for batches, which changes nothing."""
    return zip(keys, values, strict=True)
