"""Random typed rows survive each format that can hold them, by our readers and by others'."""

import base64
import dataclasses
import functools
import json
import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from random import Random
from typing import NamedTuple
from uuid import UUID

import duckdb
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
import pytest

from cartwheel import Csv, JsonLines, Parquet, Plugin, Tsv
from tests.support.formats import records
from tests.support.random_tables import dataclass_of, kinds_within, random_columns, random_rows
from tests.support.workbooks import sheet_rows

SEEDS = [*range(8), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(8, 500))]
exact_json = functools.partial(json.loads, parse_float=Decimal)


class Case:
    """A table, and the way that a job emits it."""

    def __init__(self, seed):
        random = Random(seed)
        self.shape = ("dict", "dataclass", "named tuple", "tuple")[seed % 4]
        self.is_declared = seed // 4 % 2 == 1
        self.is_one_tsv_cell = self.shape in ("dict", "dataclass") and not self.is_declared
        self.is_shuffled, self.is_folder = random.choices([False, True], k=2)
        self.tasks = random.choice([1, 3])
        self.columns = random_columns(random, has_odd_names=self.shape in ("dict", "tuple"))
        self.rows = random_rows(random, self.columns)
        self.kinds = kinds_within(self.columns.values())

    def fits(self, format):
        if format == "parquet":  # where a declared int has 64 bits
            return self.kinds.isdisjoint(["aware time", *["big int"] * self.is_declared])
        is_json = format in ("json", "jsonl") or (format == "tsv" and self.is_one_tsv_cell)
        return not (is_json and "any float" in self.kinds)

    def write(self, client, format):
        """Run the job. Return its summary, and the files that hold its rows."""
        Path("numbers").write_text("".join(f"{number}\n" for number in range(len(self.rows))))
        output = format if self.is_folder else f"out.{format}"
        options = {"maps": self.tasks} | ({"reducers": self.tasks} if self.is_shuffled else {})
        summary = client.submit(self._plugin(), "numbers", output=output, format=format, **options)
        return summary, list(map(str, sorted(Path(format).glob("part-*")))) or [output]

    def _plugin(self):
        schema = {name: kind.annotation for name, kind in self.columns.items()}
        if self.shape == "dataclass":
            schema = dataclass_of(self.columns)
        elif self.shape == "named tuple":
            schema = NamedTuple("Row", list(schema.items()))
        make = dict if isinstance(schema, dict) else schema
        rows = [tuple(r.values()) if self.shape == "tuple" else make(**r) for r in self.rows]
        parts = {"columns": list(schema)} if self.shape == "tuple" else {}
        parts |= {"columns": schema} if self.is_declared else {}
        if not self.is_shuffled:
            return Plugin(lambda _, line: [((), rows[int(line)])], None, **parts)
        keys = list(map(self._key_of, self.rows))

        def regroup(key, values):
            assert key == tuple(getattr(cell, "value", cell) for cell in keys[key[0]])
            yield (), values[0]

        return Plugin(lambda _, line: [(keys[int(line)], rows[int(line)])], regroup, **parts)

    def _key_of(self, row):
        """Return the row's number, and each other cell that a key may hold and be equal by."""
        kinds = self.columns.items()
        return tuple(row[n] for n, kind in kinds if not kind.parts and kind.name != "any float")


# What was written, and what was read, in a form that is equal only if nothing has changed


def written(kind, value):
    return comparable(kind, vars(value) if dataclasses.is_dataclass(value) else value, written)


def comparable(kind, value, of_part):
    parts = kind.parts
    if value is None:
        return None
    if isinstance(value, Enum):
        value = value.value
    if kind.name == "list":
        return [of_part(parts["item"], item) for item in value]
    if kind.name == "struct":
        return {name: of_part(parts[name], cell) for name, cell in value.items()}
    if kind.name == "map":
        entries = ((key, cell) for key, cell in dict(value).items() if cell is not None)
        return {of_part(parts["key"], key): of_part(parts["value"], cell) for key, cell in entries}
    if kind.name == "aware datetime":
        return value.utcoffset() is not None and value.astimezone(UTC)
    return type(value), repr(value) if isinstance(value, float) else value


