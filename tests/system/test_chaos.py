"""Seeded faults against real processes on several hosts. Jobs must not show them."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from cartwheel.common.net.tls import key_path
from tests.support.clusters import scratch_files
from tests.support.commands import with_policy
from tests.support.processes import started, wait_for
from tools.consul_agent import agent_command

# Faults are noticed sooner, and tasks stop early more often, so that more of both fit in.
QUICK = with_policy(
    {
        "silence_s": 3,
        "leader_s": 2,
        "first_backoff_s": 1,
        "stuck_s": 3,
        "unsaved_work_s": 0.5,
        "unsaved_restarts": 0,
    }
)
FAULTS_PER_JOB = 8
JOB = """
import time
from cartwheel import Sum, count

def Flow(text, *, pause: float):
    def words(source, line):
        count("lines")
        time.sleep(pause)
        return [(word, 1) for word in line.split()]

    def scale(word, times, lengths):
        count("words")
        time.sleep(pause)
        yield (len(lengths), word), sum(times) / top

    counts = text.read().map(words).reduce(Sum)
    top = max(times for _, times in counts.collect())
    lengths = text.read().map(words).map(lambda word, _: [(word, len(word))])
    return counts.join(lengths, reduce=scale).sort()
"""


class Site:
    def __init__(self, network, cluster, chance):
        self.network = network
        self.cluster = cluster
        self.chance = chance
        self.hosts = {name: network.add(name) for name in ("consul", "m1", "w1", "w2", "w3")}
        # The masters share their store with the client, and so can publish. The workers cannot.
        self.hosts |= {name: network.add(name, self.hosts["m1"].disk) for name in ("m2", "client")}
        for host in self.hosts.values():
            shutil.copy(key_path(), host.disk)
            (host.disk / "small").mkdir(exist_ok=True)
        self.consul = f"{self.hosts['consul'].address}:8500"
        self.environment = {"CARTWHEEL_HOME": str(network.mount)}
        self.daemons = {}
        for name in self.hosts.keys() - {"client"}:
            self.start(name)

    def start(self, name):
        host = self.hosts[name]
        server = [f"--consul={self.consul}", f"--listen={host.address}:7700"]
        command = {
            "c": [*agent_command(8500), f"-client={host.address}"],
            "m": [*QUICK, "master", *server],
            "w": [*QUICK, "worker", *server, "--slots=1", "--dir=small", "--drain=2"],
        }[name[0]]
        if name == "w3":  # whose disk is small, and new at each start
            command = [
                "sh",
                "-c",
                'mount -t tmpfs -o size=32m none small && exec "$@"',
                "-",
                *command,
            ]
        self.daemons[name] = self.cluster.spawn([*host.prefix, *command], **self.environment)

    def disk_of(self, worker):
        return Path(f"/proc/{self.daemons[worker].pid}/cwd/small")

    def runs(self):
        return [
            path for name in ("w1", "w2", "w3") for path in self.disk_of(name).glob("*/*/runs/*/*")
        ]

    def client(self, *arguments):
        command = [
            *self.hosts["client"].prefix,
            *QUICK,
            *arguments,
            f"--cluster=consul://{self.consul}",
        ]
        return started(
            command, env=os.environ | self.environment, stderr=subprocess.PIPE, text=True
        )

    def leader(self):
        terms = {name: self.daemons[name].log.read_text() for name in ("m1", "m2")}
        return max(
            terms, key=lambda name: terms[name].count("master up") - terms[name].count("taken over")
        )

    def fault(self):
        """Cause a random fault, and return a function that mends it."""
        kind = self.chance.choice(
            ["kill", "kill", "freeze", "cut", "drain", "fill", "task", "damage"]
        )
        name = self.chance.choice(["w1", "w2", "w3", self.leader(), self.leader(), "consul"])
        daemon = self.daemons[name]
        host = self.hosts[name]
        print(kind, name)
        match kind:
            case "kill":
                daemon.kill()
                return lambda: self.start(name)
            case "drain":
                daemon.stop()
                return lambda: self.start(name)
            case "freeze":
                os.kill(daemon.pid, signal.SIGSTOP)
                return lambda: os.kill(daemon.pid, signal.SIGCONT)
            case "cut":
                self.network.plug(host, connected=False)
                return lambda: self.network.plug(host, connected=True)
            case "fill":
                wait_for(
                    lambda: (
                        os.path.ismount(self.disk_of("w3"))
                        or (self.disk_of("w3") / "cartwheel").exists()
                    )
                )
                with suppress(OSError):
                    (self.disk_of("w3") / "filler").write_bytes(bytes(32 << 20))
                return (self.disk_of("w3") / "filler").unlink
            case "task":
                with suppress(psutil.Error, IndexError):
                    worker = psutil.Process(self.daemons[self.chance.choice(["w1", "w2"])].pid)
                    self.chance.choice(worker.children(recursive=True)).kill()
            case "damage":
                with (
                    suppress(OSError, IndexError),
                    self.chance.choice(self.runs()).open("r+b") as run,
                ):
                    run.write(b"rot")
        return lambda: None

    def run_job(self, faults):
        disk = self.hosts["client"].disk
        run = ["run", "job.py", "text", "-o", "out.csv", "--overwrite", "--report=report"]
        options = ["-p", f"pause={0.03 if faults else 0}"]
        while True:
            with self.client(*run, *options) as client:
                if not any(line.startswith("  job ") for line in client.stderr):
                    continue  # the cluster is not whole yet
                done = 0
                while done < faults and client.poll() is None:
                    time.sleep(self.chance.uniform(0, 1))
                    mend = self.fault()
                    done += 1
                    time.sleep(self.chance.choice([0, 0.5, 4]))
                    mend()
                said = client.stderr.read()
            assert client.returncode == 0, said
            report = json.loads((disk / "report").read_text())
            assert not faults or any(stage["divided"] for stage in report["stats"]["stages"])
            return done, ((disk / "out.csv").read_text(), report["counters"])


@pytest.mark.parametrize(
    ("seed", "faults"),
    [(0, 4), *(pytest.param(seed, 100, marks=pytest.mark.soak) for seed in (1, 2))],
)
@pytest.mark.namespaces
def test_chaos_changes_no_output_and_no_counter(network, cluster, seed, faults):
    chance = random.Random(seed)
    site = Site(network, cluster, chance)
    disk = site.hosts["client"].disk
    (disk / "job.py").write_text(JOB)
    lines = (" ".join(f"w{chance.randrange(300)}" for _ in range(20)) for _ in range(300))
    (disk / "text").write_text("\n".join(lines))
    _, calm = site.run_job(0)
    while faults:
        done, outcome = site.run_job(min(faults, FAULTS_PER_JOB))
        assert outcome == calm
        faults -= done

    def leftovers():
        stored = [
            path
            for name in ("store/active/*", "store/journals/*", "store/uploads/*", ".cartwheel*")
            for path in disk.glob(name)
        ]
        scratch = [
            file for name in ("w1", "w2", "w3") for file in scratch_files(site.disk_of(name))
        ]
        return stored + scratch + site.runs()

    with suppress(AssertionError):
        wait_for(lambda: not leftovers(), 20)
    assert leftovers() == []
