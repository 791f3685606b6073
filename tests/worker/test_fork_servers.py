"""Task processes are forks of a clean server, and the user's code should not be able to tell."""

import os
import signal
import sys

import psutil
import pytest

import cartwheel
from tests.support.commands import local_client
from tests.support.package_index import header, reporting, said
from tests.support.processes import is_gone, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks them")

SURROUNDINGS = """
import gc, multiprocessing, os, signal, site, sys, sysconfig, tempfile, threading
import lib

def descriptors():
    paths = [f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd")]
    targets = [os.readlink(path) for path in paths if os.path.exists(path)]
    return sorted(target.partition(":")[0] if ":[" in target else "file" for target in targets)

def Map(source, line):
    yield "is_forked", b"fork_server" in open("/proc/self/cmdline", "rb").read()
    yield "python", (sys.executable, sys.prefix, sys.exec_prefix, sys.base_prefix, tuple(sys.flags))
    yield "path", (sys.path, site.getsitepackages(), site.ENABLE_USER_SITE, lib.__file__)
    yield "sysconfig", (sysconfig.get_paths(), sysconfig.get_config_var("base"))
    yield "arguments", sys.argv[1:]
    yield "variables", {n: v for n, v in os.environ.items() if n not in ("TMPDIR", "MODE")}
    yield "temporary", tempfile.gettempdir() == os.environ["TMPDIR"]
    yield "folder", os.getcwd() == multiprocessing.process.ORIGINAL_DIR
    yield "descriptors", descriptors()
    yield "signals", [repr(signal.getsignal(number)) for number in signal.valid_signals()]
    yield "wakeup", signal.set_wakeup_fd(-1)
    yield "session", os.getsid(0) == os.getpid()
    yield "threads", threading.active_count()
    yield "collector", (gc.isenabled(), gc.get_threshold())
    yield "oom", open("/proc/self/oom_score_adj").read()

Reduce = None
"""


def test_a_fork_starts_as_a_new_python_does(local, index, write):
    index.add("lib", "1")
    plugin, text = write("job.py", header("lib") + SURROUNDINGS), write("text", "x")
    forked = dict(local.submit(plugin, text).results())
    executed = dict(local.submit(plugin, text, env={"MODE": "a"}).results())
    assert (forked.pop("is_forked"), executed.pop("is_forked")) == (True, False)
    assert forked == executed


def test_nothing_passes_from_one_job_to_the_next(local, write):
    source = """
    import json, multiprocessing, os, random, sys

    def Map(source, line):
        yield "traces", [hasattr(json, "trace"), "TRACE" in os.environ, "trace" in sys.path]
        yield "server", os.getppid()
        yield "chance", random.random()
        yield "key", bytes(multiprocessing.current_process().authkey)
        json.trace = os.environ["TRACE"] = "trace"
        sys.path.append("trace")

    Reduce = None
    """
    plugin, text = write("job.py", source), write("text", "x")
    first, second = (dict(local.submit(plugin, text).results()) for _ in range(2))
    assert first["server"] == second["server"]
    assert first["traces"] == second["traces"] == [False] * 3
    assert first["chance"] != second["chance"]
    assert first["key"] != second["key"]


def test_a_killed_server_costs_only_the_attempts_under_way(write, gates, background):
    source = """
    from gates import arrive, hold

    def Map(source, line):
        arrive("map")
        hold()
        yield line, 1

    Reduce = None
    """
    with local_client() as client:
        job = background(client.submit, write("job.py", source), write("text", "x"))
        ((_, task),) = gates.wait("map")
        os.kill(psutil.Process(task).ppid(), signal.SIGKILL)
        gates.wait("map", 2)
        wait_for(lambda: is_gone(task))
        gates.open()
        assert list(job.result().results()) == [("x", 1)]


def test_a_server_ends_with_its_cluster(write):
    with local_client() as client:
        server = said(client, write("job.py", reporting("os.getppid()", "os")))
        assert not is_gone(server)
    wait_for(lambda: is_gone(server))


def test_a_server_that_stands_still_is_replaced(cluster, write):
    cluster.start_consul()
    cluster.start_master()
    cluster.start_worker(limits={"hello_s": 5})
    cluster.wait_for_workers(1)
    source = """
    import os, signal

    def Map(source, line):
        if line == "stop":
            os.kill(os.getppid(), signal.SIGSTOP)
        yield os.getppid(), line

    Reduce = None
    """
    plugin = write("job.py", source)
    with cartwheel.Client(cluster.url) as client:
        ((stopped, _),) = client.submit(plugin, write("first", "stop")).results()
        wait_for(lambda: is_gone(stopped))
        ((server, line),) = client.submit(plugin, write("second", "go")).results()
    assert (server != stopped, line) == (True, "go")
