"""`cartwheel run` and `init` as typed: streams, exit statuses, signals and progress."""

import io
import json
import os
import pty
import re
import signal
import subprocess
from contextlib import redirect_stdout, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.clusters import scratch_files
from tests.support.commands import CARTWHEEL, cartwheel_command, invoke, with_policy
from tests.support.jobs import WORDCOUNT
from tests.support.processes import is_gone, started, wait_for

WAITING = """
import cartwheel, gates

def Map(source, line):
    gates.arrive("map")
    gates.hold()
    cartwheel.count("lines")
    yield line, 1

Reduce = cartwheel.Sum
"""


@pytest.fixture
def text(write):
    return write("text", "bb a bb\n")


def test_rows_go_to_stdout_and_the_rest_to_stderr(text):
    done = cartwheel_command("run", WORDCOUNT, text, "-", "--name", "my\x1bjob", input="a c")
    assert done.returncode == 0
    assert done.stdout == "a\t2\nbb\t2\nc\t1\n"
    first, *_, status, output = done.stderr.splitlines()
    assert first == r"Running my\x1bjob on local"
    assert re.fullmatch(r"Job \S+ succeeded in [\d.]+ s", status)
    assert output == "  output  3 rows"


def test_the_report_and_the_summary(text, write, gates):
    gates.open()
    write("in/a", "x\n")
    write("in/_SUCCESS", "y")
    done = invoke("run", write("job.py", WAITING), "in", "-o", "o.tsv", "--report", "r.json")
    assert "  counter lines = 1\n  skipped in/_SUCCESS\n" in done.stderr
    report = json.loads(Path("r.json").read_text())
    assert report["job_id"] in done.stderr
    assert report["duration"] > 0
    assert report["status"] == "succeeded"
    assert report["counters"] == {"lines": 1}
    assert report["error"] is None
    assert report["output"] == os.path.realpath("o.tsv")
    assert report["stats"]["native_kernel"] is True


BAD_RUNS = [
    ([WORDCOUNT, "missing"], 2, "the input missing does not exist"),
    ([WORDCOUNT, "*.log"], 2, r"no file matches \*.log"),
    ([WORDCOUNT], 2, "takes one input"),
    ([WORDCOUNT, "text", "-o", "taken.tsv"], 2, "already exists.*--overwrite"),
    ([WORDCOUNT, "text", "--maps", "0"], 2, "maps must be from 1"),
    ([WORDCOUNT, "text", "--memory", "lots"], 2, "such as 256M"),
    ([WORDCOUNT, "text", "--encoding", "hex"], 2, "no text encoding 'hex'"),
    ([WORDCOUNT, "text", "--cluster", "cloud"], 2, "no cluster 'cloud'"),
    ([WORDCOUNT, "text", "-p", "min_length=x"], 2, "takes int"),
    (["missing.py", "text"], 2, "the plugin missing.py does not exist"),
    (["syntax.py", "text"], 2, r'(?s)"syntax.py", line 2.*SyntaxError'),
    (["empty.py", "text"], 2, "has no Map"),
    (["bad_key.py", "text"], 1, "(?s)a list cannot be a key.*at text, line 1"),
    ([WORDCOUNT, "latin"], 1, "latin, line 1 is not valid UTF-8"),
]


@pytest.fixture
def bad_files(write, text):
    write("taken.tsv", "")
    write("latin", b"caf\xe9")
    write("syntax.py", "pass\ndef Map(:")
    write("empty.py", "")
    write("bad_key.py", "def Map(source, line): yield [line], 1\nReduce = None")


def assert_reported_once(done, status, message):
    assert done.returncode == status
    assert done.stdout == ""
    assert len(re.findall("(?m)^Error: ", done.stderr)) == 1
    assert re.search(message, done.stderr)
    assert "Traceback" not in done.stderr
    report = json.loads(Path("report.json").read_text())
    assert report["status"] == {1: "failed", 2: "refused"}[status]
    assert re.search(message, report["error"])


@pytest.mark.usefixtures("bad_files")
@pytest.mark.parametrize(("arguments", "status", "message"), BAD_RUNS)
def test_bad_input_gets_one_message_a_status_and_a_report(
    shared_cluster, home, arguments, status, message
):
    done = invoke("run", f"--cluster={shared_cluster.url}", *arguments, "--report", "report.json")
    assert_reported_once(done, status, message)
    assert scratch_files(home) == []
    assert shared_cluster.scratch_files() == []


@pytest.mark.usefixtures("bad_files")
@pytest.mark.parametrize(("arguments", "status", "message"), [BAD_RUNS[0], BAD_RUNS[-1]])
def test_local_adds_nothing_to_the_message_as_it_ends(home, arguments, status, message):
    done = cartwheel_command("run", *arguments, "--report", "report.json")
    assert_reported_once(done, status, message)
    assert scratch_files(home) == []


