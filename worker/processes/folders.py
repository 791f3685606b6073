"""The working folder and the temporary folder of a task process."""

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
    """Keeps the two apart, so that the user can be warned of files written by a relative path."""

    def __init__(self, scratch: Path) -> None:
        # The working folder has a parent of its own, since a relative path may begin with `..`.
        self._parent = tempfile.mkdtemp(prefix="process-", dir=scratch)
        self.working = tempfile.mkdtemp(prefix="", dir=self._parent)
        self.temporary = tempfile.mkdtemp(prefix="temp-", dir=scratch)

    def left_files(self) -> tuple[str, ...]:
        """Return as many files as a warning names, and one more if there are more."""
        return tuple(itertools.islice(self._working_files(), LEFT_FILES_NAMED + 1))

    def remove(self) -> None:
        remove_folder(self._parent)
        remove_folder(self.temporary)

    def _working_files(self) -> Iterator[str]:
        # os.walk would list all of a large folder, after every task.
        pending = [self._parent]
        while pending:
            with suppress(OSError), os.scandir(pending.pop()) as listing:
                for entry in listing:
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    elif entry.name != SIDE_FILES:
                        yield os.path.relpath(entry.path, self.working)
