"""A partitioned table, and what a job may do to one that is there."""

from collections.abc import Collection, Iterable
from unicodedata import normalize

from cartwheel.model.limits import LIMITS
from cartwheel.model.wire import stored_message

# How Hive's folders spell None
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
TOO_MANY_PARTITIONS = (
    f"a table may have at most {LIMITS.partitions:,} partitions. "
    "Partition it by columns that have fewer values"
)
ONLY_BY_REPLACING_ALL = "Only a job that replaces all its partitions, with --overwrite, may do that"
_PARTITIONS_NAMED = 3


@stored_message("Table")
class Table:
    """One of a job's outputs. `schema` is JSON, as in engine/tables/stored_schema.py.

    Each of its `partitions` is a path, such as `year=2024/month=3`.
    """

    output: str
    suffix: str
    schema: str
    partitions: tuple[str, ...]

    def kept_by(self, written: Iterable[str]) -> set[str]:
        """Return the partitions that stay when those are written."""
        return set(self.partitions).difference(written)


def objection_to_writing(table: Table, earlier: Table | None, *, overwrite: bool) -> str | None:
    """Say why a job may not put these partitions beside the earlier ones, if so."""
    existing = earlier.partitions if earlier else ()
    replaced = sorted(set(existing).intersection(table.partitions))
    if replaced and not overwrite:
        return f"the table already has {_some(replaced)}. To replace that, add --overwrite"
    if len(existing) + len(table.partitions) - len(replaced) > LIMITS.partitions:
        return TOO_MANY_PARTITIONS
    if earlier and len(existing) > len(replaced):
        if earlier.suffix != table.suffix:
            return (
                f"the job would change the table's format from {earlier.suffix} to "
                f"{table.suffix}. {ONLY_BY_REPLACING_ALL}"
            )
        if earlier.schema != table.schema:
            return (
                "another job has given the table another schema meanwhile. "
                "Run or resume this one again, and it will write its rows in that"
            )
    return _collision_among((*existing, *table.partitions))


def objection_to_dropping(earlier: Iterable[Table], outputs: Collection[str]) -> str | None:
    """Say why a job with these outputs may not write where a table is, if so."""
    if "" not in outputs and any(not table.output for table in earlier):
        return "the output is one table, and Flow has named outputs. Choose another output"
    return None


def _collision_among(partitions: Iterable[str]) -> str | None:
    """Find two folders that some disks and tools would take for one."""
    spellings: dict[str, str] = {}
    for partition in partitions:
        folder = partition
        while folder:
            folded = normalize("NFC", normalize("NFD", folder).casefold())
            if (other := spellings.setdefault(folded, folder)) != folder:
                return (
                    f"the partitions {other!a} and {folder!a} differ only in letter case or "
                    "Unicode form, which some disks and tools ignore. Spell their values one way"
                )
            folder = folder.rpartition("/")[0]
    return None


def _some(names: list[str]) -> str:
    more = len(names) - _PARTITIONS_NAMED
    return ", ".join(names[:_PARTITIONS_NAMED]) + (f" and {more:,} more" if more > 0 else "")
