"""How a job's inputs name a file that was uploaded to the web UI."""

import os
import re
import secrets
from typing import NamedTuple, Self

from cartwheel.model.job.file_names import NAME_BYTES

_UNUSABLE = r"\x00-\x1f\x7f\ud800-\udfff/"
_TEXT = re.compile(rf"(upload-[0-9a-f]{{32}})/(?!\.\.?\Z)([^{_UNUSABLE}]+)")


class WebUpload(NamedTuple):
    """A file that has a `folder` to itself, so that its `name` may be any. That is its `source`."""

    folder: str
    name: str

    @classmethod
    def new(cls, name: str) -> Self:
        name = "_" if name in (".", "..") else re.sub(f"[{_UNUSABLE}]", "_", name)
        return cls(f"upload-{secrets.token_hex(16)}", name)

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Read what `str` gave. No text can name a file outside an upload's folder."""
        match = _TEXT.fullmatch(text)
        return cls(*match.groups()) if match else None

    def __str__(self) -> str:
        return f"{self.folder}/{self.name}"

    def path_in(self, uploads: str | os.PathLike[str]) -> str:
        """A name that is too long for a disk keeps its end there, which has its suffix."""
        on_disk = self.name.encode()[-NAME_BYTES:].decode(errors="ignore")
        return os.path.join(uploads, self.folder, on_disk)
