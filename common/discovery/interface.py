"""Who says that they belong to the cluster. Only the TLS handshake proves it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from cartwheel.common.net.addresses import Address

Role = Literal["master", "worker"]


@dataclass(frozen=True)
class Member:
    """`fingerprint` is that of the member's cluster key. Only a leading master has an `epoch`."""

    name: str
    address: str
    fingerprint: str | None = None
    epoch: int = 0


Update = Callable[[Member], None]


class Discovery(Protocol):
    """Its callbacks come from another thread."""

    def watching(
        self, role: Role, on_change: Callable[[list[Member]], object]
    ) -> AbstractContextManager[None]:
        """Call `on_change` with each new list of healthy members."""

    def announcing(
        self,
        role: Role,
        member: Member,
        listening: Address,
        on_lead: Callable[[bool], object] | None = None,
    ) -> AbstractContextManager[Update]:
        """Keep the member known. With `on_lead` it stands for leader, and is told if it is."""
