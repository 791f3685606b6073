"""Builds a worker from its settings, and serves it."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import grpc

from cartwheel.common.net.fetch_rpc import add_fetch_to_server
from cartwheel.common.net.tls import ClusterKey
from cartwheel.common.storage.local_files import scratch_folder
from cartwheel.common.wheels.cache import WheelCache
from cartwheel.common.wheels.interpreters import interpreters
from cartwheel.common.wheels.service import WheelService
from cartwheel.model.execution.task_protocol import ProcessSettings
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.proto.common_pb2_grpc import add_WheelsServicer_to_server
from cartwheel.proto.worker_pb2_grpc import add_WorkerServicer_to_server
from cartwheel.worker.attempts import Attempts
from cartwheel.worker.environments.leases import JobVenvs
from cartwheel.worker.environments.venvs import VENVS_FOLDER, Venvs
from cartwheel.worker.kept.keeper import Keeper
from cartwheel.worker.kept.places import KEPT_FOLDER
from cartwheel.worker.processes.pool import ProcessPool
from cartwheel.worker.resources import Resources
from cartwheel.worker.service import WorkerService
from cartwheel.worker.shuffle.channels import ChannelPool
from cartwheel.worker.shuffle.fetcher import ShuffleFetcher
from cartwheel.worker.shuffle.handover import HandoverStore
from cartwheel.worker.shuffle.store import ShuffleStore


@dataclass(frozen=True)
class WorkerSettings:
    folder: Path
    resources: Resources
    pythons: Iterable[str]
    task_memory: int | None
    policy: Policy
    # Where `--reuse` keeps work, if `folder` does not last
    lasting_folder: Path | None = None
    # Where it leaves its runs when it goes, on a disk that the other workers share
    handover_folder: Path | None = None
    # Whether its only client started it. It then sees that client's files, and need not look.
    is_clients_child: bool = False


@asynccontextmanager
async def serving_worker(
    server: grpc.aio.Server, settings: WorkerSettings, key: ClusterKey | None
) -> AsyncIterator[WorkerService]:
    pythons = interpreters(settings.pythons)
    resources = settings.resources
    task_memory = settings.task_memory or resources.memory
    process_settings = ProcessSettings(settings.policy.stuck_s, task_memory, gpus=resources.gpus)
    with scratch_folder(settings.folder / "scratch") as scratch:
        wheels = WheelCache(settings.folder / "wheels")
        venvs = Venvs(settings.folder / VENVS_FOLDER, wheels, pythons)
        kept_work = (settings.lasting_folder or settings.folder) / KEPT_FOLDER
        keeper = Keeper(kept_work, venvs.surroundings)
        pool = ProcessPool(resources, scratch, process_settings, settings.policy.spare_processes)
        runs, shared = settings.folder / "runs", settings.handover_folder
        store = HandoverStore(runs, shared) if shared else ShuffleStore(runs)
        channels = ChannelPool(key, settings.policy)
        fetcher = ShuffleFetcher(store, channels)
        attempts = Attempts(JobVenvs(venvs), pool, store, fetcher, keeper, scratch)
        info = resources.announced(tuple(pythons), task_memory)
        service = WorkerService(
            replace(info, hands_over=bool(shared)),
            attempts,
            settings.folder,
            is_clients_child=settings.is_clients_child,
        )
        add_WorkerServicer_to_server(service, server)
        add_fetch_to_server(service.fetch, server)
        add_WheelsServicer_to_server(WheelService(wheels), server)
        await server.start()
        expiring = asyncio.create_task(_expire_outputs(attempts))
        try:
            yield service
        finally:
            expiring.cancel()
            if isinstance(store, HandoverStore):  # while others can still fetch from here
                await store.hand_over(attempts.is_running)
            await service.say_goodbye()
            await server.stop(None)
            await service.detach()
            await channels.close()


async def _expire_outputs(attempts: Attempts) -> None:
    while True:
        await asyncio.to_thread(attempts.store.expire, attempts.jobs)
        await asyncio.sleep(LIMITS.housekeeping_s)
