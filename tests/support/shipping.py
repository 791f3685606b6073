"""Shows what a client would ship for a plugin, without the cost of a cluster."""

import ast
import subprocess
import sys
from pathlib import Path

from cartwheel.client.request.builder import build, prepare
from cartwheel.client.request.checks import check_new_job
from cartwheel.common.wheels.interpreters import this_interpreter
from cartwheel.model.execution.membership import ClusterInfo, WorkerInfo

_CALL_MAP = """
import importlib, sys

module, *sys.path[:0] = sys.argv[1:]
print(repr(dict(importlib.import_module(module).Map("source", "line"))["said"]))
"""


def prepared(plugin, *interpreters, inputs=(), **options):
    """Prepare a job for one worker of each interpreter, or else of this one."""
    workers = tuple(WorkerInfo(1, 1, (one,)) for one in interpreters or [this_interpreter()])
    built = build(check_new_job(plugin, inputs, options, Path()), Path())
    return prepare(built, ClusterInfo(workers, ()))


def said_by_wheels(plugin):
    """Return what a `reporting` plugin says in a Python that has only the wheels that ship."""
    job = prepared(plugin)
    environment = job.request.environment
    wheels = map(job.wheel_cache.path, environment.all_wheels())
    command = [sys.executable, "-I", "-S", "-c", _CALL_MAP, environment.plugin.module, *wheels]
    return ast.literal_eval(subprocess.check_output(command, text=True))
