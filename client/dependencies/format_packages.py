"""Which packages a job's file formats need.

The input formats are told from the plugin's code. The driver would know better, but it learns of a
format only when the flow reads in it, and by then a detached job has no client to add a package.
"""

import io
import pickle
import re
import tokenize
import zipfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from cartwheel.model.job.formats import INPUT_FORMAT_PACKAGES, output_format
from cartwheel.model.job.request import Arguments


def packages_for(arguments: Arguments, code: Sequence[Path], python: str) -> list[str]:
    """Return the packages' names. `code` is the plugin's own wheels."""
    needed = set(output_format(arguments.format).packages)
    for format, packages in INPUT_FORMAT_PACKAGES.items():
        if not needed.issuperset(packages) and any(_uses(wheel, format) for wheel in code):
            needed.update(packages)
    # Schemas and batches are of pyarrow's classes, whatever the formats.
    if "pyarrow" not in needed and any(_uses(wheel, "pyarrow") for wheel in code):
        needed.update(["pyarrow"] if find_spec("pyarrow") else [])
    compressions = {arguments.compression, *(file.packed_with for file in arguments.files())}
    if "zst" in compressions and int(python.partition(".")[2]) < 14:
        needed.add("backports-zstd")
    return sorted(needed)


def _uses(wheel: Path, name: str) -> bool:
    with zipfile.ZipFile(wheel) as archive:
        for file in archive.namelist():
            if file.endswith(".py") and _source_uses(archive.read(file), name):
                return True
            if file.endswith("_functions.pickle") and _pickle_uses(archive.read(file), name):
                return True
    return False


def _source_uses(source: bytes, name: str) -> bool:
    """Whether it has the name as an identifier, or as a string that `getattr` may be given.

    Tokens, unlike a syntax tree, can be had from source that is written for a later Python.
    """
    if name.encode() not in source:
        return False
    try:
        tokens = {token.string for token in tokenize.tokenize(io.BytesIO(source).readline)}
    except (SyntaxError, ValueError, tokenize.TokenError):
        return True
    return name in tokens or (
        "getattr" in tokens and not tokens.isdisjoint([f'"{name}"', repr(name)])
    )


def _pickle_uses(pickled: bytes, name: str) -> bool:
    """Whether it names a class, a module or one inside it, or has a function that uses the name."""
    short_text = re.escape(pickle.SHORT_BINUNICODE) + b"(.)" + name.encode() + rb"(\.?)"
    return any(
        has_dot or length[0] == len(name)
        for length, has_dot in re.findall(short_text, pickled, re.DOTALL)
    )
