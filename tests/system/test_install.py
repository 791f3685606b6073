"""Cartwheel as users get it: installed in a venv of its own, away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tools import ROOT

pytestmark = [pytest.mark.install, pytest.mark.timeout(600)]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, **options)


def pip(*arguments, **environment):
    run(sys.executable, "-m", "pip", "--quiet", *arguments, env=os.environ | environment)


@pytest.fixture
def source():
    """A copy of the working tree, without what git ignores."""
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "-z"]
    for name in run(*listing, cwd=ROOT, capture_output=True, text=True).stdout.split("\0"):
        if (ROOT / name).is_file():
            Path("source", name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, Path("source", name))
    return Path("source").resolve()


def install_and_count_words(requirement, source, **environment):
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    pinned = f"--constraint={ROOT / 'constraints.txt'}"
    pip("--python=venv/bin/python", "install", "--no-compile", pinned, requirement, **environment)
    shutil.copy(source / "plugins" / "wordcount.py", ".")
    shutil.rmtree(source)
    done = run(
        "venv/bin/cartwheel", "run", "wordcount.py", "-", input=b"b a b", capture_output=True
    )
    assert done.stdout == b"a\t1\nb\t2\n"
    return done.stderr.decode()


def test_a_built_wheel(source):
    pip("wheel", "--no-deps", source)
    (wheel,) = Path().glob("cartwheel-*-cp311-abi3-*.whl")
    top_names = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {name for name in top_names if not name.endswith(".dist-info")} == {"cartwheel"}
    assert "pure-Python kernel" not in install_and_count_words(wheel, source)


def test_a_git_url_on_a_machine_without_a_compiler(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=all"]):
        run("git", *identity, *command, cwd=source, capture_output=True)
    assert "pure-Python kernel" in install_and_count_words(
        f"git+{source.as_uri()}", source, CC="false"
    )
