import json
import os
import threading
from pathlib import Path

import pytest

from cartwheel import Csv, JsonLines, Plugin
from cartwheel.model.errors import InvalidRequest
from tests.support.formats import sources
from tests.support.jobs import WORDCOUNT


@pytest.mark.parametrize("given", ["in", "in/*", "in/**"])
def test_markers_and_dotfiles_are_skipped(inline, write, given):
    for name, word in {
        "part-0": "a",
        "_DSC1.txt": "b",
        "_SUCCESS": "x",
        ".part-0.crc": "x",
    }.items():
        write(f"in/{name}", word)
    summary = inline.submit(WORDCOUNT, given)
    assert list(summary.results()) == [("a", 1), ("b", 1)]
    dotfiles = set() if given == "in/*" else {"in/.part-0.crc"}
    assert set(summary.skipped) == {"in/_SUCCESS", *dotfiles}


def test_a_path_that_exists_is_never_a_glob(write):
    for name in ("a[1]", "a1", "b1"):
        write(name, "")
    assert sources("a[1]", "b[1]") == ["a[1]", "b1"]


def test_links_are_followed_but_not_in_circles(write):
    write("in/a", "")
    write("elsewhere/b", "")
    os.symlink("../elsewhere", "in/link")
    os.symlink(".", "in/loop")
    assert sources("in") == ["in/a", "in/link/b"]


def test_a_pipe_is_copied(inline):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=["a\n"]).start()
    assert list(inline.submit(WORDCOUNT, "pipe").results()) == [("a", 1)]


@pytest.mark.parametrize(
    ("given", "message"),
    [("empty", "has no input files"), ("broken", "broken/link"), ("what://b/k", "not known: what")],
)
def test_inputs_that_give_nothing_to_read_are_refused(given, message):
    os.mkdir("empty")
    os.mkdir("broken")
    os.symlink("nowhere", "broken/link")
    with pytest.raises(InvalidRequest, match=message):
        sources(given)


@pytest.mark.parametrize(
    ("format", "head", "bad"),
    [
        (Csv({"n": int}), "n,t\n1,a\n", '0,"x,""\ny"'),
        (Csv({"n": int}), "n,t\n1,a\n", '"?","x,""\ny"'),
        (JsonLines(), '{"n":1}\n', '{"n":0,"t":null}'),
    ],
)
def test_a_reject_keeps_the_text_that_it_was_parsed_from(inline, write, format, head, bad):
    job = Plugin(lambda _, row: [(1 / row["n"], 1)], None, input=format)
    summary = inline.submit(job, write("in", f"{head}{bad}\n"), skip_bad=1)
    assert json.loads(Path(summary.rejects).read_text())["text"] == bad
