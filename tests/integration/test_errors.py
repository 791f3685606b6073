"""A failure in the user's code says where it happened, and harms nothing else."""

import os
import re
from pathlib import Path

import pytest

import cartwheel
from tests.support.clusters import scratch_files
from tests.support.jobs import WORDCOUNT
from tests.support.processes import is_gone, wait_for

FAILING_MAP = """
import dataclasses, os, sys

class NeedsTwo(Exception):
    def __init__(self, first, second):
        super().__init__(f"{{first}} and {{second}}")

@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int

class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError

def fail():
    {}

def Map(source, line):
    return fail() if line == "bad" else [(line, 1)]

def Reduce(key, values):
    return len(values)
"""


@pytest.fixture
def text(write):
    return write("text", "good\nbad\ngood\n")


def error_of(client, plugin, inputs, **options):
    with pytest.raises(cartwheel.JobFailed) as caught:
        client.submit(plugin, inputs, output="out", **options)
    assert not [name for name in os.listdir() if name == "out" or name.startswith(".")]
    assert caught.value.summary.error == str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("statement", "shown"),
    [
        ("raise NeedsTwo(1, 2)", "job.NeedsTwo: 1 and 2"),
        ("raise Frozen(7)", "job.Frozen: 7"),
        ("raise Unprintable", "job.Unprintable"),
        ("sys.exit(0)", "SystemExit: 0"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("raise StopIteration", "StopIteration"),
        ("raise GeneratorExit", "GeneratorExit"),
        ("fail()", "RecursionError"),
        ("bytearray(1 << 60)", "MemoryError"),
        ("raise ValueError('x' * 10_000_000)", "ValueError: xxx"),
        ("open('no such file')", "FileNotFoundError"),
    ],
)
def test_any_exception_shows_the_users_traceback_and_the_line(local, write, text, statement, shown):
    error = error_of(local, write("job.py", FAILING_MAP.format(statement)), text, maps=3)
    assert shown in error
    assert statement in error
    assert error.endswith("at text, line 2: 'bad'")
    assert set(re.findall(r'File "(.*?)"', error)) == {"job.py"}


@pytest.mark.parametrize("role", ["Reduce", "Combine"])
def test_an_exception_over_a_group_names_the_key(consul, write, text, role):
    source = f"""
        def Map(source, line):
            yield (line, 1), 1

        def Reduce(key, values):
            return 1

        def {role}(key, values):
            return 1 / (key[0] != "good")
        """
    error = error_of(consul, write("job.py", source), text, maps=1)
    assert error.endswith("ZeroDivisionError: division by zero\nat key ('good', 1)")


def test_a_bad_key_names_its_type_and_line(client, write, text):
    error = error_of(client, write("job.py", FAILING_MAP.format("yield [1], 1")), text)
    assert re.fullmatch(
        r"map task 0 failed: a list cannot be a key.*\nat text, line 2: 'bad'", error
    )


@pytest.mark.parametrize(
    ("statement", "shown"),
    [
        (
            "os.abort()",
            r'(?s)of text\) failed.*killed by signal 6.*"job.py", line 17 in fail.* in Map$',
        ),
        ("os._exit(3)", "exited with status 3"),
        ("os.fork() and os._exit(4); __import__('time').sleep(600)", "exited with status 4"),
    ],
)
def test_a_dead_process_fails_only_its_job(consul, shared_cluster, write, text, statement, shown):
    assert re.search(shown, error_of(consul, write("job.py", FAILING_MAP.format(statement)), text))
    assert dict(consul.submit(WORDCOUNT, text).results()) == {"bad": 1, "good": 2}
    assert shared_cluster.scratch_files() == []


def test_a_failure_stops_the_other_tasks_and_what_they_started(consul, write, text, gates, home):
    source = """
        import os, subprocess, time
        from gates import GATES, arrive, hold

        def Map(source, line):
            if line == "bad":
                hold("started")
                raise ValueError
            child = subprocess.Popen(["sleep", "600"])
            open(f"{GATES}/child-{os.getpid()}-{child.pid}", "w").close()
            open(f"{GATES}/started", "w").close()
            time.sleep(600)

        Reduce = None
        """
    error_of(consul, write("job.py", source), text, maps=3)
    ((task, child),) = gates.arrivals("child")
    assert is_gone(task)
    wait_for(lambda: is_gone(child))
    assert scratch_files(home) == []


def test_an_exception_at_import_refuses_the_job(local, write, text):
    write("helper.py", "def broken(:")
    with pytest.raises(
        cartwheel.JobRefused, match=r'(?s)"job.py", line 1.*"helper.py".*SyntaxError'
    ):
        local.submit(write("job.py", "import helper"), text)


def test_a_flows_lambda_has_its_file_and_source_in_a_traceback(consul, write, text):
    source = "def Flow(text):\n    return text.read().map(lambda _, line: int(line))"
    error = error_of(consul, write("job.py", source), text)
    assert 'File "job.py", line 2, in <lambda>\n    return text.read()' in error


def test_an_exception_in_a_flow_fails_the_job(local, write, text):
    error = error_of(local, write("job.py", "def Flow(text):\n    return {}['missing']"), text)
    assert re.search(r"(?s)the driver failed.*line 2, in Flow.*KeyError", error)


@pytest.mark.parametrize("source", [FAILING_MAP.format("1 / 0"), "1 / 0"], ids=["task", "import"])
def test_inline_lets_exceptions_through_from_the_real_file(inline, write, text, source):
    with pytest.raises(ZeroDivisionError) as caught:
        inline.submit(write("job.py", source), text, output="out")
    assert caught.traceback[-1].path == Path("job.py").resolve()
    assert sorted(os.listdir()) == ["job.py", "text"]


def test_printing_goes_to_the_log_and_disturbs_nothing(consul, write, text):
    source = """
        import os, sys
        print("at import")

        def Map(source, line):
            print("in Map:", line, end="")
            os.write(1, b"to the descriptor")
            sys.stderr.write("e" * 2**20)
            yield line, 1

        Reduce = None
        """
    summary = consul.submit(write("job.py", source), text, maps=1)
    assert list(summary.results()) == [("good", 1), ("bad", 1), ("good", 1)]
    log = Path(summary.log).read_text()
    for printed in ("==> s0-t0-a1 <==", "at import", "in Map: bad", "descriptor", "e" * 2**20):
        assert printed in log


def test_a_tasks_log_is_capped(local, write, text):
    plugin = write("job.py", "def Map(source, line): print('x' * 3_000_000)\nReduce = None")
    log = Path(local.submit(plugin, text, maps=1).log).read_text()
    assert len(log) < 4.3e6
    assert log.endswith("[a task's log ends at 4 MiB]\n")
