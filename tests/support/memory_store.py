"""An object store in memory, at heap:// URLs, for tests that make thousands of requests.

As on S3, there are no folders, a write is atomic, and an object's version is a hash of its bytes.
"""

import hashlib
import io
from pathlib import Path
from typing import ClassVar

import fsspec


class MemoryStore(fsspec.AbstractFileSystem):
    protocol = "heap"
    objects: ClassVar[dict[str, bytes]] = {}

    def info(self, path):
        return _info(self.cat_file(path))

    def find(self, path, detail):
        found = self.objects.copy()  # other threads may be writing
        return {name: _info(data) for name, data in found.items() if name.startswith(f"{path}/")}

    def cat_file(self, path, start=None, end=None):
        try:
            return self.objects[self._strip_protocol(path)][start:end]
        except KeyError:
            raise FileNotFoundError(path) from None

    def pipe_file(self, path, data, mode="overwrite"):
        assert mode == "overwrite"
        self.objects[self._strip_protocol(path)] = data

    def put_file(self, file, path):
        self.objects[path] = Path(file).read_bytes()

    def ls(self, path):
        return list(self.find(self._strip_protocol(path), detail=True))

    def cp_file(self, source, target):
        self.objects[target] = self.cat_file(source)

    def rm_file(self, path):
        self.objects.pop(self._strip_protocol(path), None)

    def open(self, path, mode, autocommit):
        return _Upload(path)


class _Upload(io.BytesIO):
    def __init__(self, path):
        self._path = path

    def close(self):
        """Keep the bytes for `commit`."""

    def commit(self):
        MemoryStore.objects[self._path] = self.getvalue()

    def discard(self):
        """Nothing has been stored yet."""


def _info(data):
    return {"type": "file", "size": len(data), "ETag": hashlib.sha256(data).hexdigest()}


def empty_bucket():
    """Return a bucket's URL, and a function that gives its objects by name."""
    fsspec.register_implementation(MemoryStore.protocol, MemoryStore)
    MemoryStore.objects.clear()
    return "heap://bucket", lambda: {
        name.removeprefix("bucket/"): data for name, data in MemoryStore.objects.items()
    }
