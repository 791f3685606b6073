"""Makes Arrow arrays of a given type: from plain cells, or from the batches that a job emits."""

import importlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.kernel import arrow_rows, arrow_values
from cartwheel.engine.tables.arrow_types import arrow_type, from_arrow, pyarrow
from cartwheel.engine.tables.column_types import ColumnType
from cartwheel.model.limits import MiB

_BATCH_BYTES = 8 * MiB
_ROWS_AT_ONCE = 4096
_CASTS = {("int", "float"), ("int", "decimal")}


def array_of(cells: list[Any], column: ColumnType) -> Any:
    """Return the cells, which are known to fit, as an array."""
    exact = arrow_type(column)
    if not any(map(_is_extension, column.all_within()[1:])):
        return pyarrow().array(cells, exact)
    # pyarrow builds an extension type, such as UUID, only where it is not nested.
    return pyarrow().array(cells, arrow_type(_without_extensions(column))).cast(exact)


def _is_extension(column: ColumnType) -> bool:
    return column.kind == "uuid" or column.arrow_name.startswith("extension")


def _without_extensions(column: ColumnType) -> ColumnType:
    parts = tuple((name, _without_extensions(part)) for name, part in column.parts)
    kind = "bytes" if column.kind == "uuid" else column.kind
    return replace(column, kind=kind, parts=parts, arrow=b"", arrow_name="")


def retyped(array: Any, column: ColumnType) -> Any:
    """Return an array whose values are known to fit, in that type."""
    exact = arrow_type(column)
    cast = array if array.type == exact else _cast(array, exact)
    return array_of(arrow_values(array), column) if cast is None else cast


def conformed(batch: Any, schema: ColumnType) -> Any | None:
    """Return the batch in the schema's types, or None unless Arrow alone can tell that it fits.

    A column whose declared type is open keeps its own.
    """
    arrow = pyarrow()
    fields = schema.fields
    if not fields.keys() >= set(batch.schema.names):
        return None
    arrays = {}
    for name, column in fields.items():
        has_it = name in batch.schema.names
        array = batch[name] if has_it else arrow.nulls(len(batch))
        if not _can_fit(array, column):
            return None
        is_kept = column.is_open or array.type == arrow_type(column)
        arrays[name] = array if is_kept else _cast(array, arrow_type(column))
        if arrays[name] is None:
            return None
    return arrow.record_batch(arrays)


def _cast(array: Any, exact: Any) -> Any | None:
    try:
        return array.cast(exact)
    except (pyarrow().ArrowInvalid, pyarrow().ArrowNotImplementedError, TypeError):
        return None


def _can_fit(array: Any, column: ColumnType) -> bool:
    """Check what a safe cast does not. It would parse text, drop fields and overflow floats."""
    own = from_arrow(pyarrow().field("", array.type))
    if column.kind == "any" or own.kind == "null":
        return column.nullable or not array.null_count
    if array.null_count and not column.nullable:
        return False
    if own.kind != column.kind and (own.kind, column.kind) not in _CASTS:
        return False
    if column.zone is not None and bool(own.zone) != bool(column.zone):
        return False
    if own.kind == "float" and (own.bits or 64) > (column.bits or 64):
        return not _overflows(array, arrow_type(column))
    if not column.parts:
        return True
    inner = _arrays_within(array, own)
    fields = column.fields
    return inner.keys() == fields.keys() and all(_can_fit(inner[n], fields[n]) for n in fields)


def _overflows(floats: Any, narrower: Any) -> bool:
    compute = importlib.import_module("pyarrow.compute")
    wide, narrow = floats.cast("float64"), floats.cast(narrower).cast("float64")
    return not compute.is_inf(wide).equals(compute.is_inf(narrow))


def _arrays_within(array: Any, own: ColumnType) -> dict[str, Any]:
    if own.arrow_name.startswith(("extension", "dictionary")):
        return {}
    if own.kind == "struct":
        present = array.drop_null() if array.null_count else array
        return dict(zip(own.fields, present.flatten(), strict=False))
    return (
        {"key": array.keys, "value": array.items}
        if own.kind == "map"
        else {"item": array.flatten()}
    )


def batches_in(emitted: Any) -> Iterator[Any]:
    """Yield a batch, table or data frame as batches of a few MiB. An empty one gives its types."""
    arrow = pyarrow()
    if (pandas := sys.modules.get("pandas")) and isinstance(emitted, pandas.DataFrame):
        is_named = any(name is not None for name in emitted.index.names)
        emitted = arrow.Table.from_pandas(emitted, preserve_index=is_named)
    table = arrow.table(emitted)
    if len(set(table.schema.names)) < table.num_columns:
        raise PluginError(f"a batch's columns must differ in name, not {brief(table.schema.names)}")
    rows = max(_BATCH_BYTES * len(table) // max(table.get_total_buffer_size(), 1), 1)
    yield from table.to_batches(rows) or [arrow.RecordBatch.from_pylist([], table.schema)]


def rows_in(batch: Any) -> Iterator[list[dict[str, Any]]]:
    for start in range(0, len(batch), _ROWS_AT_ONCE):
        yield arrow_rows(batch.slice(start, _ROWS_AT_ONCE))


def serialized(batch: Any) -> bytes:
    arrow = pyarrow()
    buffer = arrow.BufferOutputStream()
    with arrow.ipc.new_stream(buffer, batch.schema.remove_metadata()) as stream:
        stream.write_batch(batch)
    return bytes(buffer.getvalue().to_pybytes())


def deserialized(data: bytes) -> Any:
    return pyarrow().ipc.open_stream(data).read_next_batch()
