"""Keeps what is large out of a stage's program, which travels with every task and in the journal.

A closure is a pickled function with the variables that it uses, or a list that Flow returned. It
lies in a file named by its digest, beside the outputs of the job's attempts.
"""

import hashlib
import io
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cartwheel.engine.stable_names import reduce_by_stable_name
from cartwheel.model.execution.failures import Crash, TaskFailureError
from cartwheel.model.execution.plan import closure_file
from cartwheel.model.limits import LIMITS


class ProgramWriter:
    """Pickles one round's programs, and writes each closure that they share only once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._digests: dict[bytes, str] = {}

    def pickled(self, program: object) -> tuple[bytes, tuple[str, ...]]:
        """Return the pickled program, and the digests of its closures."""
        file = io.BytesIO()
        pickler = _ProgramPickler(file, self._digest_of)
        pickler.dump(program)
        return file.getvalue(), tuple(pickler.used)

    def _digest_of(self, closure: bytes) -> str:
        if closure not in self._digests:
            digest = self._digests[closure] = hashlib.sha256(closure).hexdigest()
            path = self._folder / closure_file(digest)
            draft = path.with_name(f"{path.name}-{os.getpid()}")
            draft.write_bytes(closure)
            draft.replace(path)
        return self._digests[closure]


def load_program(program: bytes, folder: Path) -> Any:
    return _ProgramUnpickler(program, folder).load()


class _ProgramPickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, digest_of: Callable[[bytes], str]) -> None:
        super().__init__(file)
        self._digest_of = digest_of
        self.used: dict[str, None] = {}

    def reducer_override(self, item: object) -> Any:
        return reduce_by_stable_name(item) or NotImplemented

    def persistent_id(self, item: object) -> str | None:
        if type(item) is not bytes or len(item) <= LIMITS.inline_closure_bytes:
            return None
        digest = self._digest_of(item)
        self.used[digest] = None
        return digest


class _ProgramUnpickler(pickle.Unpickler):
    def __init__(self, program: bytes, folder: Path) -> None:
        super().__init__(io.BytesIO(program))
        self._folder = folder

    def persistent_load(self, digest: str) -> bytes:
        try:
            return (self._folder / closure_file(digest)).read_bytes()
        except FileNotFoundError:
            raise TaskFailureError(Crash("its worker no longer has its functions")) from None
