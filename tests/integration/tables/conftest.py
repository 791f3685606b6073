import pytest

from cartwheel import Items, Plugin
from tests.support.formats import passing_on


@pytest.fixture
def put(inline):
    """`put(rows)` writes them to the table `lake`, by day."""

    def put(rows, columns=None, **options):
        options = {"output": "lake", "format": "parquet", "partition_by": "day"} | options
        return inline.submit(passing_on(columns), Items(rows), **options)

    return put


@pytest.fixture
def read(inline):
    def read(format, source="lake"):
        job = inline.submit(Plugin(lambda _, row: [((), row)], None, input=format), source)
        return [row for _, row in job.results()]

    return read
