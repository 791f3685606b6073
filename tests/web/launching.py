"""A UI in the test's own process, whose master can be taken away, and a plugin to launch there."""

import threading
from contextlib import contextmanager

from werkzeug.serving import make_server

from cartwheel.client.cluster import Cluster
from cartwheel.common.net.rpc import MasterUnreachable
from cartwheel.web.app import create_app
from tests.web.site import Site

ECHO = '''
"""Gives each line with its `source`."""
from pathlib import Path
from typing import Literal

def Map(
    source, line, *, times: int = 1, note: str = "", extra: Path | None = None,
    tags: list[Literal["a", "b,c"]] = ("a",),
):
    assert line != "bad"
    yield source, " ".join([line] * times + [note, *tags, extra.read_text() if extra else ""])

Reduce = None
'''


class Unreliable(Cluster):
    name = "unreliable"
    is_down = False

    def __init__(self, cluster):
        self._cluster = cluster

    def master(self, job=None):
        if self.is_down:
            raise MasterUnreachable("the master does not answer")
        return self._cluster.master(job)


@contextmanager
def site_on(cluster):
    app, token = create_app(cluster)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield Site(f"http://127.0.0.1:{server.port}/?token={token}")
    finally:
        server.shutdown()
