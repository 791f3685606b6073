"""Unpacks a Debian package through the mirror that apt uses. Needs no root; installs nothing."""

import getpass
import shutil
import subprocess
import tempfile
from pathlib import Path

_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_TIMEOUT_S = 600


class Unavailable(Exception):
    pass


def _run(*command: str, cwd: Path) -> str:
    try:
        done = subprocess.run(
            command, cwd=cwd, capture_output=True, text=True, timeout=_TIMEOUT_S, check=True
        )
    except subprocess.SubprocessError as error:
        said = getattr(error, "stderr", None) or error
        raise Unavailable(f"{command[0]} failed: {str(said).strip()}") from None
    return done.stdout


def extract(package: str, member: str, target: Path, *, release: str | None = None) -> None:
    """Copy one file of the package to `target`. By default it is from this system's release."""
    if not shutil.which("apt-get"):
        raise Unavailable("there is no apt-get")
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        for folder in ("lists/partial", "cache/archives/partial"):
            (work / folder).mkdir(parents=True)
        settings = {
            "Dir::State::Lists": work / "lists",
            "Dir::Cache": work / "cache",
            "APT::Sandbox::User": getpass.getuser(),
        }
        if release is not None:
            (work / "sources.list").write_text(
                f"deb [signed-by={_KEYRING}] {_mirror(work)} {release} main\n"
            )
            settings |= {
                "Dir::Etc::SourceList": work / "sources.list",
                "Dir::Etc::SourceParts": "-",
            }
        apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
        _run(*apt, "update", cwd=work)
        _run(*apt, "download", package, cwd=work)
        archive = next(work.glob("*.deb"), None)
        if archive is None:
            raise Unavailable(f"apt has no package {package}")
        _run("dpkg", "--extract", archive.name, "root", cwd=work)
        target.parent.mkdir(parents=True, exist_ok=True)
        Path(shutil.copy(work / "root" / member, target.with_suffix(".part"))).replace(target)


def _mirror(work: Path) -> str:
    listed = _run(
        "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)", cwd=work
    )
    for uri in listed.split():
        if uri.rstrip("/").endswith("/debian") and _KEYRING.exists():
            return uri
    raise Unavailable("apt uses no Debian mirror")
