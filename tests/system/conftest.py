import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tools import ROOT


@pytest.fixture
def quick_compiler(tmp_path, monkeypatch):
    """Optimising the kernel would take most of the time of a test that is about installing."""
    script = tmp_path / "quick-cc"
    script.write_text(f'#!/bin/sh\nexec {sysconfig.get_config_var("CC")} "$@" -O0\n')
    script.chmod(0o755)
    monkeypatch.setenv("CC", str(script))


@pytest.fixture
def checkout(
    quick_compiler,
):
    """Copy the working tree, without what git ignores, into the test's folder."""
    copy = Path("checkout").resolve()
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "-z"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    return copy