def as_typed(kind, value):
    """For a reader that gives each value its type. Parquet has an int past 64 bits as a Decimal."""
    if kind.name == "big int" and type(value) is Decimal:
        value = int(value)
    return comparable(kind, value, as_typed)


def as_text(kind, value):
    """For a reader that may give a value as its text, or as what JSON or a sheet has for it."""
    if type(value) is str:
        value = exact_json(value) if kind.parts else FROM_TEXT[kind.name](value)
    elif kind.name in ("float", "any float", "big int") and type(value) is Decimal:
        value = kind.hint(value)
    elif kind.hint is Decimal and type(value) in (int, float):
        value = Decimal(repr(value))
    elif kind.hint is date and type(value) is datetime and value.time() == time():
        value = value.date()
    return comparable(kind, value, as_text)


def duration(text):
    hours, minutes, seconds = text.removeprefix("-").split(":")
    size = timedelta(0, 3600 * int(hours) + 60 * int(minutes), int(Decimal(seconds) * 10**6))
    return -size if text.startswith("-") else size


FROM_TEXT = {
    "str": str,
    "bool": {"true": True, "false": False}.__getitem__,
    "decimal": Decimal,
    "bytes": base64.b64decode,
    "uuid": UUID,
    "date": date.fromisoformat,
    "timedelta": duration,
    **dict.fromkeys(["int", "big int"], int),
    **dict.fromkeys(["float", "any float"], float),
    **dict.fromkeys(["datetime", "aware datetime"], datetime.fromisoformat),
    **dict.fromkeys(["time", "aware time"], time.fromisoformat),
}


def check(case, reader, rows, read_as, *, has_null=True, names=None):
    """`rows` are dicts. Without a null of its own, a format has one cell for None and for ""."""
    assert len(rows) == len(case.rows), reader
    for own, row in zip(case.rows, rows, strict=True):
        assert list(row) == list(names or own), reader
        for name in row:
            kind, value, cell = case.columns[name], own[name], row[name]
            if not has_null:
                value, cell = (None if one in ("", b"") else one for one in (value, cell))
            assert read_as(kind, cell) == written(kind, value), f"{reader}: {name!r}, {kind}"


# The types that other tools are asked for. They read the other columns as text, or not at all.
DUCKDB_TYPES = {
    "bool": "BOOLEAN",
    "int": "BIGINT",
    "float": "DOUBLE",
    "str": "VARCHAR",
    "date": "DATE",
    "datetime": "TIMESTAMP",
    "aware datetime": "TIMESTAMPTZ",
    "time": "TIME",
    "uuid": "UUID",
}
DUCKDB_CSV_TYPES = DUCKDB_TYPES | {"big int": "HUGEINT", "decimal": "DECIMAL(38, 9)"}
ARROW_TYPES = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "str": pa.string()}
ARROW_CSV_TYPES = ARROW_TYPES | {
    "decimal": pa.decimal128(38, 9),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "aware datetime": pa.timestamp("us", "UTC"),
    "time": pa.time64("us"),
}


def types_for(case, types, other=None):
    found = {name: types.get(kind.name, other) for name, kind in case.columns.items()}
    return {name: type for name, type in found.items() if type is not None}


def by_duckdb(source, *arguments):
    return duckdb.sql(f"FROM {source}", params=arguments).to_arrow_table().to_pylist()


def readable(kind):
    """Return the type to ask Tsv or Csv for. Csv would take the text NA for an optional str."""
    if "struct" in kinds_within([kind]):
        return str
    return kind.hint if kind.hint in (str, bytes) else kind.annotation


def as_asked(kind, value):
    return (as_text if readable(kind) is str else as_typed)(kind, value)


