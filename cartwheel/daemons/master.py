"""`cartwheel master` and `cartwheel worker`: the services, wired to their discovery."""

import asyncio
import os
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, field, replace

import structlog

from cartwheel.common.asyncio_tools import first_of
from cartwheel.common.discovery.interface import Discovery, Member, Role, Update
from cartwheel.common.metrics import serving_metrics
from cartwheel.common.net import rpc
from cartwheel.common.net.addresses import Address
from cartwheel.common.net.health import Health
from cartwheel.common.net.tls import ClusterKey, load_key
from cartwheel.common.process import allow_many_files, exit_soon, stop_signal
from cartwheel.common.storage.object_store import reason
from cartwheel.master.coordinator import Coordinator
from cartwheel.master.persistence.job_store import Superseded
from cartwheel.master.persistence.lease import ClusterLease
from cartwheel.master.persistence.store import Store
from cartwheel.master.service import serving_master
from cartwheel.master.views.metrics import metrics_of
from cartwheel.model.errors import CartwheelError, InvalidRequest
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.model.redaction import Secrets
from cartwheel.worker.server import WorkerSettings, serving_worker

log = structlog.get_logger()


async def run_master(
    discovery: Discovery,
    listen: Address,
    metrics: Address | None,
    place: str | None,
    policy: Policy,
) -> None:
    allow_many_files()
    master = _Master(discovery, listen, load_key(), Store(place), policy)
    loop = asyncio.get_running_loop()
    # Its threads register it, campaign for it, and tell it of workers. It can spare none of them.
    threading.excepthook = lambda fault: loop.call_soon_threadsafe(master.abort, fault.exc_value)
    try:
        await asyncio.to_thread(master.store.files.sizes, "epochs")
        with serving_metrics(metrics, "master", lambda: metrics_of(master.coordinator)):
            while not master.stop.is_set():
                with suppress(Superseded):
                    await master.stand_and_lead()
                with suppress(TimeoutError):
                    await asyncio.wait_for(master.stop.wait(), LIMITS.heartbeat_s)
    except OSError as error:
        shown = Secrets.hide_in_urls(master.store.files.location)
        raise InvalidRequest(f"cannot use the store {shown} ({reason(error)})") from None
    if master.is_aborted:
        raise CartwheelError("the master has broken down, for the reason given above")


@dataclass
class _Master:
    discovery: Discovery
    listen: Address
    key: ClusterKey
    store: Store
    policy: Policy
    stop: asyncio.Event = field(default_factory=stop_signal)
    # While it leads
    coordinator: Coordinator | None = None
    is_aborted: bool = False

    def abort(self, error: BaseException | None) -> None:
        log.error("the master has broken down", exc_info=error)
        self.is_aborted = True
        self.stop.set()
        exit_soon()

    async def stand_and_lead(self) -> None:
        """Returns when another has taken over."""
        loop, elected, deposed = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

        def on_lead(leads: bool) -> None:
            if not leads and not elected.is_set():
                log.info("standing by while another master leads")
            else:
                (elected if leads else deposed).set()

        standby, port = rpc.server(str(self.listen), self.key, self.policy)
        await Health(standby).stop_serving()
        await standby.start()
        myself = _myself(listening := self.listen._replace(port=port), self.key)
        with self.discovery.announcing(
            "master", myself, listening, lambda leads: loop.call_soon_threadsafe(on_lead, leads)
        ) as update:
            await first_of(elected, self.stop)
            await standby.stop(None)
            if not self.stop.is_set():
                await self._lead(myself, update, deposed)

    async def _lead(self, myself: Member, update: Update, deposed: asyncio.Event) -> None:
        Health(server := rpc.server(myself.address, self.key, self.policy)[0])
        lease = await asyncio.to_thread(ClusterLease, self.store.files)
        async with serving_master(server, self.store, lease, self.key, self.policy) as coordinator:
            with _watching(self.discovery, "worker", coordinator.connections.offer):
                self.coordinator = coordinator
                update(replace(myself, epoch=lease.epoch))
                log.info("master up", address=myself.address, epoch=lease.epoch)
                await first_of(self.stop, deposed, coordinator.superseded, coordinator.broken)
                self.coordinator = None
                if coordinator.broken.is_set():
                    exit_soon()
        if not self.stop.is_set():
            log.warning("a later master has taken over", epoch=lease.epoch)


async def run_worker(
    discovery: Discovery,
    listen: Address,
    metrics: Address | None,
    settings: WorkerSettings,
    drain_s: float,
) -> None:
    allow_many_files()
    key, stop = load_key(), stop_signal()
    server, port = rpc.server(str(listen), key, settings.policy)
    listening = listen._replace(port=port)

    def check_keys(masters: list[Member]) -> None:
        if masters and all(master.fingerprint != key.fingerprint for master in masters):
            log.error(
                "refused: the master has another cluster key. Copy it here, and restart",
                master=masters[0].address,
                key=str(key.path),
            )

    health = Health(server)
    async with serving_worker(server, settings, key) as worker, AsyncExitStack() as stack:
        stack.enter_context(serving_metrics(metrics, "worker", worker.metrics))
        with (
            _watching(discovery, "master", check_keys),
            discovery.announcing("worker", _myself(listening, key), listening),
        ):
            log.info("worker up", address=str(listening), slots=settings.slots)
            await stop.wait()
        await health.stop_serving()
        stop.clear()  # a second signal ends the draining
        waits = [asyncio.create_task(work) for work in (worker.drain(), stop.wait())]
        await asyncio.wait(waits, timeout=drain_s, return_when=asyncio.FIRST_COMPLETED)


def _watching(
    discovery: Discovery, role: Role, on_change: Callable[[list[Member]], None]
) -> AbstractContextManager[None]:
    loop = asyncio.get_running_loop()
    return discovery.watching(role, lambda members: loop.call_soon_threadsafe(on_change, members))


def _myself(listening: Address, key: ClusterKey) -> Member:
    name = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
    return Member(name, str(listening), key.fingerprint)
