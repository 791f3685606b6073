"""A client neither hoards descriptors, nor minds having many."""

import gc
import os
import subprocess
import sys

import psutil

from tests.support.jobs import WORDCOUNT


def test_kept_summaries_hold_no_descriptor_each(inline, write, home):
    def submit(word):
        return inline.submit(WORDCOUNT, write("text", word))

    def files():
        gc.collect()
        return set(home.glob("client/results/*/*"))

    first = submit("first")
    others = files()
    before = psutil.Process().num_fds()
    summaries = {word: submit(word) for word in ("", "a", "b", "c", "d")}
    assert psutil.Process().num_fds() <= before
    for word, summary in summaries.items():
        assert list(summary.results()) == ([(word, 1)] if word else [])
    del summaries, summary
    assert files() == others
    assert list(first.results()) == [("first", 1)]


def test_many_descriptors_and_a_fork_do_no_harm(write):
    script = f"""
import os, resource, sys, cartwheel
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
held = [os.open({os.devnull!r}, os.O_RDONLY) for _ in range(1100)]
summary = cartwheel.submit({WORDCOUNT!r}, {write("text", "a")!r}, cluster="local")
if not os.fork():
    sys.exit()
os.wait()
print(list(summary.results()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[('a', 1)]\n"
