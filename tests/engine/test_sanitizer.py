import os
import subprocess
import sys
import sysconfig

import pytest

from tools import ROOT

RUN_WITH_THAT_KERNEL = """
import importlib.util, sys, pytest

class Finder:
    def find_spec(name, path, target=None):
        if name == "cartwheel.engine.kernel.native":
            return importlib.util.spec_from_file_location(name, sys.argv[1])

sys.meta_path.insert(0, Finder)
from cartwheel.engine.kernel import native
assert native.__file__ == sys.argv[1]
sys.exit(pytest.main(["-q", "-x", "--timeout=0", *sys.argv[2:]]))
"""


@pytest.mark.soak
def test_the_kernels_tests_under_the_address_sanitizer(tmp_path):
    (source,), kernel = (ROOT / "build" / "cython").rglob("native.c"), tmp_path / "native.abi3.so"
    flags = ["-shared", "-fPIC", "-O1", "-g", "-fsanitize=address", "-DPy_LIMITED_API=0x030B0000"]
    flags += ["-I", sysconfig.get_path("include"), "-I", ROOT / "engine" / "kernel"]
    subprocess.run(["gcc", *flags, source, "-o", kernel], check=True)
    libraries = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    # Python keeps memory until it exits, so other tests look for leaks.
    settings = {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONMALLOC": "malloc",
    }
    names = ("encodings", "typed_encodings", "shuffle", "runs", "text", "json_parser")
    names += ("from_arrow", "rows", "aggregate", "csv_parser")
    tests = [f"tests/engine/test_{name}.py" for name in names]
    command = [
        sys.executable,
        "-P",
        "-c",
        RUN_WITH_THAT_KERNEL,
        kernel,
        *tests,
        "-k",
        "not reference",
    ]
    assert subprocess.run(command, cwd=ROOT, env=os.environ | settings, check=False).returncode == 0
