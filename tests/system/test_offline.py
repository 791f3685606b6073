"""A worker that can reach the cluster and nothing else, and has no compiler."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import CARTWHEEL
from tests.support.package_index import header
from tools.consul_agent import agent_command

HEAD, WORKER, PORT = "192.0.2.1", "192.0.2.2", 8500


@pytest.mark.namespaces
def test_a_worker_needs_no_index_and_no_compiler(network, cluster, index, write, monkeypatch):
    on_head = network.add("head", Path.cwd()).prefix
    on_worker = network.add("worker").prefix
    index.add("fetched", "1")
    index.add_source("built", {"src/built.py": "VERSION = '2'", "binary": ""})
    for name in ("fetched", "built"):
        links = "".join(
            f'<a href="../{path.name}">{path.name}</a>' for path in index.folder.glob(f"{name}-*")
        )
        write(f"index/{name}/index.html", links)
    serve = [sys.executable, "-um", "http.server", "-b", "127.0.0.1", "-d", index.folder, "8000"]
    cluster.spawn([*on_head, *serve]).says("Serving")
    cluster.spawn([*on_head, *agent_command(PORT), f"-client={HEAD}"])
    consul = f"--consul={HEAD}:{PORT}"
    master = cluster.spawn([*on_head, *CARTWHEEL, "master", consul, f"--listen={HEAD}:0"])
    worker = [*CARTWHEEL, "worker", consul, f"--listen={WORKER}:0", f"--dir={cluster.folder}"]
    cluster.spawn([*on_worker, *worker], PATH="/nowhere", PIP_FIND_LINKS="")
    master.says("worker joined")
    master.says("registered in Consul")

    source = """
import built, fetched, shutil, socket

def Map(source, line):
    reaches_index = socket.socket().connect_ex(("127.0.0.1", 8000)) == 0
    yield fetched.VERSION + built.VERSION, (reaches_index, shutil.which("cc"))

Reduce = None
"""
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.delenv("PIP_FIND_LINKS")
    monkeypatch.setenv("PIP_INDEX_URL", "http://127.0.0.1:8000")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("UV_CACHE_DIR", os.path.abspath(".uv"))
    run = ["run", write("job.py", header("fetched", "built") + source), write("text", "x")]
    command = [*on_head, *CARTWHEEL, *run, f"--cluster=consul://{HEAD}:{PORT}"]
    assert subprocess.check_output(command, text=True) == "12\tfalse\t\n"
