"""Committers of one output take turns, and none can keep the others waiting for ever.

The one whose turn it is has a ticket in a hidden folder beside the output. The ticket names its
draft, which any rival may close. So a committer that is killed or frozen loses its turn, and can
change nothing when it wakes.
"""

import hashlib
import os
import random
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

from cartwheel.model.job.outputs import STAGING_PREFIX
from cartwheel.model.limits import Policy

_FIRST_PAUSE_S = 0.02
_LONGEST_PAUSE_S = 1


class Ticket(NamedTuple):
    """A draft's claim to the turn. `extra_s` lengthens the turn, for a large output."""

    job: str
    draft: str
    extra_s: int
    serial: str

    @classmethod
    def new(cls, job: str, draft: str, extra_s: int = 0) -> Self:
        return cls(job, draft, extra_s, os.urandom(4).hex())

    @classmethod
    def named(cls, name: str) -> Self:
        try:
            job, draft, extra_s, serial = name.split("_")
            return cls(job, draft, int(extra_s), serial)
        except ValueError:
            raise OSError(f"{name} is in Cartwheel's hidden folder beside it") from None

    def __str__(self) -> str:
        return "_".join(map(str, self))


def turn_folder(output_name: str) -> str:
    """Name the folder of an output's tickets. Case is ignored, as it is on some disks."""
    digest = hashlib.sha256(os.fsencode(output_name.casefold())).hexdigest()
    return f"{STAGING_PREFIX}turn-{digest[:16]}"


def wait_for_turn(
    take: Callable[[], Ticket | None],
    holders: Callable[[], Iterable[Ticket]],
    evict: Callable[[Ticket], None],
    policy: Policy,
) -> Ticket:
    """Call `take` until it succeeds, and evict the holders that keep the turn for too long."""
    first_seen: dict[Ticket, float] = {}
    pause_s = _FIRST_PAUSE_S
    while True:
        if not first_seen and (taken := take()):
            return taken
        time.sleep(random.uniform(0, pause_s))  # or two that have collided would do so again
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        now = time.monotonic()
        first_seen = {ticket: first_seen.get(ticket, time.monotonic()) for ticket in holders()}
        for ticket, since in first_seen.items():
            if now - since > policy.commit_turn_s + ticket.extra_s:
                evict(ticket)
