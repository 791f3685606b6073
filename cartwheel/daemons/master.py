"""`cartwheel master`: stands by until it is elected, and leads until another takes over."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass, field, replace

import structlog

from cartwheel.common.asyncio_tools import first_of, is_set_within
from cartwheel.common.discovery.interface import (
    Discovery,
    Member,
    Reannounce,
    this_process,
    watching_on_loop,
)
from cartwheel.common.metrics import serving_metrics
from cartwheel.common.net import rpc
from cartwheel.common.net.addresses import Address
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
    # Threads register it, campaign for it and tell it of workers, so it must stop if one dies.
    threading.excepthook = lambda fault: loop.call_soon_threadsafe(master.abort, fault.exc_value)
    try:
        await asyncio.to_thread(master.store.files.sizes, "epochs")
        with serving_metrics(metrics, "master", lambda: metrics_of(master.coordinator)):
            while not master.stop.is_set():
                with suppress(Superseded):
                    await master.stand_and_lead()
                await is_set_within(master.stop, LIMITS.heartbeat_s)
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
    # None unless it leads
    coordinator: Coordinator | None = None
    is_aborted: bool = False

    def abort(self, error: BaseException | None) -> None:
        log.error("the master has broken down", exc_info=error)
        self.is_aborted = True
        self.stop.set()
        exit_soon()

    async def stand_and_lead(self) -> None:
        """Wait to be elected, and lead. Return when it is stopped, or another has taken over."""
        loop = asyncio.get_running_loop()
        elected = asyncio.Event()
        deposed = asyncio.Event()

        def on_lead(leads: bool) -> None:
            if leads:
                elected.set()
            elif elected.is_set():
                deposed.set()
            else:
                log.info("standing by while another master leads")

        standby, port = rpc.server(str(self.listen), self.key, self.policy)
        stop_serving = rpc.add_health_service(standby)
        await stop_serving()
        await standby.start()
        listening = self.listen._replace(port=port)
        myself = this_process(listening, self.key.fingerprint)
        with self.discovery.announcing(
            "master", myself, listening, lambda leads: loop.call_soon_threadsafe(on_lead, leads)
        ) as reannounce:
            await first_of(elected, self.stop)
            await standby.stop(None)
            if not self.stop.is_set():
                await self._lead(myself, reannounce, deposed)

    async def _lead(self, myself: Member, reannounce: Reannounce, deposed: asyncio.Event) -> None:
        server, _ = rpc.server(myself.address, self.key, self.policy)
        rpc.add_health_service(server)
        lease = await asyncio.to_thread(ClusterLease, self.store.files)
        async with serving_master(server, self.store, lease, self.key, self.policy) as coordinator:
            with watching_on_loop(self.discovery, "worker", coordinator.connections.offer):
                self.coordinator = coordinator
                reannounce(replace(myself, epoch=lease.epoch))
                log.info("master up", address=myself.address, epoch=lease.epoch)
                await first_of(self.stop, deposed, coordinator.superseded, coordinator.broken)
                self.coordinator = None
                if coordinator.broken.is_set():
                    exit_soon()
        if not self.stop.is_set():
            log.warning("a later master has taken over", epoch=lease.epoch)