def check_tsv(case, client, output, files):
    if case.is_one_tsv_cell:
        rows = records(client, output, Tsv({"row": exact_json}))
        check(case, "Tsv", [row["row"] for row in rows], as_text)
        return
    columns = {name: readable(kind) for name, kind in case.columns.items()}
    check(case, "Tsv", records(client, output, Tsv(columns)), as_asked, has_null=False)
    source = r"read_csv(?, columns=?, delim='\t', quote='', header=false, auto_detect=false)"
    rows = by_duckdb(source, files, types_for(case, DUCKDB_CSV_TYPES, "VARCHAR"))
    rows = [{name: unescaped(cell) for name, cell in row.items()} for row in rows]
    check(case, "DuckDB", rows, as_text, has_null=False)


def unescaped(cell):
    escapes = {r"\t": "\t", r"\n": "\n", r"\r": "\r", r"\\": "\\"}
    return re.sub(r"\\.", lambda found: escapes[found[0]], cell) if type(cell) is str else cell


def check_csv(case, client, output, files):
    columns = {name: readable(kind) for name, kind in case.columns.items()}
    check(case, "Csv", records(client, output, Csv(columns)), as_asked, has_null=False)
    if not case.rows:
        return
    source = """read_csv(?, columns=?, header=true, quote='"', escape='"', auto_detect=false)"""
    rows = by_duckdb(source, files, types_for(case, DUCKDB_CSV_TYPES, "VARCHAR"))
    check(case, "DuckDB", rows, as_text, has_null=False)
    types = types_for(case, ARROW_CSV_TYPES, pa.string())
    options = {
        "parse_options": pyarrow.csv.ParseOptions(newlines_in_values=True),
        "convert_options": pyarrow.csv.ConvertOptions(column_types=types),
    }
    rows = [row for file in files for row in pyarrow.csv.read_csv(file, **options).to_pylist()]
    check(case, "pyarrow", rows, as_text, has_null=False)


def check_jsonl(case, client, output, files):
    check(case, "JsonLines", records(client, output, JsonLines(parse_float=Decimal)), as_text)
    types = types_for(case, DUCKDB_TYPES)
    rows = by_duckdb("read_json(?, columns=?, format='newline_delimited')", files, types)
    check(case, "DuckDB", rows, as_text, names=types)
    types = types_for(case, ARROW_TYPES)
    options = pyarrow.json.ParseOptions(pa.schema(types), unexpected_field_behavior="ignore")
    filled = (file for file in files if Path(file).stat().st_size)
    tables = (pyarrow.json.read_json(file, parse_options=options) for file in filled)
    check(case, "pyarrow", [r for table in tables for r in table.to_pylist()], as_text, names=types)


def check_json(case, client, output, files):
    rows = records(client, output, lambda file: json.load(file, parse_float=Decimal))
    check(case, "json.load", rows, as_text)
    types = types_for(case, DUCKDB_TYPES)
    rows = by_duckdb("read_json(?, columns=?, format='array')", files, types)
    check(case, "DuckDB", rows, as_text, names=types)


def check_parquet(case, client, output, files):
    check(case, "Parquet", records(client, output, Parquet()), as_typed)
    check(case, "pyarrow", pq.read_table(files).to_pylist(), as_typed)
    # DuckDB reads a duration as a number, and renames the fields that odd keys of a map become.
    unlike = {"timedelta", "map"}
    names = [name for name, kind in case.columns.items() if not unlike & kinds_within([kind])]
    if case.rows:
        places = ", ".join(f"#{list(case.columns).index(name) + 1}" for name in names)
        rows = by_duckdb(f"read_parquet(?) SELECT {places}", files)
        check(case, "DuckDB", rows, as_text, names=names)


def check_xlsx(case, client, output, files):
    sheets = filter(None, map(sheet_rows, files))
    rows = [dict(zip(names, row, strict=True)) for names, *rows in sheets for row in rows]
    check(case, "openpyxl", rows, as_text)


CHECKS = {
    "tsv": check_tsv,
    "csv": check_csv,
    "jsonl": check_jsonl,
    "json": check_json,
    "parquet": check_parquet,
    "xlsx": check_xlsx,
}


@pytest.mark.parametrize("seed", SEEDS)
def test_rows_survive(inline, seed):
    case = Case(seed)
    for format in filter(case.fits, CHECKS):
        summary, files = case.write(inline, format)
        CHECKS[format](case, inline, summary.output, files)
