"""The child process of `local`: a master and a worker on Unix sockets in a private folder.

Its argument is the policy, as JSON. It prints the master's address when it is ready, or "refused"
and why, if a variable is wrong. When stdin closes, or has a line, it cancels its jobs and exits,
unless some are detached: then it prints "staying", and exits once those have ended.
"""

import asyncio
import json
import logging
import os
import sys
from contextlib import AsyncExitStack, suppress

from cartwheel.clusters.local.embedded import socket_folder, under_way
from cartwheel.common.asyncio_tools import first_of
from cartwheel.common.discovery.interface import Member
from cartwheel.common.home import own_folder
from cartwheel.common.log_setup import configure_logging
from cartwheel.common.net import rpc
from cartwheel.common.process import allow_many_files, exit_soon, stop_signal
from cartwheel.common.sizes import task_memory
from cartwheel.common.wheels.interpreters import named_pythons
from cartwheel.master.coordinator import Coordinator
from cartwheel.master.persistence.lease import LocalLease
from cartwheel.master.persistence.store import Store
from cartwheel.master.service import serving_master
from cartwheel.model.errors import CartwheelError, InvalidRequest
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.worker.resources import find_resources
from cartwheel.worker.server import WorkerSettings, serving_worker


async def serve(policy: Policy) -> None:
    try:
        resources, memory = find_resources(), task_memory(None)
    except InvalidRequest as error:
        _tell_client(f"refused {error}")
        return
    stop = stop_signal()
    client_gone = asyncio.Event()
    loop = asyncio.get_running_loop()

    def on_end_of_stdin() -> None:
        loop.remove_reader(sys.stdin)
        client_gone.set()

    loop.add_reader(sys.stdin, on_end_of_stdin)
    settings = WorkerSettings(
        own_folder(None, "worker"),
        resources,
        named_pythons(),
        memory,
        policy,
        is_clients_child=True,
    )
    async with AsyncExitStack() as stack:
        sockets = stack.enter_context(socket_folder())
        worker = f"unix:{sockets}/worker"
        master = f"unix:{sockets}/master"
        await stack.enter_async_context(
            serving_worker(rpc.server(worker, None, policy)[0], settings, None)
        )
        coordinator = await stack.enter_async_context(
            serving_master(
                rpc.server(master, None, policy)[0], Store(), LocalLease(master), None, policy
            )
        )
        coordinator.connections.offer([Member("local", worker)])
        async with asyncio.timeout(LIMITS.hello_s):
            await first_of(
                coordinator.connections.any_attached, stop, client_gone, coordinator.broken
            )
        _tell_client(master)
        await first_of(stop, client_gone, coordinator.broken)
        await _wind_down(coordinator, stop)
        if coordinator.broken.is_set():
            exit_soon()


async def _wind_down(coordinator: Coordinator, stop: asyncio.Event) -> None:
    if any(job.request.is_detached for job in under_way(coordinator)):
        _tell_client("staying")
        # Whoever reads the client's output must not be kept waiting for ours to end.
        with open(os.devnull, "w") as nowhere:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(nowhere.fileno(), stream.fileno())
    while jobs := under_way(coordinator):
        for job in jobs:
            if stop.is_set():
                coordinator.cancel(job.id, "the local cluster was shut down")
            elif not job.request.is_detached and not job.followers:
                coordinator.cancel(job.id, "its client went away")
        await jobs[0].changes_within(LIMITS.progress_s)


def _tell_client(line: str) -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), f"{line}\n".encode())


def main() -> None:
    allow_many_files()
    configure_logging(logging.ERROR)
    try:
        asyncio.run(serve(Policy(**json.loads(sys.argv[1]))))
    except (CartwheelError, OSError) as error:
        sys.exit(f"Error: {error}")
    os._exit(0)  # The client is waiting, and a normal exit would only free memory.
