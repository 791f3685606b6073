"""Installed packages become wheels again."""

import zipfile
from pathlib import Path

from cartwheel.client.wheels.repack import repack


def test_a_prefix_may_have_dots_in_its_path(write, tmp_path):
    write("top/lib/a.py", "")
    write("top/lib/a-1.dist-info/WHEEL", "Tag: py3-none-any\n")
    write("top/lib/a-1.dist-info/RECORD", "a.py,,\na-1.dist-info/WHEEL,,\n")
    prefix = Path("top/lib/..").absolute()
    with zipfile.ZipFile(repack(prefix, prefix / "lib/a-1.dist-info", tmp_path)) as wheel:
        assert set(wheel.namelist()) == {"a.py", "a-1.dist-info/WHEEL", "a-1.dist-info/RECORD"}
