"""Real processes for the tests: the command line, Consul, masters and workers."""

import functools
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from cartwheel.client.rpc.finding import find_master
from cartwheel.client.rpc.master_client import MasterClient
from cartwheel.common.discovery.consul import Consul
from cartwheel.common.discovery.consul_api import ConsulUnavailable
from cartwheel.common.net.addresses import Address
from cartwheel.common.wheels.interpreters import interpreters, this_interpreter
from cartwheel.model.errors import InvalidRequest
from tools import ROOT
from tools.consul_agent import agent_command, free_ports
from tools.hosts import Network, NoNamespaces

CARTWHEEL = [sys.executable, "-P", "-m", "cartwheel"]
WORDCOUNT = str(ROOT / "plugins" / "wordcount.py")

# For plugins: `arrive` leaves a mark that a test can wait for, and `hold` waits for the test.
GATE = """
import os, pathlib, time

def arrive(name):
    pathlib.Path(GATES, f"{name}-{os.getppid()}-{os.getpid()}").touch()

def hold(name="go"):
    while not os.path.exists(os.path.join(GATES, name)):
        time.sleep(0.01)
"""


def with_policy(policy=None, limits=None):
    """The command, with waits that a test can afford, and sizes that it can reach."""
    script = f"""
from cartwheel.model import limits
limits.LIMITS = limits.Limits(**{limits or {}})
from cartwheel.cli import main
main(obj=limits.Policy(**{policy or {}}))
"""
    return [sys.executable, "-P", "-c", script] if policy or limits else CARTWHEEL


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


@functools.cache
def other_python(minor):
    """A real interpreter of that version, or the test is skipped."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for path in [*pyenv.glob(f"versions/{minor}.*/bin/python"), shutil.which(f"python{minor}")]:
        with suppress(InvalidRequest):
            if path and minor != this_interpreter().minor and interpreters([str(path)]):
                return str(path)
    return pytest.skip(f"there is no Python {minor} beside this one")


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def cartwheel_command(*arguments, **options):
    done = subprocess.run(
        [*CARTWHEEL, *map(str, arguments)], capture_output=True, text=True, check=False, **options
    )
    assert "cartwheel/" not in "".join(line for line in done.stderr.splitlines() if "File " in line)
    return done


@contextmanager
def started(command, **options):
    """A process that is killed if the test fails first, rather than waited for."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        except BaseException:
            process.kill()
            raise


class Gates:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.source = f"GATES = {str(folder)!r}\n{GATE}"

    def arrivals(self, name):
        """The (worker, task process) ids that have arrived."""
        return [tuple(map(int, path.name.split("-")[1:])) for path in self.folder.glob(f"{name}-*")]

    def wait(self, name, count=1):
        return wait_for(lambda: len(found := self.arrivals(name)) >= count and found)

    def open(self, name="go"):
        (self.folder / name).touch()


class Daemon:
    def __init__(self, command, log, **environment):
        self.log = log
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                command, stdout=file, stderr=file, env=os.environ | environment, cwd=log.parent
            )
        self.pid = self.process.pid

    def says(self, text):
        wait_for(lambda: text in self.log.read_text())

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)
        return self.process.wait(60)


class ConsulCluster:
    def __init__(self, folder):
        self.folder = folder
        self.address = Address("127.0.0.1", free_ports(1)[0])
        self.url = f"consul://{self.address}"
        self.daemons = []
        self.store = folder / "store"

    def spawn(self, command, **environment):
        log = self.folder / f"{len(self.daemons)}.log"
        self.daemons.append(Daemon(command, log, **environment))
        return self.daemons[-1]

    def start_consul(self, *settings):
        def answers():
            with suppress(ConsulUnavailable):
                return Consul(self.address).members("master") is not None

        agent = self.spawn([*agent_command(self.address.port), *settings])
        wait_for(answers)
        return agent

    def start_master(self, *more, policy=None, limits=None, **environment):
        settings = [f"--consul={self.address}", f"--store={self.store}"]
        return self.spawn([*with_policy(policy, limits), "master", *settings, *more], **environment)

    def start_worker(self, *more, policy=None, limits=None, **environment):
        number = len(self.daemons)
        settings = [f"--consul={self.address}", "--slots=1", f"--dir={self.folder / str(number)}"]
        environment.setdefault("PYTHONHASHSEED", str(number))
        return self.spawn(
            [*with_policy(policy, limits), "worker", *settings, "--drain=0", *more], **environment
        )

    def start(self, workers):
        self.consul, self.master = self.start_consul(), self.start_master()
        self.workers = [self.start_worker() for _ in range(workers)]
        self.wait_for_workers(workers)
        return self

    def wait_for_workers(self, count):
        def joined():
            with (
                suppress(InvalidRequest),
                closing(MasterClient(*find_master(self.address))) as session,
            ):
                return len(session.describe().workers) == count

        wait_for(joined)

    def worker_with(self, pid):
        return next(daemon for daemon in self.daemons if daemon.pid == pid)

    def scratch_files(self):
        return scratch_files(self.folder)

    def runs(self):
        return list(self.folder.glob("*/cartwheel/worker/runs/*/s*"))

    def leftovers(self):
        """There are none once every job has succeeded."""
        kept = [
            *self.folder.glob("store/cartwheel/store/journals/*"),
            *self.folder.glob("store/cartwheel/store/active/*"),
        ]
        return self.scratch_files() + self.runs() + kept

    def close(self):
        for daemon in reversed(self.daemons):
            daemon.stop()


def scratch_files(folder):
    return [
        Path(parent, name)
        for parent, _, names in os.walk(folder)
        for name in names
        if {"scratch", "drafts", "unsettled"} & set(Path(parent).relative_to(folder).parts)
    ]


def network_in(folder):
    try:
        return Network(folder)
    except NoNamespaces as why:
        pytest.skip(str(why))
