"""The reference kernel's sink for outputs whose columns have names."""

from typing import Any, Protocol
from uuid import UUID

from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel.cells import is_batch, is_record, plain_cell
from cartwheel.engine.kernel.scalars import plain_scalar
from cartwheel.engine.kernel.sinks import Sink
from cartwheel.engine.kernel.text_cells import cell_text, flattened

Row = dict[Any, Any]
# The name of each cell of a pair's tuples, and a row of None with the columns that come first
Template = tuple[tuple[Any, ...], Row]

BATCH_ROWS = 4096


class RowHandler(Protocol):
    """What a RowSink leaves to Python. It calls none of these for an ordinary row."""

    def template_for(self, key: Any, value: Any) -> Template:
        """It gets one pair of each way that their tuples nest."""

    def admit(self, key: Any, value: Any, row: Row, novel: list[Any]) -> None:
        """Raise an error to refuse the row. It gets each one that is unlike all that it admitted.

        That is one that lacks a field, or has a `novel` one: new, of a new type, or larger somehow.
        """

    def write(self, rows: list[Row]) -> None:
        """Take rows whose cells are plain, and are no longer the plugin's to change."""

    def add_batch(self, batch: Any) -> None:
        """Take an Arrow batch or table that was emitted under the key ()."""


class RowSink(Sink):
    """Makes a row of each pair, and passes them on in lists. Arrow wants a UUID as its bytes."""

    def __init__(self, handler: RowHandler, uuids_as_bytes: bool) -> None:
        self._handler = handler
        self._uuids_as_bytes = uuids_as_bytes
        self._rows: list[Row] = []

    def _accept(self, key: Any, value: Any) -> None:
        if key == () and is_batch(value):
            self._handler.add_batch(value)
            return
        names, empty_row = self._handler.template_for(key, value)
        cells = flattened(key) + ([] if is_record(value) else flattened(value))
        row = empty_row | dict(zip(names, cells, strict=True))
        if is_record(value):
            row |= named_fields(plain_cell(value), names)
        self._handler.admit(key, value, row, list(row))
        self._rows.append({name: self._plain(cell) for name, cell in row.items()})
        if len(self._rows) >= BATCH_ROWS:
            self.flush()

    def _plain(self, item: Any) -> Any:
        cell = plain_cell(item)
        if type(cell) is list:
            return [self._plain(part) for part in cell]
        if type(cell) is dict:
            return {self._plain_name(name): self._plain(part) for name, part in cell.items()}
        return cell.bytes if type(cell) is UUID and self._uuids_as_bytes else cell

    def _plain_name(self, name: Any) -> Any:
        return name if isinstance(plain_scalar(name), tuple) else self._plain(name)

    def flush(self) -> None:
        rows, self._rows = self._rows, []
        if rows:
            self._handler.write(rows)


def named_fields(record: dict[Any, Any], taken: tuple[Any, ...]) -> dict[str, Any]:
    """Return the record with str for its names, which must differ from those that are taken."""
    fields: dict[str, Any] = {}
    for own, cell in record.items():
        name = own if type(own) is str else cell_text(own)
        if name in fields or name in taken:
            raise named_twice(name)
        fields[name] = cell
    return fields


def named_twice(name: str) -> PluginError:
    return PluginError(
        f"two columns would be named {name!r}. "
        "Rename one, or emit the key () to write only the dict"
    )


def unlike_earlier(values: list[Any]) -> list[Any]:
    """Return at least those values that RowHandler.admit would get."""
    return values


def columns_of(rows: list[Row], names: list[Any]) -> list[list[Any]]:
    """Return the cells of each of these columns, with None where a row has none."""
    return [[row.get(name) for row in rows] for name in names]
