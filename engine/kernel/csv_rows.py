"""Parses batches of CSV lines, if they hold nothing unusual."""

import re
from typing import Any

_INVALID = r"\ud800-\udfff"


class CsvParser:
    """Gives the cells that `csv.reader` would, for lines that every kind of escape reads alike.

    With `names`, each row is a dict. With `is_spaced`, the spaces that begin a cell are left out.
    """

    def __init__(
        self, delimiter: str, is_spaced: bool, width: int, names: tuple[str, ...] | None
    ) -> None:
        if not delimiter.isascii() or (names is not None and len(names) != width):
            raise ValueError("the delimiter must be ASCII, and each cell must have a name")
        self._width = width
        self._names = names
        mark, spaces = re.escape(delimiter), " *+" * is_spaced
        cell = rf'{spaces}(?:"((?:[^"\\{_INVALID}]|"")*+)"|([^"{mark}{_INVALID}]*+))'
        self._cell = re.compile(mark + cell)
        self._line = re.compile(rf"{cell}(?:{mark}{cell})*+")
        self._delimiter = delimiter

    def tidy_rows(self, lines: list[str]) -> list[Any] | None:
        """Return a row for each line, or None unless all are tidy.

        A tidy line is valid text, and one whole record of `width` cells, not all blank. It has
        quotes only around a cell or doubled inside one, and no backslash between them.
        """
        rows: list[Any] = []
        for line in lines:
            text = line.removesuffix("\n").removesuffix("\r")
            if not self._line.fullmatch(text):
                return None
            found = self._cell.findall(self._delimiter + text)
            cells = [quoted.replace('""', '"') or bare for quoted, bare in found]
            if len(cells) != self._width or not "".join(cells).strip():
                return None
            rows.append(
                cells if self._names is None else dict(zip(self._names, cells, strict=True))
            )
        return rows
