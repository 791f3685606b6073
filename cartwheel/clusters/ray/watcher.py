"""Asks the master on Ray, and then each of its successors, how its work stands."""

import time

from cartwheel.client.rpc.master_client import MasterClient
from cartwheel.common.discovery.interface import Member
from cartwheel.common.net.tls import ClusterKey
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.limits import LIMITS
from cartwheel.model.reporting.queries import ClusterStatus


class Watcher:
    def __init__(self, key: ClusterKey) -> None:
        self._key = key
        self._master: Member | None = None
        self._session: MasterClient | None = None
        self._has_answered, self._up_since = False, 0.0

    def status_of(self, master: Member) -> ClusterStatus | None:
        """Raises Refused if no master has ever answered, though one has been up for a while."""
        if self._session is None or master != self._master:
            self.close()
            self._master, self._session = master, MasterClient(master.address, self._key)
            self._up_since = time.monotonic()
        try:
            status = self._session.status()
        except InvalidRequest:
            if self._has_answered or time.monotonic() - self._up_since < LIMITS.stop_s:
                return None
            raise InvalidRequest(
                f"Cartwheel's master on Ray, at {master.address}, cannot be reached from here. "
                "A tunnel to Ray's own port is not enough: run this through `ray job submit`"
            ) from None
        self._has_answered = True
        return status

    def close(self) -> None:
        if self._session is not None:
            self._session.close()
