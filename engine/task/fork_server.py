"""A fork server: `python -m cartwheel.engine.task.fork_server DESCRIPTOR`.

It imports the engine once, and forks a task process for each request on that socket. It runs in an
empty venv, on one thread, and never sees a job's code, data or variables, so nothing passes from
one job to the next. worker/processes/fork_servers.py is the other end.
"""

import gc

if __name__ == "__main__":  # The processes of a task's own pool may import this module too.
    gc.disable()  # the imports leave no garbage, and looking for it takes a tenth of the start

import multiprocessing.process
import os
import select
import signal
import site
import socket
import sys
from contextlib import ExitStack, suppress

from cartwheel.engine.task.main import serve_tasks
from cartwheel.model import wire
from cartwheel.model.execution.task_protocol import FORK_NEWS, ForkRequest
from cartwheel.model.limits import KiB

_REQUEST_BYTES = 256 * KiB


def _serve_forks(host: socket.socket) -> tuple[ForkRequest, list[int]]:
    """Return only in a fork. The server exits once its host has left and its forks have ended."""
    news_of: dict[int, int] = {}
    with ExitStack() as only_for_the_server:
        only_for_the_server.enter_context(host)
        wakings, waker = map(only_for_the_server.enter_context, socket.socketpair())
        waker.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        only_for_the_server.callback(signal.signal, signal.SIGCHLD, signal.SIG_DFL)
        signal.set_wakeup_fd(waker.fileno())
        only_for_the_server.callback(signal.set_wakeup_fd, -1)
        watched = select.poll()
        watched.register(host, select.POLLIN)
        watched.register(wakings, select.POLLIN)
        has_host = True
        while has_host or news_of:
            if wakings.fileno() in dict(watched.poll()):
                wakings.recv(KiB)
                _report_ends(news_of)
                continue
            data, descriptors, _, _ = socket.recv_fds(host, _REQUEST_BYTES, 4)
            if not data:
                watched.unregister(host)
                has_host = False
                continue
            request = wire.decode(data, ForkRequest)
            news, *forks_own = descriptors
            try:
                pid = os.fork()
            except OSError as error:  # The forks that it has must go on.
                os.write(forks_own[1], f"cannot fork: {error}\n".encode())
                _close([news, *forks_own])
                continue
            if not pid:
                _close([news, *news_of.values()])
                return request, forks_own
            news_of[pid] = news
            _tell(news, pid)
            _close(forks_own)
    os._exit(0)


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def _report_ends(news_of: dict[int, int]) -> None:
    while news_of and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        news = news_of.pop(ended[0])
        _tell(news, os.waitstatus_to_exitcode(ended[1]))
        os.close(news)


def _tell(news: int, number: int) -> None:
    with suppress(BrokenPipeError):
        os.write(news, FORK_NEWS.pack(number))


def _start_afresh(request: ForkRequest, output: int) -> None:
    """Become what an exec of the venv's Python would have been."""
    os.setsid()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.chdir(request.folder)
    os.environ.update(request.env)

    del sys.path[next(at for at, path in enumerate(sys.path) if path.startswith(sys.prefix)) :]
    sys.executable = request.python
    sys.prefix = sys.exec_prefix = os.path.dirname(os.path.dirname(request.python))
    site.main()

    # Of the modules that are loaded, only this has noted things that are one process's own.
    multiprocessing.process.ORIGINAL_DIR = os.getcwd()  # type: ignore[attr-defined]
    multiprocessing.current_process().authkey = os.urandom(32)


def main() -> None:
    host = socket.socket(fileno=int(sys.argv.pop()))
    with open(os.devnull, "wb") as nowhere:  # Until now, these were its first fork's log.
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    gc.freeze()
    request, (control, output, lifeline) = _serve_forks(host)
    _start_afresh(request, output)
    serve_tasks(control, lifeline, request.settings)


if __name__ == "__main__":
    main()
