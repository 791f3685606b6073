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
        ("master", "import asyncio, grpc", True),
        ("master/scheduler", "import heapq, cartwheel.model.limits", True),
        ("master/scheduler", "from cartwheel.master.scheduler import events", True),
        ("master/scheduler", "from cartwheel.master import coordinator", False),
        ("master/scheduler", "from cartwheel.common import sizes", False),
        ("master/scheduler", "from cartwheel.model.clock import AwakeClock", False),
        ("master/scheduler", "import time", False),
        ("master/scheduler", "import structlog", False),
        ("cartwheel/cli", "from cartwheel.master import service", True),
        ("cartwheel/cli", "import ray", False),
        ("cartwheel/clusters/ray", "import ray", True),
        ("plugins", "from cartwheel import Sum", True),
        ("plugins", "from cartwheel.engine import flow", False),
    ],
)
def test_the_import_table(write, folder, statement, allowed):
    write(f"{folder}/module.py", statement)
    assert (violations(Path()) == []) == allowed


@pytest.mark.parametrize(
    "back",
    [
        "import cartwheel.client.a",
        "from cartwheel.client import a",
        "def late():\n    from cartwheel.client.a import name",
        "if TYPE_CHECKING:\n    from cartwheel.client.a import Name",
    ],
)
def test_a_cycle_among_modules_is_named(write, back):
    write("client/a.py", "from cartwheel.client.b import name")
    write("client/b.py", back)
    assert violations(Path()) == ["an import cycle: client/a.py -> client/b.py -> client/a.py"]


def test_a_cycle_among_folders_is_named(write):
    write("client/one/a.py", "import cartwheel.client.two.b")
    write("client/one/b.py", "")
    write("client/two/b.py", "")
    assert violations(Path()) == []
    write("client/two/a.py", "import cartwheel.client.one.b")
    assert violations(Path()) == ["an import cycle: client/one/ -> client/two/ -> client/one/"]
