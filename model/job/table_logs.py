"""The tables that cannot be read without the logs that their tools keep beside the data."""

import os
import re
from collections.abc import Callable, Iterable

DELTA_LOG = "_delta_log"

# The names in a folder, or None if there is no such folder
Listing = Callable[[str], Iterable[str] | None]

_ICEBERG_SNAPSHOT = re.compile(r"(v\d+|\d+-.+)(\.gz)?\.metadata\.json(\.gz)?")


def table_problem(folder: str, names_in: Listing) -> str | None:
    """Return what follows the folder's name in an error, if it is such a table."""
    if names_in(os.path.join(folder, DELTA_LOG)) is not None:
        kind = "a Delta"
    elif names_in(os.path.join(folder, ".hoodie")) is not None:
        kind = "a Hudi"
    elif any(map(_ICEBERG_SNAPSHOT.fullmatch, names_in(os.path.join(folder, "metadata")) or ())):
        kind = "an Iceberg"
    else:
        return None
    return (
        f"is {kind} table. Only its log says which of its files and rows count, and Cartwheel "
        "does not read that. Export it as plain Parquet"
    )
