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


def install_and_count_words(requirement, checkout, **environment):
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    pinned = f"--constraint={ROOT / 'constraints.txt'}"
    pip("--python=venv/bin/python", "install", "--no-compile", pinned, requirement, **environment)
    shutil.copy(checkout / "plugins" / "wordcount.py", ".")
    shutil.rmtree(checkout)
    done = run(
        "venv/bin/cartwheel", "run", "wordcount.py", "-", input=b"b a b", capture_output=True
    )
    assert done.stdout == b"a\t1\nb\t2\n"
    return done.stderr.decode()


def test_a_built_wheel(checkout):
    pip("wheel", "--no-deps", checkout)
    (wheel,) = Path().glob("cartwheel-*-cp311-abi3-*.whl")
    top_names = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {name for name in top_names if not name.endswith(".dist-info")} == {"cartwheel"}
    assert "pure-Python kernel" not in install_and_count_words(wheel, checkout)


def test_a_git_url_on_a_machine_without_a_compiler(checkout):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=all"]):
        run("git", *identity, *command, cwd=checkout, capture_output=True)
    assert "pure-Python kernel" in install_and_count_words(
        f"git+{checkout.as_uri()}", checkout, CC="false"
    )
