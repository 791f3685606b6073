"""Maps that pass pairs on, but fail as writing them would, while their file and line are known."""

from collections.abc import Iterable, Iterator
from itertools import chain, count
from typing import Any

from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel.text_cells import cell_text, flattened, in_column, jsonable
from cartwheel.engine.writers.arrow_types import kind_of
from cartwheel.engine.writers.schema import ShapeFinder
from cartwheel.model.job.outputs import Format

_CONVERTERS = {"jsonl": jsonable, "parquet": kind_of}


class CellChecker:
    """It keeps nothing between pairs, so `--skip-bad` can set aside a record that fails it."""

    def __init__(self, *, format: Format, columns: tuple[str, ...]) -> None:
        self._format, self._columns = format, columns
        self._convert = _CONVERTERS.get(format, cell_text)
        self._harmless = {type(None), bool, int} | (set() if format == "jsonl" else {float})

    def __call__(self, key: Any, value: Any) -> list[tuple[Any, Any]]:
        cells = [] if self._format == "txt" else flattened(key)
        if isinstance(value, dict) and self._format not in ("tsv", "txt"):
            self._check(value.items())
            for name in value if self._format != "jsonl" else ():
                if type(name) is not str or not name.isascii():
                    cell_text(name)
        else:
            cells += flattened(value)
        if cells:
            self._check(zip(chain(self._columns, count(len(self._columns) + 1)), cells))  # noqa: B905
        return [(key, value)]

    def _check(self, cells: Iterable[tuple[Any, Any]]) -> None:
        for name, cell in cells:
            kind = type(cell)
            if not (cell.isascii() if kind is str else kind in self._harmless):
                try:
                    self._convert(cell)
                except PluginError as error:
                    raise in_column(error, name) from None


class ShapeChecker(ShapeFinder):
    """Finds what pairs may not have between them, such as two types in a Parquet column."""

    def __call__(self, key: Any, value: Any) -> list[tuple[Any, Any]]:
        super().__call__(key, value)
        return [(key, value)]

    def close(self) -> Iterator[Any]:
        """Having this keeps it clear of the records that `--skip-bad` sets aside."""
        return iter(())
