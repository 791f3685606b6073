"""Loads the functions of a `cartwheel.Plugin`, in the job's venv."""

import importlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

MODULE = "cartwheel_functions"
PICKLE = f"{MODULE}.pickle"


def settings_in(path: Path) -> object:
    return pickle.loads(path.read_bytes())[0]


def load(path: Path) -> dict[str, Any]:
    """Load the functions, once their modules have the variables that the client had changed."""
    settings, functions = pickle.loads(path.read_bytes())
    for name, variables in settings.items():
        with suppress(ImportError):  # if the job does need that module, it will say so itself
            module = importlib.import_module(name)
            for variable, pickled in variables.items():
                _assign(vars(module), variable, pickle.loads(pickled))
    return dict(pickle.loads(functions))


def _assign(variables: dict[str, Any], name: str, value: Any) -> None:
    """Set a variable. A container is changed in place, as other modules may have imported it."""
    old: Any = variables.get(name)
    if type(old) is type(value) and type(old) in (list, dict, set):
        old.clear()
        getattr(old, "extend" if type(old) is list else "update")(value)
    else:
        variables[name] = value
