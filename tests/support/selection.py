"""A pytest plugin that chooses which tests run, and in how many processes."""

import os
from pathlib import Path

import pytest

# The only kinds of test that a plain run leaves to `--all`
SLOW_KINDS = {
    "failover": "has a cluster go on after it loses a master, a worker or Consul",
    "namespaces": "runs hosts in network namespaces",
    "ray": "runs a Ray cluster",
    "browser": "drives Chromium",
    "install": "builds or resolves real projects and packages",
}
LEFT_OUT = pytest.StashKey[int]()


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help=f"add the tests of {', '.join(SLOW_KINDS)}")


def pytest_configure(config):
    for marker, meaning in SLOW_KINDS.items():
        config.addinivalue_line("markers", f"{marker}: {meaning}, and needs --all")


def named_files(config):
    paths = [Path(config.invocation_params.dir, name.partition("::")[0]) for name in config.args]
    return {path.resolve() for path in paths if path.is_file()}


def pytest_xdist_auto_num_workers(config):
    """Run named files in this process. Otherwise outnumber the cores, since many tests wait."""
    if named_files(config) or config.getoption("usepdb"):
        return 0
    return min(2 * os.cpu_count(), 16)


def pytest_collection_modifyitems(config, items):
    """Leave out the slow kinds, unless `--all`, `-m` or the name of their file asks for them."""
    if config.getoption("all") or config.getoption("markexpr") != "not soak":
        return
    named = named_files(config)
    left_out = {
        item
        for item in items
        if item.path not in named and any(mark.name in SLOW_KINDS for mark in item.iter_markers())
    }
    items[:] = [item for item in items if item not in left_out]
    config.hook.pytest_deselected(items=list(left_out))
    config.stash[LEFT_OUT] = len(left_out)
    if hasattr(config, "workeroutput"):
        config.workeroutput["left_out"] = len(left_out)


def pytest_testnodedown(node):
    node.config.stash[LEFT_OUT] = getattr(node, "workeroutput", {}).get("left_out", 0)


def pytest_terminal_summary(terminalreporter, config):
    if count := config.stash.get(LEFT_OUT, 0):
        terminalreporter.write_line(f"--all would add {count} tests: {', '.join(SLOW_KINDS)}")
