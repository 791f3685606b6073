import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tools import ROOT

PLUGIN = ROOT / "plugins" / "fetch.py"
RATE = 36
# A busy machine bunches requests on their way, so the job asks for less, as the cookbook advises.
ASKED_RATE = 30
PAGES = {f"/{number}": f"Página {number}" for number in range(60)}
FAULTS = {"/3": ["busy"], "/10": ["cut short"], "/31": ["busy", "cut short"], "/40": ["too many"]}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        fault = self.server.admit(self.path)
        status = {"busy": 503, "too many": 429}.get(fault, 200 if self.path in PAGES else 404)
        body = (PAGES[self.path] if status == 200 else "No").encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:3] if fault == "cut short" else body)

    def log_message(self, *arguments):
        """Log nothing."""


class Site(ThreadingHTTPServer):
    """Refuses what is over its rate. The first requests for a path meet that path's faults."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = Counter()
        self.most_in_a_second = 0
        self._last_second = []
        self._lock = threading.Lock()

    def admit(self, path):
        """Count a request, and return its fault, if it has one."""
        with self._lock:
            now = time.monotonic()
            self._last_second = [*(at for at in self._last_second if at > now - 1), now]
            self.most_in_a_second = max(self.most_in_a_second, len(self._last_second))
            faults = FAULTS.get(path, [])[self.requests[path] :]
            self.requests[path] += 1
            return "too many" if len(self._last_second) > RATE else next(iter(faults), None)


@pytest.fixture
def site():
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=[0.02], daemon=True).start()
        yield site
        site.shutdown()


@pytest.mark.parametrize(
    "client", ["inline", pytest.param("consul", marks=pytest.mark.install)], indirect=True
)
def test_every_page_arrives_within_the_sites_rate(client, write, site):
    paths = [*PAGES, "/missing"]
    urls = write("urls", "\n\n".join(site.url + path for path in paths))
    summary = client.submit(PLUGIN, urls, params={"rate": ASKED_RATE}, maps=2)

    expected = [(site.url + path, (200, text)) for path, text in PAGES.items()]
    assert list(summary.results()) == [*expected, (f"{site.url}/missing", (404, "No"))]
    assert site.most_in_a_second <= RATE
    assert site.requests == {path: 1 + len(FAULTS.get(path, [])) for path in paths}
