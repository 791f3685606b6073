"""Reads what a job's tasks printed."""

import codecs
import time
from collections.abc import Iterator
from contextlib import suppress

from cartwheel.client.session import Session
from cartwheel.cluster.rpc import MasterUnreachable
from cartwheel.model.failures import Refused
from cartwheel.model.limits import LIMITS


def log_of(job: str, session: Session, *, follow: bool) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    start, heard_at = 0, time.monotonic()
    while True:
        try:
            data, is_over = session.read_log(job, start)
        except MasterUnreachable:
            if (
                not follow
                or not session.has_successors
                or time.monotonic() - heard_at > LIMITS.no_master_s
            ):
                raise
            with suppress(Refused):
                session.reconnect()
        else:
            start, heard_at = start + len(data), time.monotonic()
            if text := decoder.decode(data, final=is_over):
                yield text
            if is_over or not follow:
                return
        time.sleep(LIMITS.heartbeat_s / 2)
