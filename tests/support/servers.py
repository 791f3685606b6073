"""An S3 server and a web server, on loopback."""

import os
import re
import sys
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.processes import Daemon


def s3_environment(port):
    """Return the variables that keep S3 clients away from real credentials and real endpoints."""
    return {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "no_proxy": ",".join(filter(None, [os.environ.get("no_proxy"), "127.0.0.1"])),
    }


def start_s3(port, log):
    command = [sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={port}"]
    server = Daemon(command, log, MOTO_S3_DEFAULT_MAX_KEYS="7")  # so that listings have pages
    server.says("Running on")
    return server


class Bucket:
    def __init__(self, name):
        import boto3

        self._client = boto3.client("s3")
        self._name = name
        self.url = f"s3://{name}"
        self._client.create_bucket(Bucket=name)

    def put(self, key, data):
        self._client.put_object(Bucket=self._name, Key=key, Body=data)
        return f"{self.url}/{key}"

    def contents(self):
        pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self._name)
        keys = [entry["Key"] for page in pages for entry in page.get("Contents", ())]
        return {k: self._client.get_object(Bucket=self._name, Key=k)["Body"].read() for k in keys}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        fault = site.faults.pop(0) if site.faults else None
        whole = site.files.get(self.path.partition("?")[0])
        if whole is None or fault == "busy":
            return self.send_error(503 if fault == "busy" else 404)
        asked = site.has_ranges and re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        body = whole[int(asked[1]) : int(asked[2]) + 1] if asked else whole
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {asked[1]}-{asked[2]}/{len(whole)}")
        self.send_header("ETag", f'"{zlib.crc32(whole)}"')
        if fault != "short and silent":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body[: len(body) // 2] if fault else body)

    def log_message(self, *arguments):
        """Log nothing."""


@contextmanager
def web_site():
    """Serve `files` by path. Each of the next requests meets the next of `faults`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as site:
        site.files = {}
        site.faults = []
        site.has_ranges = True
        site.url = f"http://127.0.0.1:{site.server_port}"
        site.handle_error = lambda request, address: None  # a probe hangs up early
        threading.Thread(target=site.serve_forever, args=[0.02], daemon=True).start()
        yield site
        site.shutdown()
