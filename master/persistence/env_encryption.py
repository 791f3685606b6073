"""A journal must bring back a job's `--env` values, but whoever can read a store must not.

That goes for the entries too that hold the job's keys, rows and counters, where a value may be.
"""

import base64
import hashlib
import json
import os
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from cartwheel.common.home import home
from cartwheel.common.net.tls import ClusterKey
from cartwheel.common.storage.local_files import write_whole
from cartwheel.model import wire
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.request import JobRequest
from cartwheel.model.journal import EncryptedEntry, Entry, Submitted
from cartwheel.model.migrations import decode_stored

if TYPE_CHECKING:
    from cryptography.fernet import Fernet


def sealed(request: JobRequest, at: float, key: ClusterKey | None) -> Submitted:
    if not (env := request.environment.env):
        return Submitted(request, at)
    return Submitted(
        with_env(request, dict.fromkeys(env, "")),
        at,
        cipher_for(key).encrypt(json.dumps(env).encode()),
    )


def unsealed(entry: Submitted, key: ClusterKey | None) -> Submitted:
    if not entry.encrypted_env:
        return entry
    from cryptography.fernet import InvalidToken

    try:
        env = json.loads(cipher_for(key).decrypt(entry.encrypted_env))
    except InvalidToken:
        raise InvalidRequest(
            "the job's --env values were stored under another key. Submit again"
        ) from None
    return Submitted(with_env(entry.request, env), entry.at)


def sealed_entry(entry: Entry, request: JobRequest, key: ClusterKey | None) -> Entry:
    if not request.environment.env:
        return entry
    return EncryptedEntry(cipher_for(key).encrypt(wire.encode(entry)).decode())


def opened(entries: list[Entry], key: ClusterKey | None) -> list[Entry]:
    """Under another key they stay sealed, and `unsealed` says so."""
    if not any(isinstance(entry, EncryptedEntry) for entry in entries):
        return entries
    from cryptography.fernet import InvalidToken

    cipher, found = cipher_for(key), list(entries)
    for place, entry in enumerate(entries):
        if isinstance(entry, EncryptedEntry):
            with suppress(InvalidToken):
                found[place] = cast(Entry, decode_stored(cipher.decrypt(entry.token), object))
    return found


def with_env(request: JobRequest, env: dict[str, str]) -> JobRequest:
    return replace(request, environment=replace(request.environment, env=env))


def cipher_for(key: ClusterKey | None) -> "Fernet":
    from cryptography.fernet import Fernet

    if key is None and not (home() / "local.key").exists():  # `local` has no cluster key
        with suppress(FileExistsError):
            write_whole(home() / "local.key", os.urandom(32), replace=False)
    secret = key.private_key if key else (home() / "local.key").read_bytes()
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(b"journal" + secret).digest()))
