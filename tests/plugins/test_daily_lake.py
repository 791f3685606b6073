"""The nightly script of docs/daily.md, over several nights, against DuckDB."""

import gzip
import json
import os
import random
import re
import shlex
import shutil
from datetime import UTC, date, datetime, timedelta, timezone
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

from tests.support.commands import invoke
from tools import ROOT

PAGE = (ROOT / "docs" / "daily.md").read_text().replace("\\\n", "")
SAMPLE, NIGHTLY = map(shlex.split, re.findall(r"cartwheel (run .*)", PAGE))
TOTALS = """
select day, page, count(*), count(distinct visitor), sum(size), round(quantile_cont(size, 0.95), 6)
from logged group by all order by all
"""


def log_of(night, write):
    """Write a log that is rotated at 01:00, and so has parts of two days. Return its requests."""
    chance = random.Random(night)
    start = datetime(2027, 1, night, 1, tzinfo=UTC)
    rows, lines = [], []
    for number in range(240):
        time = start + timedelta(minutes=6 * number)
        page, size = chance.choice(["/", "/a", None]), chance.choice([None, 5, 70, 900])
        rows.append(
            {"day": time.date(), "visitor": f"v{chance.randrange(30)}", "page": page, "size": size}
        )
        stamp = time.astimezone(timezone(timedelta(hours=-5))).strftime("%d/%b/%Y:%H:%M:%S %z")
        asked = f"GET {page}?q=1 HTTP/1.1" if page else "-"
        lines.append(f'{rows[-1]["visitor"]} - - [{stamp}] "{asked}" 200 {size or "-"} "-" "curl"')
    write(f"logs/access.log-{night}.gz", gzip.compress("\n".join([*lines, "garbled"]).encode()))
    return rows


def run_nightly(*more):
    done = invoke(*NIGHTLY, *more)
    assert done.returncode == 0, done.stderr
    assert done.stderr.startswith("Job ")
    return json.loads(Path("last-run.json").read_text())


def check_tables(rows):
    with duckdb.connect() as sql:
        sql.register("logged", pa.Table.from_pylist(rows))
        pages = "day, page, requests, visitors, bytes, round(p95_bytes, 6)"
        found = sql.sql(f"select {pages} from 'lake/pages/*/*.parquet' order by all").fetchall()
        assert found == sql.sql(TOTALS).fetchall()
        requests = "select day, visitor, page, size from 'lake/requests/*/*.parquet' order by time"
        assert sql.sql(requests).fetchall() == [tuple(row.values()) for row in rows]


@pytest.mark.install
def test_each_night_parses_one_log_and_deleting_old_logs_loses_nothing(write):
    shutil.copy(ROOT / "plugins" / "daily_lake.py", ".")
    rows = log_of(1, write) + log_of(2, write)
    assert invoke(*SAMPLE[:-1], "10").returncode == 0
    assert run_nightly()["rejected"] == 2
    check_tables(rows)

    rows += log_of(3, write)
    parsing = run_nightly()["stats"]["stages"][0]
    assert (parsing["reused"], parsing["tasks"]) == (2, 3)
    check_tables(rows)

    os.remove("logs/access.log-1.gz")
    rows += log_of(4, write)
    report = run_nightly("-p", f"since={date(2027, 1, 3)}")
    assert report["stats"]["stages"][0]["reused"] == 2
    assert [output["kept_partitions"] for output in report["outputs"]] == [2, 2]
    check_tables(rows)
