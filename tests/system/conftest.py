import shutil
import subprocess
from pathlib import Path

import pytest

from tools import ROOT


@pytest.fixture
def checkout():
    """Copy the working tree, without what git ignores, into the test's folder."""
    copy = Path("checkout").resolve()
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "-z"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    return copy
