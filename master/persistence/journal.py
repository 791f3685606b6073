"""Reads and writes a job's journal in the store.

Each master that takes the job on begins a new incarnation of it, with a file of its own:

    cartwheel journal VERSION
    CRC-32 JSON        one line for each entry

It claims incarnation N by creating N.start, which says how many entries came before. So whatever an
earlier master appends afterwards counts for nothing. A damaged entry ends its file: everything up
to there is still a state that the job was in. An entry that is whole but unknown is refused.
"""

import re
from collections.abc import Callable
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

# Replaces the encrypted ones among a file's entries by what they hold
Decrypt = Callable[[list[object]], list[object]]


def encode_entry(entry: Entry) -> bytes:
    data = wire.encode(entry)
    return b"%08x %b\n" % (crc32(data), data)


def decode_entries(data: bytes, name: str, decrypt: Decrypt = list) -> list[Entry]:
    header, *lines = data.split(b"\n")
    found = re.fullmatch(rb"cartwheel journal (\d{1,9})", header)
    if not found:
        return []
    version = int(found[1])
    if version > JOURNAL_VERSION:
        raise too_new(f"the journal {name}", version, JOURNAL_VERSION)
    whole = takewhile(lambda line: line[:9] == b"%08x " % crc32(line[9:]), lines[:-1])
    try:
        items = decrypt([decode_stored(line[9:], object) for line in whole])
        return list(map(_as_entry, items))
    except wire.BadMessage as error:
        unknown = error if isinstance(error, wire.UnknownMessage) else "a form of entry"
        raise from_a_later_version(f"the journal {name}", version, unknown) from None


def _as_entry(item: object) -> Entry:
    if not isinstance(item, Entry):
        raise wire.UnknownMessage(f"an entry of the kind {type(item).__name__!r}")
    return item


def read_journal(storage: Storage, folder: str, decrypt: Decrypt = list) -> tuple[list[Entry], int]:
    """Return the journal's entries, and the number of its next incarnation."""
    names = storage.sizes(folder)
    incarnations = sorted({int(name.removesuffix(".start")) for name in names})
    entries: list[Entry] = []
    for incarnation in incarnations:
        if f"{incarnation}.start" in names:
            before = int(storage.read(f"{folder}/{incarnation}.start").split()[0])
            if before > len(entries):
                continue  # it builds on entries that have been damaged since
            del entries[before:]
        entries += decode_entries(storage.read_appended(f"{folder}/{incarnation}"), folder, decrypt)
    return entries, max(incarnations, default=-1) + 1


def claim_incarnation(
    storage: Storage, folder: str, incarnation: int, entries_before: int, claimant: str
) -> None:
    claim = f"{entries_before} {claimant}\n".encode()
    try:
        storage.write(f"{folder}/{incarnation}.start", claim, replace=False)
    except FileExistsError:
        raise InvalidRequest("another master has just taken on this job") from None


class Journal(Appender):
    def __init__(self, storage: Storage, folder: str, incarnation: int) -> None:
        super().__init__(storage, f"{folder}/{incarnation}")
        self.add(_HEADER % JOURNAL_VERSION)

    def record(self, entry: Entry) -> None:
        self.add(encode_entry(entry))
