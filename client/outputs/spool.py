"""Keeps the rows of a job that has no output, until they are printed or read by `results()`."""

import os
import shutil
import sys
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from cartwheel.common.home import own_folder
from cartwheel.common.storage.local_files import scratch_folder
from cartwheel.model.errors import CartwheelError


class _SpoolFolder:
    """The folder that a process's spools share, so that together they hold one descriptor."""

    def __init__(self, parent: Path) -> None:
        stack = ExitStack()
        self.path = stack.enter_context(scratch_folder(parent))
        weakref.finalize(self, stack.close)


_folders: "weakref.WeakValueDictionary[tuple[Path, int], _SpoolFolder]" = (
    weakref.WeakValueDictionary()
)


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must not remove what its parent still needs.
        path.unlink(missing_ok=True)


class Spool:
    """Rows that were streamed back, in a file that is removed with this object."""

    def __init__(self) -> None:
        # Where each named output begins in the file
        self.starts: dict[str, int] = {}
        self._size = 0

    @cached_property
    def _path(self) -> Path:
        parent = own_folder(None, "client") / "results"
        owner = os.getpid()
        self._folder = _folders.get((parent, owner)) or _SpoolFolder(parent)
        _folders[parent, owner] = self._folder
        path = self._folder.path / os.urandom(8).hex()
        weakref.finalize(self, _remove, path, owner)
        return path

    def clear(self) -> None:
        self.starts.clear()
        self._size = 0
        self.write(b"")

    def begin(self, output: str) -> None:
        self.starts[output] = self._size

    def write(self, rows: bytes) -> None:
        try:
            with self._path.open("ab" if self._size else "wb") as file:
                self._size += file.write(rows)
        except OSError as error:
            raise CartwheelError(
                f"cannot keep the results in CARTWHEEL_HOME ({error.strerror}). Name an output"
            ) from None

    def print(self) -> None:
        try:
            sys.stdout.flush()
            with self._path.open("rb") as file:
                if hasattr(sys.stdout, "buffer"):
                    shutil.copyfileobj(file, sys.stdout.buffer)
                else:  # A notebook's stdout takes only text.
                    sys.stdout.writelines(row.decode() for row in file)
            sys.stdout.flush()
        except OSError as error:
            # Python would try to flush the rest on exit, and print a traceback.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), sys.stdout.fileno())
            if not isinstance(error, BrokenPipeError):  # A reader such as `head` may stop early.
                raise CartwheelError(
                    f"cannot write the rows to stdout ({error.strerror})"
                ) from None

    def pairs(self, output: str) -> Iterator[tuple[Any, Any]]:
        # This loads the kernel, which the command line never needs.
        from cartwheel.engine.shuffle.run_file import read_pair_blocks

        with self._path.open("rb") as file:
            for pairs in read_pair_blocks(file, *self._span(output)):
                yield from pairs

    def copy(self, output: str, target: IO[bytes]) -> None:
        """Write an output's pairs as a run, whose index lets several tasks share them."""
        from cartwheel.engine.shuffle.run_file import RunWriter, read_blocks

        run = RunWriter(target)
        with self._path.open("rb") as file:
            for block in read_blocks(file, *self._span(output)):
                run.write_block(block)
        run.finish()

    def _span(self, output: str) -> tuple[int, int]:
        bounds = [*self.starts.values(), self._size]
        place = list(self.starts).index(output)
        return bounds[place], bounds[place + 1]
