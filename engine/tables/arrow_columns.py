"""Makes Arrow arrays of a given type: from plain cells, or from the batches that a job emits."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.kernel import arrow_rows, arrow_values
from cartwheel.engine.tables.arrow_types import arrow_type, compute, from_arrow, pyarrow, storable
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
    plain = replace(column, parts=parts, arrow=b"", arrow_name="")
    return replace(plain, kind="bytes", length=16) if column.kind == "uuid" else plain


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
    given = dict(zip(batch.schema.names, batch.columns, strict=True))
    if not fields.keys() >= given.keys():
        return None
    arrays = {}
    for name, column in fields.items():
        array = given[name] if name in given else arrow.nulls(len(batch))
        if not _can_fit(array, column):
            return None
        is_kept = column.is_open or array.type == arrow_type(column)
        arrays[name] = array if is_kept else _cast(array, arrow_type(column))
        if arrays[name] is None:
            return None
    return arrow.record_batch(arrays)


def _cast(array: Any, exact: Any) -> Any | None:
    try:
        cast = array.cast(exact)
        cast.validate()
    except (pyarrow().ArrowInvalid, pyarrow().ArrowNotImplementedError, TypeError):
        return None
    return cast


def _can_fit(array: Any, column: ColumnType) -> bool:
    """Check what a safe cast does not. It would parse text, drop fields and overflow floats."""
    if array.null_count and not column.nullable:
        return False
    if column.kind == "any" or array.type == pyarrow().null():
        return True
    is_same = not column.is_open and array.type == arrow_type(column)
    if is_same and all(part.nullable or part.is_required for part in column.all_within()[1:]):
        return True
    own = from_arrow(pyarrow().field("", array.type))
    if own.kind == "int" and column.kind == "float" and column.bits == 16:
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
    wide, narrow = floats.cast("float64"), floats.cast(narrower).cast("float64")
    return not compute().is_inf(wide).equals(compute().is_inf(narrow))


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
    """Yield a batch, table or data frame as batches of a few MiB. An empty one gives its types.

    If Arrow would have to guess its types, it is yielded as lists of rows.
    """
    arrow = pyarrow()
    if (pandas := sys.modules.get("pandas")) and isinstance(emitted, pandas.DataFrame):
        frame = emitted.reset_index() if any(emitted.index.names) else emitted
        _check_names(list(frame.columns))
        if not all(_has_arrow_type(cells, pandas) for _, cells in frame.items()):
            for start in range(0, len(frame), _ROWS_AT_ONCE):
                some = frame.iloc[start : start + _ROWS_AT_ONCE].astype(object)
                yield some.where(some.notna(), None).to_dict("records")
            return
        emitted = arrow.Table.from_pandas(frame, preserve_index=False)
    table = arrow.table(emitted)
    _check_names(table.schema.names)
    schema = arrow.schema(storable(field, is_of_batch=True) for field in table.schema)
    table = table if schema == table.schema else table.cast(schema)
    rows = max(_BATCH_BYTES * len(table) // max(table.nbytes, 1), 1)
    yield from table.to_batches(rows) or [arrow.RecordBatch.from_pylist([], schema)]


def _check_names(names: list[Any]) -> None:
    if len(set(names)) < len(names):
        raise PluginError(f"a batch's columns must differ in name, not {brief(names)}")


def _has_arrow_type(cells: Any, pandas: Any) -> bool:
    """Of objects, Arrow would make dates of datetimes. Of periods, it would make numbers."""
    values = cells.cat.categories if isinstance(cells.dtype, pandas.CategoricalDtype) else cells
    if isinstance(values.dtype, pandas.PeriodDtype | pandas.IntervalDtype | pandas.SparseDtype):
        return False
    return values.dtype != object or pandas.api.types.infer_dtype(values) in ("string", "empty")


def rows_in(batch: Any) -> Iterable[dict[str, Any]]:
    """Return the rows of what `batches_in` has yielded."""
    if isinstance(batch, list):
        return batch
    starts = range(0, len(batch), _ROWS_AT_ONCE)
    return chain.from_iterable(arrow_rows(batch.slice(start, _ROWS_AT_ONCE)) for start in starts)


def serialized(batch: Any) -> bytes:
    arrow = pyarrow()
    buffer = arrow.BufferOutputStream()
    with arrow.ipc.new_stream(buffer, batch.schema.remove_metadata()) as stream:
        stream.write_batch(batch)
    return bytes(buffer.getvalue().to_pybytes())


def deserialized(data: bytes) -> Any:
    return pyarrow().ipc.open_stream(data).read_next_batch()
