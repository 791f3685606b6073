"""The folders of a task process. Both go when it does."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cartwheel.common.storage.local_files import remove_folder
from cartwheel.model.execution.results import LEFT_FILES_NAMED
from cartwheel.model.job.request import SIDE_FILES


class ProcessFolders:
    """Apart, since nobody misses a temporary file, but one written by a relative path may be."""

    def __init__(self, scratch: Path) -> None:
        # A relative path may begin with .. too.
        self._around = tempfile.mkdtemp(prefix="process-", dir=scratch)
        self.working = tempfile.mkdtemp(prefix="", dir=self._around)
        self.temporary = tempfile.mkdtemp(prefix="temp-", dir=scratch)

    def left_files(self) -> tuple[str, ...]:
        """A few, and one more if there are more."""
        return tuple(itertools.islice(self._working_files(), LEFT_FILES_NAMED + 1))

    def remove(self) -> None:
        remove_folder(self._around)
        remove_folder(self.temporary)

    def _working_files(self) -> Iterator[str]:
        """Not os.walk, which would list all of a large folder after every task."""
        pending = [self._around]
        while pending:
            with suppress(OSError), os.scandir(pending.pop()) as listing:
                for entry in listing:
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    elif entry.name != SIDE_FILES:
                        yield os.path.relpath(entry.path, self.working)
