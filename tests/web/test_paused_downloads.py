"""A download that is paused keeps a thread of the server busy."""

from contextlib import ExitStack

import requests

from tests.web.results import job_writing
from tests.web.serving import link_of_ui


def test_pages_load_while_many_downloads_are_paused(shared_cluster, consul):
    # More than the server and the sockets between them can buffer
    rows = [{"text": "x" * 1_000_000}] * 40
    job = job_writing(consul, rows, output="out/", format="jsonl").job_id
    with link_of_ui(shared_cluster) as link, requests.Session() as visitor, ExitStack() as paused:
        url = link.partition("/?")[0]
        visitor.trust_env = False
        visitor.get(link)
        for _ in range(17):
            download = visitor.get(f"{url}/jobs/{job}/result", stream=True, timeout=60)
            assert paused.enter_context(download).ok
        assert job in visitor.get(url, timeout=60).text
