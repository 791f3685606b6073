"""Packages that the tests generate, an index that serves them, and plugins that report on them."""

import base64
import hashlib
import http.server
import shutil
import tarfile
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.support import build_backend

LOGIN = "reader:open-sesame"


def reporting(expression, *imports):
    """Return the source of a plugin whose one value is the expression."""
    statements = "".join(f"import {name}\n" for name in imports)
    return f"{statements}def Map(source, line): yield 'said', ({expression})\nReduce = None\n"


def header(*dependencies, more=""):
    lines = [f"dependencies = {list(dependencies)!r}", *more.splitlines()]
    return "# /// script\n" + "".join(f"# {line}\n" for line in lines) + "# ///\n"


def said(client, plugin, **options):
    Path("one line").write_text("x")
    return dict(client.submit(plugin, "one line", **options).results())["said"]


def write_project(folder, name, files, dependencies=(), more=""):
    folder = Path(folder)
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    shutil.copy(build_backend.__file__, folder / "backend.py")
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "{name}"\nversion = "1"\ndependencies = {list(dependencies)!r}\n'
        f'[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n{more}'
    )
    return folder


class Index:
    def __init__(self, folder):
        self.folder = folder
        self.requests = []
        folder.mkdir()

    def add(self, name, version, files=None, **options):
        files = {f"{name}.py": f"VERSION = {version!r}\n"} | (files or {})
        return build_backend.write_wheel(self.folder, name, version, files, **options)

    def add_source(self, name, files):
        with (
            tempfile.TemporaryDirectory() as work,
            tarfile.open(self.folder / f"{name}-1.tar.gz", "w:gz") as archive,
        ):
            archive.add(write_project(work, name, files), f"{name}-1")

    @contextmanager
    def served(self):
        """Yield the URL of an index that wants a password."""
        index = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                index.requests.append(self.path)
                body = index._page(self.path.strip("/").rpartition("/")[2])
                login = f"Basic {base64.b64encode(LOGIN.encode()).decode()}"
                allowed = self.headers["Authorization"] == login
                self.send_response(401 if not allowed else 200 if body else 404)
                self.send_header("Content-Type", "text/html")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

            do_HEAD = do_GET

            def log_message(self, *arguments):
                pass

        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            try:
                yield f"http://{LOGIN}@127.0.0.1:{server.server_port}/simple"
            finally:
                server.shutdown()

    def _page(self, name):
        if (self.folder / name).is_file():
            return (self.folder / name).read_bytes()
        return "".join(
            f'<a href="/files/{path.name}#sha256={sha256(path)}">{path.name}</a>'
            for path in self.folder.glob(f"{name}-*")
        ).encode()


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()
