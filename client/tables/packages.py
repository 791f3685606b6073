"""Imports the packages that tables need, and that Cartwheel does not install."""

import importlib
from typing import Any

from cartwheel.model.errors import CartwheelError


def needed(module: str, by: str) -> Any:
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise CartwheelError(f"{by} needs {package} here: pip install {package}") from None
