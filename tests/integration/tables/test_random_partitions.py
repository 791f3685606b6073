"""Random typed rows come back from a table, written by two jobs, as from a plain output."""

import random

import pytest

from cartwheel import Csv, Items, JobFailed, JsonLines, Parquet, Plugin, Tsv
from tests.support.formats import passing_on
from tests.support.random_tables import random_columns, random_rows

SEEDS = [*range(8), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(8, 400))]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_table_has_the_rows_of_a_plain_output(inline, seed):
    chance = random.Random(seed)
    format = ["parquet", "csv", "tsv", "jsonl"][seed % 4]
    kinds = random_columns(chance, has_odd_names=False)
    schema = {name: kind.annotation for name, kind in kinds.items()} | {"part": int}
    rows = [row | {"part": chance.randrange(3)} for row in random_rows(chance, kinds)]

    def written(rows, **options):
        summary = inline.submit(passing_on(schema), Items(rows), format=format, **options)
        readers = {"csv": Csv(schema), "tsv": Tsv(schema), "jsonl": JsonLines()}
        reading = Plugin(lambda _, row: [((), row)], None, input=readers.get(format, Parquet()))
        # Only their text makes two NaNs equal.
        return {row["n"]: repr(row) for _, row in inline.submit(reading, summary).results()}

    try:
        expected = written(rows, output="plain")
    except JobFailed:  # as for an int that is too large for Parquet
        with pytest.raises(JobFailed):
            written(rows, output="lake", partition_by="part")
        return
    options = {"output": "lake", "partition_by": "part", "overwrite": True}
    assert written(rows, part_rows=chance.choice([None, 7, 40]), **options) == expected
    again = [row for row in rows if row["part"] == 1]
    assert written(again, maps=2, **options) == {row["n"]: expected[row["n"]] for row in again}
