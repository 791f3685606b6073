"""Where a job's output goes."""

from collections.abc import Iterable

from cartwheel.model.wire import stored_message

STAGING_PREFIX = ".cartwheel-"
_OUTPUTS_NAMED = 20


@stored_message("Destination")
class Destination:
    """The file or folder that a job writes.

    `path` is a URL, or absolute with symlinks resolved. Parts wait in `staging`, beside it.
    """

    path: str
    is_folder: bool
    overwrite: bool
    staging: str
    # The columns that name its folders, if it is a partitioned table
    partition_by: tuple[str, ...] = ()
    # Whether its partitions are made of a sample, and so may only begin a new table
    is_sample: bool = False


def in_output(name: str, problem: object) -> str:
    """Say which of a flow's named outputs has the problem. An only output has no name."""
    return f"in {name}, {problem}" if name else str(problem)


def objection_to_replacing(earlier: Iterable[str], written: Iterable[str]) -> str | None:
    """Say why a job that writes these named outputs may not replace the earlier ones, if so.

    `--overwrite` replaces a named output only by one of the same name.
    """
    lost = sorted(set(earlier) - set(written))
    if not lost:
        return None
    if len(lost) > _OUTPUTS_NAMED:
        lost[_OUTPUTS_NAMED:] = [f"{len(lost) - _OUTPUTS_NAMED:,} more"]
    return (
        f"the output folder holds {', '.join(lost)}, which this job does not write, so it is not "
        "replaced. Delete what you no longer want, or choose another output"
    )
