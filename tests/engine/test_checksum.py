"""The kernel's CRC-32 on each kind of processor, with zlib as the oracle."""

import platform
import random
import shutil
import subprocess
import zlib

import pytest

from tools import ROOT

PROGRAM = r"""
#include <stdio.h>
#include "crc.h"

int main(void) {
    static uint8_t data[1 << 16];
    size_t start, size;
    unsigned value;
    if (!has_crc_instructions() || !fread(data, sizeof data, 1, stdin)) return 1;
    while (scanf("%zu %zu %u", &start, &size, &value) == 3)
        printf("%u\n", crc_by_instructions(data + start, size, value));
    return 0;
}
"""
CHANCE = random.Random(0)
DATA = CHANCE.randbytes(1 << 16)
CASES = [
    (CHANCE.randrange(64), size, value)
    for size in (*range(300), 4096, 65_000)
    for value in (0, 2**32 - 1, CHANCE.getrandbits(32))
]
EXPECTED = [zlib.crc32(DATA[start : start + size], value) for start, size, value in CASES]


@pytest.mark.parametrize("machine", ["aarch64", "x86_64"])
def test_each_processors_code_has_zlibs_checksum(machine, write):
    compiler = f"{machine}-linux-gnu-gcc"
    emulator = [] if machine == platform.machine() else [f"qemu-{machine}", "-cpu", "max"]
    if not all(map(shutil.which, [compiler, *emulator[:1]])):
        pytest.skip(f"it needs {compiler} and qemu-user")
    headers = ROOT / "engine" / "kernel" / "cython"
    flags = ["-O3", "-static", "-Wall", "-Werror", "-I", headers, "-o", "crc"]
    subprocess.run([compiler, *flags, write("crc.c", PROGRAM)], check=True)

    cases = "".join(f"{start} {size} {value}\n" for start, size, value in CASES)
    printed = subprocess.check_output([*emulator, "./crc"], input=DATA + cases.encode())
    assert list(map(int, printed.split())) == EXPECTED
