"""A cluster whose machines share no disk, behind Consul's ACLs, set up as the docs say."""

import json
import os
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from cartwheel.common.net.tls import key_path
from tests.support.clusters import Deployment, network_in, scratch_files
from tests.support.commands import CARTWHEEL
from tests.support.processes import wait_for
from tools import ROOT
from tools.consul_agent import agent_command
from tools.consul_install import ensure_consul

pytestmark = pytest.mark.namespaces

PORT = 8500
WHERE = """
import functools, pathlib
from cartwheel import Sum, count

@functools.cache
def host_at(mount):
    return pathlib.Path(mount, "name").read_text()

def Map(source, line, *, mount: str):
    count("read on " + host_at(mount))
    yield line, 1

Reduce = Sum
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Start the cluster. The worker `beside` has the client's disk; no other hosts share one."""
    folder = tmp_path_factory.mktemp("site")
    with closing(network_in(folder)) as network, closing(Deployment(folder)) as cluster:
        hosts = {name: network.add(name) for name in ("consul", "master", "w1", "w2", "client")}
        hosts["beside"] = network.add("beside", hosts["client"].disk)
        for name, host in hosts.items():
            (host.disk / "home").mkdir(exist_ok=True)
            (host.disk / "name").write_text(name)
            shutil.copy(key_path(), host.disk / "home")
        consul = f"{hosts['consul'].address}:{PORT}"
        acl = 'acl { enabled = true, default_policy = "deny", tokens { master = "root" } }'
        agent = [*agent_command(PORT), f"-client={hosts['consul'].address}", f"-hcl={acl}"]
        cluster.spawn([*hosts["consul"].prefix, *agent])

        def token_for(role):
            docs = (ROOT / "docs" / "deployment.md").read_text()
            rules = re.search(rf"```hcl\n# {role}.hcl\n(.*?)```", docs, re.DOTALL)[1]
            command = [*hosts["consul"].prefix, ensure_consul(), "acl"]
            access = [f"-http-addr={consul}", "-token=root"]
            policy = [*command, "policy", "create", *access, f"-name={role}", f"-rules={rules}"]
            wait_for(
                lambda: not subprocess.run(policy, check=False, capture_output=True).returncode
            )
            token = [*command, "token", "create", *access, f"-policy-name={role}", "-format=json"]
            return json.loads(subprocess.check_output(token))["SecretID"]

        tokens = {role: token_for(role) for role in ("master", "worker", "client")}

        def environment(role):
            return {
                "CARTWHEEL_HOME": str(network.mount / "home"),
                "CONSUL_HTTP_TOKEN": tokens.get(role, ""),
            }

        def start(name, role, *more):
            listen = f"--listen={hosts[name].address}:7700"
            command = [*hosts[name].prefix, *CARTWHEEL, role, f"--consul={consul}", listen, *more]
            return cluster.spawn(command, **environment(role))

        master = start("master", "master")
        for name in ("w1", "w2", "beside"):
            start(name, "worker", "--slots=1")
        master.says("worker joined", times=3)
        master.says("registered in Consul")
        (hosts["client"].disk / "job.py").write_text(WHERE)

        def run(*arguments, role="client", **options):
            job = ["job.py", "-p", f"mount={network.mount}", f"--cluster=consul://{consul}"]
            command = [*hosts["client"].prefix, *CARTWHEEL, "run", *job, *arguments]
            return subprocess.run(
                command,
                env=os.environ | environment(role),
                capture_output=True,
                text=True,
                check=False,
                **options,
            )

        yield SimpleNamespace(hosts=hosts, run=run, disk=hosts["client"].disk, folder=folder)


def test_the_same_path_holds_other_bytes_elsewhere(site):
    for name, host in site.hosts.items():
        word = "right" if host.disk == site.disk else f"{name:5.5}"
        (host.disk / "text").write_text(f"{word}\n" * 500_000)
        os.utime(host.disk / "text", ns=(1, 1))
        (host.disk / "results").mkdir(exist_ok=True)
    done = site.run(
        "text", "text", "--maps=12", "--reducers=3", "-o", "results/out", "--report=report"
    )
    assert done.returncode == 0, done.stderr
    assert "uploading 3.0 MB" in done.stderr
    counters = json.loads((site.disk / "report").read_text())["counters"]
    assert set(counters) == {"read on w1", "read on w2", "read on beside"}
    parts = sorted((site.disk / "results" / "out").glob("part-*"))
    assert [part.read_text() for part in parts] == ["right\t1000000\n", "", ""]
    for host in site.hosts.values():
        assert os.listdir(host.disk / "results") == (["out"] if host.disk == site.disk else [])
    assert scratch_files(site.folder) == []
    assert list(site.folder.glob("*/home/store/uploads/*")) == []


def test_small_files_and_stdin_go_up_and_one_file_comes_down(site):
    (site.disk / "small").mkdir()
    for number in range(500):
        (site.disk / "small" / str(number)).write_text(f"{number:03}\n" * (number % 3))
    Path(site.disk / "out.csv").write_text("old")
    done = site.run("small", "-", "-o", "out.csv", "--overwrite", "--maps=4", input="piped")
    rows = [f"{number:03},{number % 3}" for number in range(500) if number % 3]
    assert (site.disk / "out.csv").read_text().split() == ["key,value", *rows, "piped,1"], (
        done.stderr
    )


def test_an_error_in_an_uploaded_file_names_its_line(site):
    (site.disk / "broken").write_bytes(b"fine\n" * 600_000 + b"\xff\n")
    done = site.run("broken", "--maps=3", "-o", "never")
    assert "broken, line 600001 is not valid UTF-8" in done.stderr
    assert list(site.disk.glob("*never*")) == []
    assert list(site.disk.glob(".cartwheel-*")) == []


def test_without_a_token_the_message_says_so(site):
    done = site.run("name", role=None)
    assert done.returncode == 2
    assert "CONSUL_HTTP_TOKEN" in done.stderr
