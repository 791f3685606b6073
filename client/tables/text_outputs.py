"""Cuts the files of a text output into columns of cells."""

import io
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from cartwheel.client.tables.packages import needed
from cartwheel.engine.kernel import columns_of
from cartwheel.engine.readers.cell_parsers import load_json
from cartwheel.engine.readers.tsv import unescaped
from cartwheel.engine.tables.arrow_types import pyarrow
from cartwheel.model.errors import CartwheelError
from cartwheel.model.limits import LIMITS

Columns = Iterable[list[Any]]

# Arrow parses a block at a time, and a row must fit in one.
_LARGEST_BLOCK_BYTES = 1 << 30


def lines_of(data: bytes) -> list[str]:
    return data.decode().split("\n")[:-1]


def _tsv(data: bytes, names: list[str]) -> Columns:
    rows = [line.split("\t") for line in lines_of(data)]
    if b"\\" in data:
        rows = list(map(unescaped, rows))
    # With the names on top, there are as many columns as they say, however early the rows end.
    return (cells for _, *cells in itertools.zip_longest(names, *rows))


def _csv(data: bytes, names: list[str]) -> Columns:
    csv = needed("pyarrow.csv", "A table of results")
    table = csv.read_csv(
        io.BytesIO(data),
        csv.ReadOptions(block_size=min(len(data) + 1, _LARGEST_BLOCK_BYTES)),
        csv.ParseOptions(newlines_in_values=True),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow().large_string())),
    )
    return (table[name].to_pylist() for name in names)


def _jsonl(data: bytes, names: list[str]) -> Columns:
    return _columns_of(list(map(load_json, lines_of(data))), names)


def _json(data: bytes, names: list[str]) -> Columns:
    return _columns_of(load_json(data.decode()), names)


def _columns_of(rows: list[dict[str, Any]], names: list[str]) -> Columns:
    if set().union(*rows).difference(names):
        raise CartwheelError(
            f"the output's rows have over {LIMITS.columns:,} different keys, "
            "which is too many for a table. Put the dict in a tuple to make it one cell"
        )
    return columns_of(rows, names)


# For each format: what cuts a file into the named columns, and whether its cells are JSON
TEXT_FORMATS: dict[str, tuple[Callable[[bytes, list[str]], Columns], bool]] = {
    "tsv": (_tsv, False),
    "csv": (_csv, False),
    "jsonl": (_jsonl, True),
    "json": (_json, True),
}
