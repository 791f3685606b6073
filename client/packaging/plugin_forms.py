"""What a user may pass as a plugin. This is quick to import, unlike the builder."""

import os
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol


class Packable(Protocol):
    """A plugin that is not in a file."""

    name: str

    def _pack(self, builder: Any) -> Any:
        """Build itself with a PluginBuilder, and return the BuiltPlugin."""


AnyPlugin = str | os.PathLike[str] | ModuleType | Packable


def name_of(plugin: object) -> str:
    if not isinstance(plugin, str | os.PathLike):
        return str(getattr(plugin, "__name__", None) or getattr(plugin, "name", "job"))
    path = Path(os.path.abspath(plugin))
    return path.name.partition("-")[0] if path.suffix == ".whl" else path.name.removesuffix(".py")
