"""The format that hands the user's code each file itself, for libraries that want a path."""

import os
import shutil
import stat
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from cartwheel.engine.read_only import LENT_FOLDER, lend_input
from cartwheel.engine.readers.base import InputFormat, ReadContext
from cartwheel.model.job.inputs import InputFile, is_web, path_in
from cartwheel.model.limits import LIMITS

_NAME_BYTES = 255


@dataclass(frozen=True)
class Paths(InputFormat):
    """Each file is one record: a local, read-only `Path`, which lasts until its call has ended.

    The file may have any size, and is as it was stored, with its name and any compression.
    """

    unit = ""
    has_one_record_a_file = True

    def costly_records(self, files: Sequence[InputFile]) -> int:
        return len(files)

    def read(self, context: ReadContext) -> None:
        file = context.file
        folder = Path(tempfile.mkdtemp(prefix=LENT_FOLDER, dir=context.opener.scratch))
        path = folder / _name_of(file)
        if context.opener.is_on_disk(file) and file.version:
            path.symlink_to(file.path)  # so that deleting or renaming it does no harm
        else:
            with path.open("wb") as copy:
                while data := context.raw.read(LIMITS.chunk_bytes):
                    context.meter.read_bytes += copy.write(data)
            path.chmod(stat.S_IRUSR)
        take_back = lend_input(str(path))

        def remove() -> None:
            take_back()
            shutil.rmtree(folder, ignore_errors=True)
            with context.opener.open(file) as raw:  # a step's call may outlast the format's check
                context.opener.check(file, raw)

        context.emit([path], int, file.size, text_at=lambda _: file.source, on_done=remove)


def _name_of(file: InputFile) -> str:
    path = unquote(path_in(file.source)) if is_web(file.source) else file.source
    name = os.fsencode(PurePosixPath(path.replace("\0", "")).name)[-_NAME_BYTES:]
    return "input" if name in (b"", b"..") else os.fsdecode(name)
