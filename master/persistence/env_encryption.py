"""Encrypts a job's `--env` values in its journal, since whoever reads a store must not get them.

The entries that hold the job's keys, rows and counters are encrypted too, as a value may be there.
"""

import base64
import hashlib
import json
import os
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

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


def encrypt_env(request: JobRequest, at: float, key: ClusterKey | None) -> Submitted:
    if not request.environment.env:
        return Submitted(request, at)
    token = cipher_for(key).encrypt(json.dumps(request.environment.env).encode())
    return Submitted(without_env_values(request), at, token)


def decrypt_env(entry: Submitted, key: ClusterKey | None) -> Submitted:
    if not entry.encrypted_env:
        return entry
    from cryptography.fernet import InvalidToken

    try:
        env = json.loads(cipher_for(key).decrypt(entry.encrypted_env))
    except InvalidToken:
        raise InvalidRequest(
            "the job's --env values were stored under another key. Submit again"
        ) from None
    return Submitted(_with_env(entry.request, env), entry.at)


def encrypt_entry(entry: Entry, request: JobRequest, key: ClusterKey | None) -> Entry:
    if not request.environment.env:
        return entry
    return EncryptedEntry(cipher_for(key).encrypt(wire.encode(entry)).decode())


def decrypt_entries(entries: list[object], key: ClusterKey | None) -> list[object]:
    """Decrypt what this key can. Under another key, `decrypt_env` raises the error."""
    if not any(isinstance(entry, EncryptedEntry) for entry in entries):
        return entries
    from cryptography.fernet import InvalidToken

    cipher = cipher_for(key)
    found = list(entries)
    for place, entry in enumerate(entries):
        if isinstance(entry, EncryptedEntry):
            with suppress(InvalidToken):
                found[place] = decode_stored(cipher.decrypt(entry.token), object)
    return found


def without_env_values(request: JobRequest) -> JobRequest:
    return _with_env(request, dict.fromkeys(request.environment.env, ""))


def _with_env(request: JobRequest, env: dict[str, str]) -> JobRequest:
    return replace(request, environment=replace(request.environment, env=env))


def cipher_for(key: ClusterKey | None) -> "Fernet":
    from cryptography.fernet import Fernet

    if key is None and not (home() / "local.key").exists():  # `local` has no cluster key
        with suppress(FileExistsError):
            write_whole(home() / "local.key", os.urandom(32), replace=False)
    secret = key.private_key if key else (home() / "local.key").read_bytes()
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(b"journal" + secret).digest()))
