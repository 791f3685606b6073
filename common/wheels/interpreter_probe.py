"""Describes the Python that runs it. A worker also runs it as a script, with its other Pythons."""

import os
import platform
import sys


def describe() -> str:
    version = ".".join(map(str, sys.version_info[:3]))
    kind = sys.implementation.name + sys.abiflags
    glibc = platform.libc_ver()[1] or "-"
    return f"{version} {kind} {sys.platform} {os.uname().machine} {glibc}"


if __name__ == "__main__":
    print(describe())
