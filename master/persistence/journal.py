"""A job's journal, in the store.

Each master that takes the job on begins a new *life* of it, with a file of its own:

    cartwheel journal VERSION
    CRC-32 JSON        one line for each entry

It claims that life by creating LIFE.start, which says how many entries came before. So whatever an
earlier master appends afterwards counts for nothing. A damaged entry ends its file: everything up
to there is still a state that the job was in. One that is whole but unknown is refused.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from zlib import crc32

from cartwheel.common.storage.backends import Storage
from cartwheel.master.persistence.appender import Appender
from cartwheel.model import wire
from cartwheel.model.errors import InvalidRequest, too_new
from cartwheel.model.journal import JOURNAL_VERSION, Entry
from cartwheel.model.migrations import decode_stored
from cartwheel.model.reporting.history import from_a_later_version

_HEADER = b"cartwheel journal %d\n"


def encode_entry(entry: Entry) -> bytes:
    data = wire.encode(entry)
    return b"%08x %b\n" % (crc32(data), data)


def decode_entries(data: bytes, name: str) -> list[Entry]:
    header, *lines = data.split(b"\n")
    if not (found := re.fullmatch(rb"cartwheel journal (\d{1,9})", header)):
        return []
    if int(found[1]) > JOURNAL_VERSION:
        raise too_new(f"the journal {name}", int(found[1]), JOURNAL_VERSION)
    whole = takewhile(lambda line: line[:9] == b"%08x " % crc32(line[9:]), lines[:-1])
    with refusing_unknown_entries(name, int(found[1])):
        return [as_entry(decode_stored(line[9:], object)) for line in whole]


def as_entry(item: object) -> Entry:
    if not isinstance(item, Entry):
        raise wire.UnknownMessage(f"an entry of the kind {type(item).__name__!r}")
    return item


@contextmanager
def refusing_unknown_entries(name: str, version: int) -> Iterator[None]:
    try:
        yield
    except wire.BadMessage as error:
        unknown = error if isinstance(error, wire.UnknownMessage) else "a form of entry"
        raise from_a_later_version(f"the journal {name}", version, unknown) from None


def read_journal(storage: Storage, folder: str) -> tuple[list[Entry], int]:
    """Its entries, and the number of its next life."""
    names = storage.sizes(folder)
    lives = sorted({int(name.removesuffix(".start")) for name in names})
    entries: list[Entry] = []
    for incarnation in lives:
        if f"{incarnation}.start" in names:
            if (before := int(storage.read(f"{folder}/{incarnation}.start").split()[0])) > len(
                entries
            ):
                continue  # it builds on entries that have been damaged since
            del entries[before:]
        entries += decode_entries(storage.read_appended(f"{folder}/{incarnation}"), folder)
    return entries, max(lives, default=-1) + 1


def claim_incarnation(
    storage: Storage, folder: str, incarnation: int, entries_before: int, mark: str
) -> None:
    try:
        storage.write(
            f"{folder}/{incarnation}.start", f"{entries_before} {mark}\n".encode(), replace=False
        )
    except FileExistsError:
        raise InvalidRequest("another master has just taken on this job") from None


class Journal(Appender):
    def __init__(self, storage: Storage, folder: str, incarnation: int) -> None:
        super().__init__(storage, f"{folder}/{incarnation}")
        self.incarnation = incarnation
        self.add(_HEADER % JOURNAL_VERSION)

    def record(self, entry: Entry) -> None:
        self.add(encode_entry(entry))
