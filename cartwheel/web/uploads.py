"""Keeps the files that forms upload, until a week after a form or a job last named them."""

import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from werkzeug.datastructures import FileStorage

from cartwheel.client.inputs.web_uploads import WebUpload
from cartwheel.common.storage.local_files import private_folder
from cartwheel.model.job.request import Origin
from cartwheel.model.limits import LIMITS

DAYS_KEPT = round(LIMITS.uploads_kept_s / (24 * 3600))


class Uploads:
    """An upload never changes, so any number of jobs may read it."""

    def __init__(self, folder: Path) -> None:
        self.folder = private_folder(folder)

    def save(self, file: FileStorage) -> WebUpload:
        upload = WebUpload.new(file.filename or "")
        (self.folder / upload.folder).mkdir(parents=True)
        try:
            file.save(self.path_of(upload))
        except OSError:
            shutil.rmtree(self.folder / upload.folder, ignore_errors=True)
            raise
        return upload

    def path_of(self, upload: WebUpload) -> str:
        return upload.path_in(self.folder)

    def named_by(self, text: str) -> WebUpload | None:
        """Return the upload that a job's input, or the path of its side file, stands for."""
        return WebUpload.parse(text.removeprefix(f"{self.folder}/"))

    def size_of(self, upload: WebUpload) -> int | None:
        """Return None if it has expired."""
        with suppress(OSError):
            return os.path.getsize(self.path_of(upload))
        return None

    def renew(self, uploads: Iterable[WebUpload]) -> None:
        for upload in uploads:
            _touch(self.folder / upload.folder)

    def renew_inputs(self, origin: Origin) -> None:
        for folder in self._folders_of(origin):
            _touch(folder)

    def have_inputs_expired(self, origin: Origin) -> bool:
        return not all(map(Path.exists, self._folders_of(origin)))

    def remove_expired(self) -> None:
        for folder in self.folder.glob("*"):
            with suppress(OSError):
                if time.time() - folder.stat().st_mtime > LIMITS.uploads_kept_s:
                    shutil.rmtree(folder)

    def _folders_of(self, origin: Origin) -> list[Path]:
        inputs = [text for given in origin.inputs.values() for text in given]
        if Path(origin.folder).parent == self.folder:  # Earlier versions gave each job a folder.
            has_uploads = any(not os.path.isabs(text) and "://" not in text for text in inputs)
            return [Path(origin.folder)] if has_uploads else []
        uploads = filter(None, map(WebUpload.parse, inputs))
        return [Path(origin.folder, upload.folder) for upload in uploads]


def _touch(folder: Path) -> None:
    """The time is the folder's, since a job would take a touched file for a changed one."""
    with suppress(FileNotFoundError):
        os.utime(folder)
