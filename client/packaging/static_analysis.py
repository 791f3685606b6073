"""Learns about a module by reading its source, since a client never imports a plugin."""

import ast
import functools
import re
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cartwheel.model.errors import InvalidRequest

_UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
_IMPORTERS = ("import_module", "__import__")
# A notebook or a sweep submits one project again and again, and parsing it takes a while.
_REMEMBERED_FILES = 1024
# Warning filters are shared by all threads, and in Python 3.11 so is the parser's depth.
_parsing = threading.Lock()


def _parse(source: bytes, name: str = "") -> ast.Module:
    with _parsing, warnings.catch_warnings(action="ignore"):
        return ast.parse(source, name)


def check_syntax(path: Path) -> None:
    try:
        _parse(path.read_bytes(), str(path))
    except _UNREADABLE as error:
        details = "".join(traceback.format_exception_only(error)).rstrip()
        raise InvalidRequest(
            f"the plugin is not valid Python. Fix it and run again:\n{details}"
        ) from None


@functools.lru_cache(_REMEMBERED_FILES)
def imported_names(source: bytes) -> frozenset[str]:
    """Return the dotted names that a module imports, at any depth. Some may not be modules."""
    try:
        names = set(_imports(_parse(source)))
    except _UNREADABLE:
        # It may be written for a later Python than this one, so its lines are read one by one.
        names = set()
        for line in source.splitlines():
            if b"import" in line:
                with suppress(*_UNREADABLE):
                    names.update(_imports(_parse(line.strip().replace(b"(", b"_ #"))))
    return frozenset(name for name in names if name[:1].isidentifier())


def _imports(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Import(aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(str(module), aliases, level=0):
                yield from (f"{module}.{alias.name}" for alias in aliases)
            case ast.Call(
                ast.Name(called) | ast.Attribute(attr=called), [ast.Constant(str(name)), *_]
            ) if called in _IMPORTERS:
                yield name


def literal_variables(path: Path) -> dict[str, object]:
    """Return the variables that the module's source sets to a literal."""
    found: dict[str, object] = {}
    with suppress(*_UNREADABLE):
        for node in _parse(path.read_bytes()).body:
            match node:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                    ast.Name(name), _, ast.expr() as value
                ):
                    found.pop(name, None)
                    with suppress(*_UNREADABLE, TypeError):
                        found[name] = ast.literal_eval(value)
    return found


def defines_job(source: bytes) -> bool:
    """Guess whether the source binds Map or Flow, to choose a module. The driver checks."""
    binding = rb"(?m)^((async +)?def |class |from .* import .*\b| +)?(Map|Flow)\b *([(:=,]|$)"
    return re.search(binding, source) is not None
