"""Which interpreter can run which software."""

import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable

from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import parse_wheel_filename

from cartwheel.common.wheels import interpreter_probe
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.environment import ANY_PLATFORM, Interpreter, JobEnvironment
from cartwheel.model.limits import LIMITS

_GLIBC_MINORS_IN_UV = (17, 28, *range(31, 41))
_OLD_MANYLINUX_NAMES = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}


@functools.cache
def this_interpreter() -> Interpreter:
    return described_interpreter(sys.executable, interpreter_probe.describe())


def named_pythons() -> list[str]:
    return [name for name in os.environ.get("CARTWHEEL_PYTHONS", "").split(os.pathsep) if name]


def interpreters(executables: Iterable[str]) -> dict[Interpreter, str]:
    """This one and those named, each with its absolute path."""
    found = {this_interpreter(): sys.executable}
    for name in executables:
        path = os.path.abspath(shutil.which(name) or name)
        try:
            command = [path, "-I", interpreter_probe.__file__]
            said = subprocess.check_output(
                command, stderr=subprocess.DEVNULL, text=True, timeout=LIMITS.hello_s
            )
        except (OSError, subprocess.SubprocessError):
            raise InvalidRequest(f"{name} is not a Python that runs. Give its full path") from None
        found.setdefault(described_interpreter(name, said), path)
    return found


def described_interpreter(name: str, description: str) -> Interpreter:
    version, kind, system, machine, glibc = description.split()
    if kind != "cpython" or version not in SpecifierSet(">=3.11"):
        raise InvalidRequest(
            f"{name} is {kind} {version}. Jobs need a standard CPython, 3.11 or later"
        )
    machine = machine.replace("arm64", "aarch64")
    if system == "darwin":
        return Interpreter(version, f"{machine}-apple-darwin")
    if not glibc.startswith("2."):
        return Interpreter(version, f"{machine}-unknown-linux-musl")
    minor = max(known for known in _GLIBC_MINORS_IN_UV if known <= int(glibc.split(".")[1]))
    return Interpreter(version, f"{machine}-manylinux_2_{minor}")


def interpreter_for(
    environment: JobEnvironment, offered: Iterable[Interpreter]
) -> Interpreter | None:
    required = SpecifierSet(environment.requires_python)
    for interpreter in offered:
        has_wheels = environment.dependencies.keys() & {interpreter.platform, ANY_PLATFORM}
        if (
            has_wheels
            and interpreter.minor == environment.python
            and interpreter.version in required
        ):
            return interpreter
    return None


def wheel_fits(filename: str, interpreter: Interpreter) -> bool:
    return any(
        _python_fits(tag, interpreter.minor) and _platform_fits(tag.platform, interpreter.platform)
        for tag in parse_wheel_filename(filename)[3]
    )


def _python_fits(tag: Tag, minor: str) -> bool:
    if not (parts := re.fullmatch(r"(py|cp)3(\d*)", tag.interpreter)):
        return False
    built, running = int(parts[2] or 0), int(minor.partition(".")[2])
    return built <= running if parts[1] == "py" or tag.abi == "abi3" else built == running


def _platform_fits(tag: str, platform: str) -> bool:
    machine, _, system = platform.partition("-")
    if tag == "any":
        return True
    if system == "apple-darwin":
        endings = (machine.replace("aarch64", "arm64"), "universal2")
        return tag.startswith("macosx") and tag.endswith(endings)
    if not tag.endswith(f"_{machine}"):
        return False
    family = tag.removesuffix(f"_{machine}")
    if family == "linux":
        # It promises nothing. Take it for a build made here, which needs a C library like ours.
        ours = this_interpreter().platform
        family = ours.partition("-")[2].replace("unknown-linux-musl", "musllinux")
        if not ours.startswith(machine):
            return False
    if family.startswith("musllinux") or not system.startswith("manylinux"):
        return family.startswith("musllinux") and system.endswith("musl")
    if not family.startswith("manylinux"):
        return False
    needed = _OLD_MANYLINUX_NAMES.get(family) or int(family.rpartition("_")[2])
    return needed <= int(system.rpartition("_")[2])
