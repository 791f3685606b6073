"""Makes of a job's result the table that a Parquet output would have held."""

import io
import pickle
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from cartwheel.client.outputs.result import KeptPairs, Result, WrittenOutput
from cartwheel.client.tables.cells import values_of
from cartwheel.client.tables.packages import needed
from cartwheel.client.tables.partitions import TableColumns
from cartwheel.client.tables.text_outputs import TEXT_FORMATS, lines_of
from cartwheel.engine.compression import decompressing
from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel.text_cells import cell_text
from cartwheel.engine.tables.column_types import ColumnType, struct_of
from cartwheel.engine.writers.arrow_table import table_of
from cartwheel.model.errors import CartwheelError
from cartwheel.model.job.formats import FILES, output_format


def arrow_table(result: Result) -> Any:
    try:
        return _table(result)
    except PluginError as error:
        raise CartwheelError(f"the results make no Arrow table, since {error}") from None


def _table(result: Result) -> Any:
    arrow = needed("pyarrow", "A table of results")
    stats = result.stats
    if isinstance(result, KeptPairs):
        return table_of(result.pairs(), stats.columns, stats.declared, stats.input_schemas)
    if result.format == FILES.name:
        pairs = list(result.pairs())
        names = arrow.array([name for name, _ in pairs], arrow.string())
        contents = arrow.array([content for _, content in pairs], arrow.binary())
        columns = stats.columns if len(stats.columns) == 2 else ("key", "value")
        return arrow.table([names, contents], names=list(columns))
    if result.format == "parquet":
        return _from_parquet(result, arrow)
    if result.format == "txt":
        lines = [line for _, data in _contents(result) for line in lines_of(data)]
        return arrow.table({"value": arrow.array(lines, arrow.string())})
    if result.format not in TEXT_FORMATS or (stats.rows and not stats.types):
        raise CartwheelError(
            f"{result.shown} cannot be read back with its types, as {_why_untyped(result)}. "
            "Submit the job without `output`, or have it write Parquet"
        )
    return _from_text(result, arrow)


def data_frame(result: Result) -> Any:
    pandas = needed("pandas", "to_pandas()")
    table = arrow_table(result)
    return pandas.DataFrame({name: _series(table[name], pandas) for name in table.column_names})


def _why_untyped(output: WrittenOutput) -> str:
    if output.format in TEXT_FORMATS:
        return "its job's report does not have them"
    return f"{output_format(output.format).title} does not keep them exactly"


def _contents(output: WrittenOutput) -> Iterator[tuple[str, bytes]]:
    """Yield each file's path and all its bytes, once it is known to be as the job wrote it."""
    for path, parts in output.files().items():
        data = b"".join(output.chunks(path, parts))
        if data and output.compression:
            data = decompressing(io.BytesIO(data), output.compression).read()
        if data:
            yield path, data


def _from_parquet(output: WrittenOutput, arrow: Any) -> Any:
    parquet = needed("pyarrow.parquet", "A table of results")
    files = ((p, parquet.ParquetFile(arrow.BufferReader(d)).read()) for p, d in _contents(output))
    if output.stats.partitions is None:
        return arrow.concat_tables(table for _, table in files)
    columns = TableColumns(output)
    tables = [columns.added_to(table, path) for path, table in files]
    return arrow.concat_tables(tables) if tables else columns.empty_table()


def _from_text(output: WrittenOutput, arrow: Any) -> Any:
    stats = output.stats
    contents = list(_contents(output))[::-1]
    if not stats.rows:
        return table_of((), stats.columns, stats.declared)
    cut, is_json = TEXT_FORMATS[output.format]
    names = list(stats.types)
    cells: dict[str, list[Any]] = {name: [] for name in names}
    table = None if stats.partitions is None else TableColumns(output)
    in_folders = table.in_folders if table else {}
    in_files = [name for name in names if name not in in_folders]
    while contents:
        path, data = contents.pop()
        for name, more in zip(in_files, cut(data, in_files), strict=True):
            cells[name] += more
        for name, value in table.values_at(path).items() if table else ():
            cells[name] += [value] * (len(cells[in_files[0]]) - len(cells[name]))

    declared = pickle.loads(stats.declared).fields if stats.declared else {}

    def parsed(name: str) -> list[Any]:
        if name in in_folders:
            return cells[name]
        return values_of(cells[name], stats.types[name], declared.get(name), is_json=is_json)

    length = len(cells[names[0]])
    fields, arrays = [], []
    for name in declared or names:  # A table may have more than the job declares.
        values = parsed(name) if name in cells else [None] * length
        column = _column(name, values, cells.get(name, values), declared.get(name), arrow)
        fields.append(column.field(0))
        arrays.append(column[0])
    return arrow.table(arrays, schema=arrow.schema(fields))


def _column(
    name: str, values: list[Any], cells: list[Any], declared: ColumnType | None, arrow: Any
) -> Any:
    """Return a table of one column: in the declared type, or else in any that fits, or as text.

    Text holds more than Arrow does, such as ints of any size and times with a zone.
    """
    schemas = [pickle.dumps(struct_of({name: declared}))] if declared else []
    for schema in (*schemas, b""):
        with suppress(PluginError):
            return table_of((((), {name: value}) for value in values), (), schema)
    both = zip(values, cells, strict=True)
    texts = [None if value is None else cell_text(cell) for value, cell in both]
    return arrow.table({name: arrow.array(texts, arrow.string())})


def _series(column: Any, pandas: Any) -> Any:
    """Convert a column. Left to itself, Arrow would make floats of ints that are beside a null."""
    types = needed("pyarrow.types", "to_pandas()")
    if types.is_nested(column.type) or hasattr(column.type, "storage_type"):
        return pandas.Series(column.to_pylist(maps_as_pydicts="strict"), dtype=object)
    if types.is_integer(column.type) and column.null_count:
        nullable = str(column.type).replace("uint", "UInt").replace("int", "Int")
        return column.to_pandas(types_mapper=lambda _: pandas.api.types.pandas_dtype(nullable))
    return column.to_pandas()
