"""Where a job's output goes."""

from collections.abc import Iterable
from typing import Literal

from cartwheel.model.wire import stored_message

STAGING_PREFIX = ".cartwheel-"


@stored_message("Destination")
class Destination:
    """`path` is a URL, or absolute with symlinks resolved. Parts wait in `staging`, beside it."""

    path: str
    is_folder: bool
    overwrite: bool
    staging: str


# "pairs" keeps Python objects, for `results()`.
Format = Literal["tsv", "txt", "csv", "jsonl", "parquet", "pairs"]
_OUTPUTS_NAMED = 20


def objection_to_replacing(earlier: Iterable[str], written: Iterable[str]) -> str | None:
    """`--overwrite` replaces a named output only by one of the same name."""
    if not (lost := sorted(set(earlier) - set(written))):
        return None
    more = [f"{len(lost) - _OUTPUTS_NAMED:,} more"] * (len(lost) > _OUTPUTS_NAMED)
    return (
        f"the output folder holds {', '.join(lost[:_OUTPUTS_NAMED] + more)}, which this job does "
        "not write, so it is not replaced. Delete what you no longer want, or choose another output"
    )
