"""Reads what a job's tasks printed."""

import codecs
import time
from collections.abc import Iterator
from contextlib import suppress

from cartwheel.client.rpc.master_client import MasterClient
from cartwheel.common.net.rpc import MasterUnreachable
from cartwheel.model.clock import AwakeClock
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.limits import LIMITS


def log_of(job: str, session: MasterClient, *, follow: bool) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    start, silence = 0, AwakeClock(LIMITS.stop_s)
    while True:
        try:
            data, is_over = session.read_log(job, start)
        except MasterUnreachable:
            if (
                not follow
                or not session.has_successors
                or silence.now() > session.policy.no_master_s
            ):
                raise
            with suppress(InvalidRequest):
                session.reconnect()
        else:
            start, silence = start + len(data), AwakeClock(LIMITS.stop_s)
            if text := decoder.decode(data, final=is_over):
                yield text
            if is_over or not follow:
                return
        time.sleep(LIMITS.heartbeat_s / 2)
