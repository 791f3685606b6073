"""Finds other versions of Python on this machine."""

import functools
import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from cartwheel.common.wheels.interpreters import interpreters, this_interpreter
from cartwheel.model.errors import InvalidRequest


@functools.cache
def other_python(minor):
    """Return the path of an interpreter of that version, or skip the test."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for path in [*pyenv.glob(f"versions/{minor}.*/bin/python"), shutil.which(f"python{minor}")]:
        with suppress(InvalidRequest):
            if path and minor != this_interpreter().minor and interpreters([str(path)]):
                return str(path)
    return pytest.skip(f"there is no Python {minor} beside this one")
