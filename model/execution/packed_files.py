"""A part of an output in the format `files`, which its committer unpacks.

It has the files' contents end to end, then an index, then a FOOTER. For each file in turn, the
index has its size, its checksum, and the length and UTF-8 of its name.
"""

import struct
from collections.abc import Iterator

# The size and checksum of the index
FOOTER = struct.Struct("<QI")
_ENTRY = struct.Struct("<QIH")


def index_entry(name: str, size: int, checksum: int) -> bytes:
    encoded = name.encode()
    return _ENTRY.pack(size, checksum, len(encoded)) + encoded


def entries_in(index: bytes) -> Iterator[tuple[str, int, int]]:
    """Yield each file's name, size and checksum."""
    end = 0
    while end < len(index):
        size, checksum, length = _ENTRY.unpack_from(index, end)
        end += _ENTRY.size + length
        yield index[end - length : end].decode(), size, checksum
