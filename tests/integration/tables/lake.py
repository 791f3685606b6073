"""Rows for the table `lake`, and ways to look at it."""

from pathlib import Path

import duckdb
import pytest

import cartwheel

FORMATS = ["parquet", "csv", "tsv", "jsonl"]


def days(*numbers, **cells):
    return [{"day": number, **(cells or {"n": number})} for number in numbers]


def partitions(table="lake"):
    return sorted({str(path.parent.relative_to(table)) for path in Path(table).rglob("part-*")})


def snapshot():
    """Return what would show any change to the files here."""
    files = filter(Path.is_file, Path().rglob("*"))
    return {path: (path.stat().st_ctime_ns, path.read_bytes()) for path in files}


def refused(message, job, *arguments, **options):
    before = snapshot()
    with pytest.raises(cartwheel.CartwheelError, match=message):
        job(*arguments, **options)
    assert snapshot() == before


def in_duckdb(query, table="lake"):
    return duckdb.sql(query.replace("TABLE", f"read_parquet('{table}/**/*.parquet')")).fetchall()
