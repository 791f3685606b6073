"""Names the folder of a partition, so that Hive, Spark, DuckDB and pyarrow read its values back."""

import decimal
import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from cartwheel.engine.errors import PartitionError, brief
from cartwheel.engine.kernel.sums import EXACT
from cartwheel.engine.kernel.text_cells import cell_text
from cartwheel.engine.tables.column_types import ColumnType
from cartwheel.engine.tables.observed import AWARE, narrowed
from cartwheel.model.job.file_names import NAME_BYTES, NOT_UNICODE
from cartwheel.model.job.inputs import is_bookkeeping
from cartwheel.model.job.tables import HIVE_NULL

# The kinds of value that may name a folder
FOLDER_KINDS = frozenset(
    {
        "bool",
        "int",
        "float",
        "decimal",
        "str",
        "date",
        "time",
        "datetime",
        AWARE,
        "timedelta",
        "uuid",
    }
)
# This leaves room for the table's own path and a part's name in an object store's key.
_PATH_BYTES = 700
# Only ASCII is escaped, since Spark takes each escaped byte for a character.
_UNSAFE = re.compile(r"[^A-Za-z0-9_.~\x80-\U0010ffff-]")


def partition_folder(
    names: Sequence[str], values: Sequence[Any], types: Mapping[str, ColumnType]
) -> str:
    """Return its path in the table, which is the same for equal values. Raises PartitionError.

    `types` are those of the table's columns, as far as they are known.
    """
    folders = []
    for name, value in zip(names, values, strict=True):
        is_float = value is not None and name in types and types[name].kind == "float"
        folders.append(
            _folder(name, narrowed(value, types[name].bits or 64) if is_float else value)
        )
    path = "/".join(folders)
    if len(path.encode()) > _PATH_BYTES:
        raise PartitionError(
            f"the partition {brief(path)} is too long: its path may have {_PATH_BYTES} bytes"
        )
    return path


def in_utc(cell: Any) -> Any:
    """In their own zone, the two times of an hour that repeats would be equal."""
    return cell.astimezone(UTC) if isinstance(cell, datetime) and cell.tzinfo else cell


def _folder(name: str, value: Any) -> str:
    def refusal(reason: str) -> PartitionError:
        return PartitionError(f"{name} = {brief(value)} cannot name a partition, since {reason}")

    if value == HIVE_NULL:
        raise refusal("it would be read back as None. Replace it")
    if value == "":
        raise refusal("Hive takes it for None, and Spark cannot read it. Replace it by None")
    if isinstance(value, float) and math.isnan(value):
        raise refusal("it is not equal to itself. Replace it by None")
    if isinstance(value, str) and NOT_UNICODE.search(value):
        raise refusal("it is not valid Unicode. Replace it")
    text = _UNSAFE.sub(lambda found: _escape(found[0]), _text(value))
    if text.upper() == "NULL":  # DuckDB would take it for None
        text = _escape(text[0]) + text[1:]
    if is_bookkeeping(f"{name}={text}"):
        text = text.replace(".", _escape("."))
    # DuckDB would not unescape a name, so the client has refused any that needs it.
    folder = f"{name}={text}"
    if len(folder.encode()) > NAME_BYTES:
        raise refusal(f"it is too long: a folder's name may have {NAME_BYTES} bytes. Shorten it")
    return folder


def _text(value: Any) -> str:
    match value:
        case None:
            return HIVE_NULL
        case bytes():  # as Arrow has a UUID
            value = UUID(bytes=value)
        case float():
            value += 0.0  # -0.0 is equal to 0.0
        case decimal.Decimal():
            value = value.normalize(EXACT) if value else 0
        case datetime():  # Spark wants the space
            return str(in_utc(value).isoformat(" "))
    return cell_text(value)


def _escape(character: str) -> str:
    return f"%{ord(character):02X}"
