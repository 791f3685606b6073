"""Decides which of the files in a plugin's folder ship. `.gitignore` has no say in it."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from cartwheel.client.wheels.build_cache import Notify
from cartwheel.model.limits import KiB

_KEY_NAME = re.compile(
    r".*\.(key|pem|p12|pfx|jks|ppk|env)|id_(rsa|dsa|ecdsa|ed25519)", re.IGNORECASE
)
_KEY_CONTENT = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")
_LARGEST_KEY_BYTES = 64 * KiB
_BUILD_FILE = re.compile(
    r".*\.(toml|lock|cfg|in)|pip\.(conf|ini)|(requirements|constraints).*\.txt|(README|LICEN[CS]E).*"
)
_BUILD_PRODUCTS = ("build", "dist")
_PASSWORD_IN_URL = re.compile(rb"https?://[^/\s@]+@")
_CLUTTER = re.compile(r"__pycache__|\.git|\.DS_Store|\.\w+_cache|.*\.(egg|dist)-info")


class FileFilter:
    def __init__(self, is_job_data: Callable[[Path], bool], notify: Notify) -> None:
        self._is_job_data = is_job_data
        self._notify = notify
        # Each file that the user might miss, with the reason why it does not ship
        self.left_out: dict[str, str] = {}

    def files_in(self, folder: Path, prefix: str = "") -> dict[str, Path]:
        root = folder.resolve()
        return dict(self._walk(root, prefix, (root,)))

    def files_to_build(self, project: Path) -> dict[str, Path]:
        """Return the files for a backend, which needs its settings even if those may not ship."""
        files = self.files_in(project)
        for path in project.iterdir():
            if _BUILD_FILE.fullmatch(path.name) and path.name[0] != "." and path.is_file():
                files[path.name] = path.resolve()
                self.left_out.pop(path.name, None)
        products = [n for n in _BUILD_PRODUCTS if not (project / n / "__init__.py").exists()]
        return {n: file for n, file in sorted(files.items()) if n.partition("/")[0] not in products}

    def _walk(
        self, folder: Path, prefix: str, above: tuple[Path, ...]
    ) -> Iterator[tuple[str, Path]]:
        for entry in sorted(folder.iterdir()):
            real = Path(os.path.realpath(entry)) if entry.is_symlink() else entry
            if _CLUTTER.fullmatch(entry.name) or real in above:
                continue
            reason = self._reason_to_omit(entry)
            if not reason and real != entry:
                reason = self._reason_not_to_follow(entry, real, root=above[0])
            if reason:
                self.left_out[prefix + entry.name] = reason
            elif real.is_dir():
                yield from self._walk(real, f"{prefix}{entry.name}/", (*above, real))
            elif real.is_file():
                yield prefix + entry.name, real

    def _reason_to_omit(self, path: Path) -> str | None:
        if path.name.startswith("."):
            return "a dotfile"
        if path.suffix == ".py":
            return None
        if self._is_job_data(path):
            return "the job's input or output"
        if path.is_dir():
            is_venv = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
            return "a venv" if is_venv else None
        is_small = path.is_file() and path.stat().st_size <= _LARGEST_KEY_BYTES
        if _KEY_NAME.fullmatch(path.name) or (is_small and _KEY_CONTENT.search(path.read_bytes())):
            return "a key file"
        is_settings = _BUILD_FILE.fullmatch(path.name) and path.is_file()
        if is_settings and _PASSWORD_IN_URL.search(path.read_bytes()):
            return "it holds the login of an index"
        return None

    def _reason_not_to_follow(self, link: Path, target: Path, root: Path) -> str | None:
        inside = [path for path in (target, *target.parents) if root in path.parents]
        if not inside:
            self._notify(
                f"Notice: {link} does not ship, because it is a link that leads outside the plugin"
            )
            return "a link that leads outside"
        return next(filter(None, map(self._reason_to_omit, inside)), None)
