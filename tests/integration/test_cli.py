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
from tests.support.commands import CARTWHEEL, cartwheel_command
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
    assert (done.returncode, done.stdout) == (0, "a\t2\nbb\t2\nc\t1\n")
    first, *_, status, output = done.stderr.splitlines()
    assert first == r"Running my\x1bjob on local"
    assert re.fullmatch(r"Job \S+ succeeded in [\d.]+ s", status)
    assert output == "  output  3 rows"


def test_the_report_and_the_summary(text, write, gates):
    gates.open()
    write("in/a", "x\n")
    write("in/_SUCCESS", "y")
    done = cartwheel_command(
        "run", write("job.py", WAITING), "in", "-o", "o.tsv", "--report", "r.json"
    )
    assert "  counter lines = 1\n  skipped in/_SUCCESS\n" in done.stderr
    report = json.loads(Path("r.json").read_text())
    assert report["job_id"] in done.stderr
    assert report["duration"] > 0
    assert (report["status"], report["counters"], report["error"]) == (
        "succeeded",
        {"lines": 1},
        None,
    )
    assert report["output"] == os.path.realpath("o.tsv")
    assert report["stats"]["native_kernel"] is True


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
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
    ],
)
def test_bad_input_gets_one_message_a_status_and_a_report(
    text, write, home, arguments, status, message
):
    write("taken.tsv", "")
    write("latin", b"caf\xe9")
    write("syntax.py", "pass\ndef Map(:")
    write("empty.py", "")
    write("bad_key.py", "def Map(source, line): yield [line], 1\nReduce = None")
    done = cartwheel_command("run", *arguments, "--report", "report.json")
    assert (done.returncode, done.stdout, len(re.findall("(?m)^Error: ", done.stderr))) == (
        status,
        "",
        1,
    )
    assert re.search(message, done.stderr)
    assert "Traceback" not in done.stderr
    report = json.loads(Path("report.json").read_text())
    assert report["status"] == {1: "failed", 2: "refused"}[status]
    assert re.search(message, report["error"])
    assert scratch_files(home) == []


@pytest.mark.parametrize("report", ["text", "out/report.json", "missing/report.json"])
def test_a_report_never_takes_another_files_place(text, report):
    done = cartwheel_command("run", WORDCOUNT, text, "-o", "out", "--report", report)
    assert (done.returncode, os.listdir(), Path(text).read_text()) == (2, [text], "bb a bb\n")


def test_the_cluster_comes_from_the_flag_or_else_the_environment(text, monkeypatch):
    monkeypatch.setenv("CARTWHEEL_CLUSTER", "inline")
    assert "on inline" in cartwheel_command("run", WORDCOUNT, text).stderr
    assert "on local" in cartwheel_command("run", WORDCOUNT, text, "--cluster", "local").stderr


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
    arguments = [
        "run",
        write("job.py", WAITING),
        text,
        "-o",
        "out",
        "--report",
        "r",
        "--cluster",
        cluster,
    ]
    with started([*CARTWHEEL, *arguments], stderr=subprocess.PIPE, text=True) as client:
        ((_, task),) = gates.wait("map")
        family = [
            task,
            *(child.pid for child in psutil.Process(client.pid).children(recursive=True)),
        ]
        client.send_signal(number)
        stderr = client.communicate()[1]

    def is_clean():
        files = [*Path().glob(".cartwheel*"), *Path().glob("out"), *shared_cluster.scratch_files()]
        return not files and all(map(is_gone, family))

    if number == signal.SIGKILL:
        wait_for(is_clean)
        cartwheel_command("run", WORDCOUNT, text, "--cluster=inline")  # sweeps the client's scratch
    else:
        assert is_clean()
        assert (client.returncode, json.loads(Path("r").read_text())["status"]) == (
            130,
            "cancelled",
        )
        assert "cancelled" in stderr
    assert "Traceback" not in stderr


def test_progress_is_plain_lines_off_a_terminal(text, write, gates):
    command = [*CARTWHEEL, "run", write("job.py", WAITING), text]
    with started(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as client:
        line = next(line for line in client.stderr if "map" in line)
        gates.open()
        client.communicate()
    assert re.fullmatch(r"  map \d+% \(0 of 1 tasks\), reduce 0% \(waiting\)\n", line)


def test_progress_is_bars_on_a_terminal(text, write, gates, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    command = [*CARTWHEEL, "run", write("job.py", WAITING), text, "-o", "out"]
    with started(command, stderr=terminal), open(screen, "rb", buffering=0) as shown:
        os.close(terminal)
        seen = b""
        with suppress(OSError):  # which is how Linux says that the other side has closed
            while more := shown.read(4096):
                if b"0 of 1 tasks" in (seen := seen + more):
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
    assert (refused.returncode, "cartwheel init" in refused.stderr) == (2, True)
    key = tmp_path / "new" / "cluster.key"
    assert "Created" in cartwheel_command("init").stderr
    first = key.read_bytes()
    assert "Keeping" in cartwheel_command("init").stderr
    assert (key.read_bytes(), key.stat().st_mode & 0o777) == (first, 0o600)


@pytest.mark.parametrize(("closing", "message"), [(">&-", "stdout is closed"), ("<&-", "is stdin")])
def test_closed_streams_are_refused(closing, message):
    command = ["sh", "-c", f'"$@" {closing}', "sh", *CARTWHEEL, "run", WORDCOUNT, "-"]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, message in done.stderr) == (2, True)


def test_rows_can_go_to_a_stdout_that_takes_only_text(local, text):
    with redirect_stdout(io.StringIO()) as stdout:
        local.submit(WORDCOUNT, text, output="-")
    assert stdout.getvalue() == "a\t1\nbb\t2\n"
