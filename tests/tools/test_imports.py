from pathlib import Path

import pytest

from tools.imports import violations


@pytest.mark.parametrize(
    ("folder", "statement", "allowed"),
    [
        ("model", "import json", True),
        ("model", "import cloudpickle", False),
        ("engine", "def late():\n    import grpc", False),
        ("worker", "from cartwheel.engine.shuffle.run_file import Run", True),
        ("worker", "from cartwheel.engine import tasks", False),
        ("master", "from cartwheel import worker", False),
        ("master", "from ..worker import pool", False),
        ("client", "import ray.util", False),
        ("plugins", "from cartwheel import Sum", True),
        ("plugins", "from cartwheel.engine import flow", False),
    ],
)
def test_the_import_table(write, folder, statement, allowed):
    write(f"{folder}/module.py", statement)
    assert (violations(Path()) == []) == allowed
