"""The engine's cloudpickle, which is kept apart from any version that a job depends on.

In a job's venv, the worker puts cloudpickle's one source file in this file's place. Elsewhere this
forwards to the installed module. The engine uses some private names, so pyproject.toml caps it.
"""

from typing import Any

from cloudpickle import cloudpickle


def __getattr__(name: str) -> Any:
    return getattr(cloudpickle, name)
