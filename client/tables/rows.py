"""Reads one file of an output a row at a time, in bounded memory. A list or a dict is its text."""

import csv
import importlib.util
import io
import itertools
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import IO, Any

from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.kernel import arrow_values
from cartwheel.engine.kernel.from_arrow import ArrowValueError
from cartwheel.engine.kernel.rows import Row
from cartwheel.engine.kernel.scalars import PLAIN_TYPES
from cartwheel.engine.kernel.text_cells import cell_text
from cartwheel.engine.readers.cell_parsers import load_json
from cartwheel.engine.readers.tsv import unescaped
from cartwheel.model.errors import CartwheelError
from cartwheel.model.limits import LIMITS

# The names in a file's header, if it has one, and its rows
_Rows = tuple[list[str], Iterator[Row]]

_PARQUET_CELLS_AT_ONCE = 10_000


def lacking_package(format: str) -> str | None:
    """Say what must be installed before this format can be read, if anything."""
    if format == "parquet" and not importlib.util.find_spec("pyarrow"):
        return "reading Parquet needs pyarrow, which is not installed here: pip install pyarrow"
    return None


def _lines(file: IO[bytes]) -> Iterator[str]:
    return (line.removesuffix(b"\n").decode() for line in file)


def _txt(file: IO[bytes], names: list[str]) -> _Rows:
    return [], ({"value": line} for line in _lines(file))


def _tsv(file: IO[bytes], names: list[str]) -> _Rows:
    def row(line: str) -> Row:
        cells = unescaped(line.split("\t"))
        more = (f"column_{number + 1}" for number in range(len(names), len(cells)))
        return dict(zip(itertools.chain(names, more), cells, strict=False))

    return [], map(row, _lines(file))


def _csv(file: IO[bytes], names: list[str]) -> _Rows:
    csv.field_size_limit(max(csv.field_size_limit(), LIMITS.encoded_pair_bytes))
    rows = csv.reader(io.TextIOWrapper(file, "utf-8", newline=""))
    header = next(rows, [])
    return header, (dict(zip(header, cells, strict=False)) for cells in rows)


def _json(file: IO[bytes], names: list[str]) -> _Rows:
    """In an array too, each object has a line of its own."""
    rows = (load_json(line.removesuffix(",")) for line in _lines(file) if line.startswith("{"))
    return [], ({name: _flat(cell) for name, cell in row.items()} for row in rows)


def _parquet(file: IO[bytes], names: list[str]) -> _Rows:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(file)
    header = table.schema_arrow.names
    batches = table.iter_batches(max(_PARQUET_CELLS_AT_ONCE // max(len(header), 1), 20))
    rows = (zip(*map(_arrow_cells, batch.columns, header), strict=True) for batch in batches)
    return header, (dict(zip(header, cells, strict=True)) for some in rows for cells in some)


def _arrow_cells(column: Any, name: str) -> list[Any]:
    import pyarrow

    try:
        return list(map(_flat, arrow_values(column)))
    except ArrowValueError:  # such as nanoseconds, or the year 10000
        try:
            return list(column.cast(pyarrow.large_string()).to_pylist())
        except pyarrow.ArrowException:
            raise CartwheelError(
                f"the column {brief(name)} has a value that only a reader of Parquet can hold"
            ) from None


def _xlsx(file: IO[bytes], names: list[str]) -> _Rows:
    import openpyxl

    sheet = openpyxl.load_workbook(file, read_only=True).active
    rows = (list(map(_sheet_value, cells)) for cells in sheet.iter_rows())
    header = [name for name in next(rows, []) if name is not None]
    return header, (dict(zip(header, cells, strict=False)) for cells in rows)


def _sheet_value(cell: Any) -> Any:
    """openpyxl leaves text escaped, and gives a date as its midnight and a Decimal as a float."""
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None or isinstance(value, str):
        return value and unescape(value)
    if (format := cell.number_format).startswith("0."):
        return Decimal(f"{Decimal(repr(value)):.{len(format) - 2}f}")
    return value.date() if format == "yyyy-mm-dd" else value


def _flat(cell: Any) -> Any:
    if type(cell) in PLAIN_TYPES and type(cell) is not bytes:
        return cell
    try:
        return cell_text(cell)
    except PluginError:  # such as an infinity in a list
        return str(cell)


# Each is given a file that is not compressed, and the names for cells that have only places.
ROW_READERS: dict[str, Callable[[IO[bytes], list[str]], _Rows]] = {
    "tsv": _tsv,
    "csv": _csv,
    "jsonl": _json,
    "json": _json,
    "parquet": _parquet,
    "xlsx": _xlsx,
    "txt": _txt,
}
