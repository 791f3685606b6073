"""Maps that pass pairs on, but fail as writing them would, while their file and line are known."""

from collections.abc import Iterable, Iterator
from itertools import chain, count
from typing import Any

from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel.text_cells import cell_text, flattened, in_column
from cartwheel.engine.writers.base import RowWriter, writer_for
from cartwheel.engine.writers.schema import SchemaFinder
from cartwheel.model.job.formats import output_format


class CellChecker:
    """Finds the cells that a format cannot hold.

    It keeps nothing between pairs, so `--skip-bad` can set aside a record that fails it.
    """

    def __init__(self, *, format: str, columns: tuple[str, ...]) -> None:
        self._columns = columns
        self._writer = writer_for(format)
        self._spreads_dicts = issubclass(self._writer, RowWriter)
        self._has_schema = output_format(format).schema is not None

    def __call__(self, key: Any, value: Any) -> list[tuple[Any, Any]]:
        cells = flattened(key) if self._writer.writes_keys else []
        if isinstance(value, dict) and self._spreads_dicts:
            self._check(value.items())
            for name in value if self._has_schema else ():
                if type(name) is not str or not name.isascii():
                    cell_text(name)
        else:
            cells += flattened(value)
        if cells:
            self._check(zip(chain(self._columns, count(len(self._columns) + 1)), cells))  # noqa: B905
        return [(key, value)]

    def _check(self, cells: Iterable[tuple[Any, Any]]) -> None:
        safe_types = self._writer.safe_types
        for name, cell in cells:
            kind = type(cell)
            if not (cell.isascii() if kind is str else kind in safe_types):
                try:
                    self._writer.convert_cell(cell)
                except PluginError as error:
                    raise in_column(error, name) from None


class SchemaChecker(SchemaFinder):
    """Checks that rows agree with each other, such as on one type for a Parquet column."""

    def __call__(self, key: Any, value: Any) -> list[tuple[Any, Any]]:
        super().__call__(key, value)
        return [(key, value)]

    def close(self) -> Iterator[Any]:
        """Emit nothing. A map that has `close` never sees a record that `--skip-bad` sets aside."""
        return iter(())
