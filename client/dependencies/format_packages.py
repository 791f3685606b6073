"""Which packages a job's file formats need.

The input formats are told from the plugin's code. The driver would know better, but it learns of a
format only when the flow reads in it, and by then a detached job has no client to add a package.
"""

import io
import pickle
import tokenize
import zipfile
from collections.abc import Sequence
from pathlib import Path

from cartwheel.model.job.formats import INPUT_FORMAT_PACKAGES, output_format
from cartwheel.model.job.request import Arguments


def packages_for(arguments: Arguments, code: Sequence[Path], python: str) -> list[str]:
    """Return the packages' names. `code` is the plugin's own wheels."""
    needed = set(output_format(arguments.format).packages)
    for format, packages in INPUT_FORMAT_PACKAGES.items():
        if not needed.issuperset(packages) and any(_uses(wheel, format) for wheel in code):
            needed.update(packages)
    compressions = {arguments.compression, *(file.packed_with for file in arguments.files())}
    if "zst" in compressions and int(python.partition(".")[2]) < 14:
        needed.add("backports-zstd")
    return sorted(needed)


def _uses(wheel: Path, name: str) -> bool:
    with zipfile.ZipFile(wheel) as archive:
        for file in archive.namelist():
            if file.endswith(".py") and _source_uses(archive.read(file), name):
                return True
            if file.endswith("_functions.pickle") and _pickled(name) in archive.read(file):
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


def _pickled(name: str) -> bytes:
    """Return the bytes by which a pickle names a class, or a name that a function uses."""
    return pickle.SHORT_BINUNICODE + bytes([len(name)]) + name.encode()
