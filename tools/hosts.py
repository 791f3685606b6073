"""Several hosts on one machine: network namespaces on one switch, which leads nowhere else."""

import itertools
import os
import shutil
import signal
import subprocess
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

_networks = itertools.count()


class NoNamespaces(Exception):
    pass


@dataclass(frozen=True)
class Host:
    """Commands that begin with `prefix` run there, and see its `disk` at the network's `mount`."""

    name: str
    address: str
    disk: Path
    prefix: tuple[str, ...]


class Network:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._undo = ExitStack()
        self._ip = shutil.which("ip") or "ip"
        self._name = f"cartwheel-{os.getpid()}-{next(_networks)}"
        self._numbers = itertools.count(1)
        self.mount = folder / "mount"
        self.mount.mkdir()
        try:
            self._add_namespace(self._name)
            self._run(f"-n {self._name} link add switch up type bridge")
        except (subprocess.CalledProcessError, OSError):
            self.close()
            raise NoNamespaces(
                "network namespaces cannot be made here: that takes root and iproute2"
            ) from None

    def add(self, name: str, disk: Path | None = None) -> Host:
        namespace = f"{self._name}-{name}"
        address = f"192.0.2.{next(self._numbers)}"
        self._add_namespace(namespace)
        self._run(f"-n {self._name} link add to-{name} type veth peer cable netns {namespace}")
        self._run(f"-n {self._name} link set to-{name} master switch up")
        self._run(f"-n {namespace} address add {address}/24 dev cable")
        for link in ("lo", "cable"):
            self._run(f"-n {namespace} link set {link} up")
        disk = disk or self._folder / name
        disk.mkdir(exist_ok=True)
        # `ip netns exec` gives the command mounts of its own.
        mounting = f'{shutil.which("mount")} --bind "$0" "$1" && cd "$1" && shift && exec "$@"'
        prefix = (self._ip, "netns", "exec", namespace, "/bin/sh", "-c", mounting, disk, self.mount)
        return Host(name, address, disk, tuple(map(str, prefix)))

    def plug(self, host: Host, *, connected: bool) -> None:
        """Connect or disconnect the host. While it is disconnected, its packets are dropped."""
        self._run(
            f"-n {self._name} link set to-{host.name} "
            f"{'master switch' if connected else 'nomaster'}"
        )

    def limit(self, host: Host, megabits: int) -> None:
        """Limit what the host may send in a second."""
        bucket = f"tbf rate {megabits}mbit burst 512kb latency 100ms"
        self._run(f"netns exec {self._name}-{host.name} tc qdisc replace dev cable root {bucket}")

    def processes(self, host: Host) -> list[int]:
        return self._processes(f"{self._name}-{host.name}")

    def power_off(self, host: Host) -> None:
        self._kill_all(f"{self._name}-{host.name}")

    def close(self) -> None:
        self._undo.close()

    def _processes(self, namespace: str) -> list[int]:
        return list(map(int, self._run(f"netns pids {namespace}").split()))

    def _kill_all(self, namespace: str) -> None:
        """Kill every process in the namespace. We made it, so we started them all."""
        for process in self._processes(namespace):
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)

    def _add_namespace(self, name: str) -> None:
        self._run(f"netns add {name}")
        self._undo.callback(self._run, f"netns delete {name}")
        self._undo.callback(self._kill_all, name)

    def _run(self, arguments: str) -> str:
        return subprocess.run(
            [self._ip, *arguments.split()], check=True, capture_output=True, text=True
        ).stdout
