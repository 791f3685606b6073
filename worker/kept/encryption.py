"""Encrypts the kept work of a job that has `--env` values, since its pairs may hold one.

The key is made of the values themselves, so any worker that is given the same ones can read it.
"""

import functools
import hashlib
import io
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

from cartwheel.model.limits import LIMITS

_NONCE_BYTES = 16


@dataclass(frozen=True)
class EnvKey:
    # Tells these values from others. It is never stored.
    id: str
    _secret: bytes

    def encrypt(self, source: BinaryIO, target: BinaryIO) -> None:
        nonce = os.urandom(_NONCE_BYTES)
        target.write(nonce)
        self._copy(source, target, nonce)

    def decrypt(self, source: BinaryIO, target: BinaryIO) -> None:
        """Damage goes unnoticed here. The checksum of what comes out shows it."""
        self._copy(source, target, source.read(_NONCE_BYTES).ljust(_NONCE_BYTES))

    def _copy(self, source: BinaryIO, target: BinaryIO, nonce: bytes) -> None:
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

        stream = Cipher(algorithms.AES(self._secret), modes.CTR(nonce)).encryptor()
        while data := source.read(LIMITS.chunk_bytes):
            target.write(stream.update(data))


def applied(step: Callable[[BinaryIO, BinaryIO], Any], data: bytes) -> bytes:
    """Return the data encrypted or decrypted."""
    target = io.BytesIO()
    step(io.BytesIO(data), target)
    return target.getvalue()


def key_for(env: dict[str, str]) -> EnvKey | None:
    return _derived(json.dumps(env, sort_keys=True)) if env else None


@functools.lru_cache(32)
def _derived(values: str) -> EnvKey:
    """This is slow on purpose, or whoever reads the place could try many guesses at a value."""
    both = hashlib.scrypt(values.encode(), salt=b"cartwheel kept work", n=1 << 14, r=8, p=1)
    return EnvKey(both[:16].hex(), both[32:])
