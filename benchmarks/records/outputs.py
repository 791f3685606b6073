"""Checks that contenders wrote the same table: names, types and values."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

from benchmarks.records.batches import ROWS

# Floats that are summed in another order are rounded differently.
_SUM_TOLERANCE = 1e-9


def _read_part(path: Path) -> pa.Table:
    """Only etl is written as text, which has no types of its own."""
    if path.suffix == ".csv":
        options = pyarrow.csv.ConvertOptions(column_types=ROWS)
        return pyarrow.csv.read_csv(path, convert_options=options)
    if path.suffix == ".jsonl":
        options = pyarrow.json.ParseOptions(explicit_schema=ROWS)
        return pyarrow.json.read_json(path, parse_options=options)
    part = pq.read_table(path)
    # Parquet has one type of text. Which Arrow type it is read as is only the writer's hint.
    types = [pa.string() if type == pa.large_string() else type for type in part.schema.types]
    return part.cast(pa.schema(zip(part.column_names, types, strict=True)))


def in_order(table: pa.Table) -> pa.Table:
    return table.sort_by([(name, "ascending") for name in table.column_names])


def read(folder: Path) -> pa.Table:
    return in_order(pa.concat_tables(map(_read_part, folder.glob("[!._]*"))))


def check(what: str, found: pa.Table, expected: pa.Table) -> None:
    if not expected.num_rows or (found.schema, len(found)) != (expected.schema, len(expected)):
        raise AssertionError(
            f"{what} wrote {len(found):,} rows of\n{found.schema}\n"
            f"in place of {len(expected):,} of\n{expected.schema}"
        )
    for name in expected.column_names:
        if name == "revenue":
            is_same = np.allclose(found[name], expected[name], rtol=_SUM_TOLERANCE, atol=0)
        else:
            is_same = found[name].equals(expected[name])
        if not is_same:
            raise AssertionError(f"{what} wrote other values in the column {name}")