@pytest.mark.parametrize("report", ["text", "out/report.json", "missing/report.json"])
def test_a_report_never_takes_another_files_place(text, report):
    done = invoke("run", WORDCOUNT, text, "-o", "out", "--report", report, "--cluster=inline")
    assert done.returncode == 2
    assert os.listdir() == [text]
    assert Path(text).read_text() == "bb a bb\n"


def test_the_cluster_comes_from_the_flag_or_else_the_environment(text, monkeypatch):
    monkeypatch.setenv("CARTWHEEL_CLUSTER", "inline")
    assert "on inline" in invoke("run", WORDCOUNT, text).stderr
    assert "on local" in invoke("run", WORDCOUNT, text, "--cluster", "local").stderr


@pytest.mark.parametrize(
    ("number", "on_consul"),
    [
        (signal.SIGINT, False),
        (signal.SIGKILL, False),
        (signal.SIGINT, True),
        (signal.SIGTERM, True),
    ],
)
def test_ending_the_client_cancels_the_job(shared_cluster, text, write, gates, number, on_consul):
    cluster = shared_cluster.url if on_consul else "local"
    run = ["run", write("job.py", WAITING), text, "-o", "out", "--report=r", f"--cluster={cluster}"]
    with started([*with_policy(), *run], stderr=subprocess.PIPE, text=True) as client:
        ((_, task),) = gates.wait("map")
        children = psutil.Process(client.pid).children(recursive=True)
        family = [task, *(child.pid for child in children)]
        client.send_signal(number)
        stderr = client.communicate()[1]

    def is_clean():
        files = [*Path().glob(".cartwheel*"), *Path().glob("out"), *shared_cluster.scratch_files()]
        return not files and all(map(is_gone, family))

    if number == signal.SIGKILL:
        wait_for(is_clean)
        invoke("run", WORDCOUNT, text, "--cluster=inline")  # sweeps the client's scratch
    else:
        assert is_clean()
        assert client.returncode == 130
        assert json.loads(Path("r").read_text())["status"] == "cancelled"
        assert "cancelled" in stderr
    assert "Traceback" not in stderr


def test_progress_is_plain_lines_off_a_terminal(text, write, gates):
    command = [*with_policy(), "run", write("job.py", WAITING), text]
    with started(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as client:
        line = next(line for line in client.stderr if "map" in line)
        gates.open()
        client.communicate()
    assert re.fullmatch(r"  map \d+% \(0 of 1 tasks\), reduce 0% \(waiting\)\n", line)


def test_progress_is_bars_on_a_terminal(text, write, gates, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    command = [*with_policy(), "run", write("job.py", WAITING), text, "-o", "out"]
    with started(command, stderr=terminal), open(screen, "rb", buffering=0) as shown:
        os.close(terminal)
        seen = b""
        with suppress(OSError):  # which is how Linux says that the other side has closed
            while more := shown.read(4096):
                seen += more
                if b"0 of 1 tasks" in seen:
                    gates.open()
    assert re.search(r"(?s)map .*━.*reduce .*succeeded", seen.decode())


def test_a_reader_that_stops_early_is_no_error(write):
    command = [*CARTWHEEL, "run", WORDCOUNT, write("many", " ".join(map(str, range(99_999))))]
    with started(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as client:
        assert client.stdout.readline() == b"0\t1\n"
        client.stdout.close()
        assert b"Error" not in client.stderr.read()
    assert client.returncode == 0


def test_init_writes_a_private_key_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CARTWHEEL_HOME", str(tmp_path / "new"))
    refused = cartwheel_command("master", "--consul", "127.0.0.1:1")
    assert refused.returncode == 2
    assert "cartwheel init" in refused.stderr
    key = tmp_path / "new" / "cluster.key"
    assert "Created" in invoke("init").stderr
    first = key.read_bytes()
    assert "Keeping" in invoke("init").stderr
    assert key.read_bytes() == first
    assert key.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("closing", "message"), [(">&-", "stdout is closed"), ("<&-", "is stdin")])
def test_closed_streams_are_refused(closing, message):
    command = ["sh", "-c", f'"$@" {closing}', "sh", *CARTWHEEL, "run", WORDCOUNT, "-"]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 2
    assert message in done.stderr


def test_rows_can_go_to_a_stdout_that_takes_only_text(local, text):
    with redirect_stdout(io.StringIO()) as stdout:
        local.submit(WORDCOUNT, text, output="-")
    assert stdout.getvalue() == "a\t1\nbb\t2\n"
