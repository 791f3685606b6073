"""For the peers that report their usage, or open sockets outwards."""

import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from multiprocessing.connection import Connection

from tools import ROOT

# A command that begins with this runs in a network namespace that has only loopback.
ONLY_LOOPBACK = (
    *("unshare", "--net", "--map-root-user"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
)


@contextmanager
def started(module: str, settings: Mapping[str, str]) -> Iterator[Callable[..., None]]:
    """Run a module with only loopback. Yield a function that calls the one that it `serve`s."""
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        process = subprocess.Popen(
            [*ONLY_LOOPBACK, sys.executable, "-m", module, str(theirs.fileno())],
            env={**os.environ, "PYTHONPATH": str(ROOT), **settings},
            pass_fds=[theirs.fileno()],
            stdout=subprocess.DEVNULL,
        )

    def run(*arguments: object) -> None:
        ours.send(arguments)
        ours.recv()

    with process, ours:
        try:
            yield run
        except BaseException:
            process.terminate()
            raise
        ours.send(None)


def serve(function: Callable[..., object]) -> None:
    """Answer the calls of the process that `started` this one."""
    with Connection(int(sys.argv[1])) as requests:
        while (arguments := requests.recv()) is not None:
            function(*arguments)
            requests.send("done")
