"""Finds a real Consul, installing one if need be, and prints its path."""

import hashlib
import io
import platform
import shutil
import subprocess
import sys
import urllib.request
import zipfile
from collections.abc import Callable
from pathlib import Path

from cartwheel.common.storage.local_files import locked
from tools import DEV, debian
from tools.debian import Unavailable

VERSION = "1.20.6"
RELEASES = "https://releases.hashicorp.com/consul"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def from_homebrew(target: Path) -> None:
    if not shutil.which("brew"):
        raise Unavailable("there is no brew")
    formula = "hashicorp/tap/consul"
    try:
        subprocess.run(["brew", "install", formula], stdout=sys.stderr, check=True)
        prefix = subprocess.check_output(["brew", "--prefix", formula], text=True).strip()
    except subprocess.CalledProcessError as error:
        raise Unavailable(str(error)) from None
    target.unlink(missing_ok=True)
    target.symlink_to(Path(prefix, "bin", "consul"))


def from_apt(target: Path) -> None:
    try:
        debian.extract("consul", "usr/bin/consul", target)
    except Unavailable:
        # Debian 12 dropped the package, but Debian 11's build runs there unchanged.
        debian.extract("consul", "usr/bin/consul", target, release="bullseye")


def release_name() -> str:
    machine = _ARCHITECTURES.get(platform.machine(), platform.machine())
    return f"consul_{VERSION}_{platform.system().lower()}_{machine}.zip"


def from_release(target: Path, releases: str = RELEASES) -> None:
    def download(name: str) -> bytes:
        try:
            with urllib.request.urlopen(f"{releases}/{VERSION}/{name}", timeout=60) as reply:
                return bytes(reply.read())
        except OSError as error:
            raise Unavailable(f"cannot download {name}: {error}") from None

    sums = [line.split() for line in download(f"consul_{VERSION}_SHA256SUMS").decode().splitlines()]
    archive = download(release_name())
    if [hashlib.sha256(archive).hexdigest(), release_name()] not in sums:
        raise Unavailable(f"{release_name()} does not match its published checksum")
    draft = target.with_suffix(".part")
    draft.write_bytes(zipfile.ZipFile(io.BytesIO(archive)).read("consul"))
    draft.chmod(0o755)
    draft.replace(target)


SOURCES: dict[str, Callable[[Path], None]] = {
    "Homebrew": from_homebrew,
    "apt": from_apt,
    "HashiCorp's release": from_release,
}


def ensure_consul(
    folder: Path = DEV / "bin", sources: dict[str, Callable[[Path], None]] = SOURCES
) -> Path:
    if on_path := shutil.which("consul"):
        return Path(on_path)
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / "consul"
    reasons = ""
    with locked(folder):
        if target.exists():
            return target
        print("Installing Consul", file=sys.stderr)
        for name, install in sources.items():
            try:
                install(target)
            except Unavailable as reason:
                reasons += f"\n  {name}: {reason}"
            else:
                return target
    sys.exit(f"Consul could not be installed. Put a `consul` on PATH, and run this again.{reasons}")


if __name__ == "__main__":
    print(ensure_consul())
