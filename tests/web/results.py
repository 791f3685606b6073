"""Runs jobs that write given rows, and reads what the UI makes of them."""

import html
import io
import pickle
import re
from pathlib import Path
from types import SimpleNamespace

from cartwheel import Plugin, WholeFiles
from cartwheel.model.reporting.report import OutputStats
from tests.support.workbooks import sheet_rows

# One plugin for all rows, so that it is installed once
EMIT = Plugin(lambda _, data: pickle.loads(data), None, input=WholeFiles(binary=True))


def job_writing(client, *parts, plugin=EMIT, **options):
    """Run a job with a task for each part, which is a list of records or of pairs."""
    files = [Path(f"rows-{number}") for number in range(len(parts))]
    for file, rows in zip(files, parts, strict=True):
        file.write_bytes(pickle.dumps([row if type(row) is tuple else ((), row) for row in rows]))
    return client.submit(plugin, files, maps=len(parts), **options)


def view_of(summary, format, **changes):
    """Return what the results need of the view of an `inline` job, which keeps no record."""
    (output,) = summary._results.values()
    request = SimpleNamespace(
        id=summary.job_id,
        destination=output,
        format=output.format,
        compression=output.compression,
        suffix=format,
    )
    stats = OutputStats(**vars(output.stats) | changes)
    return SimpleNamespace(
        history=SimpleNamespace(request=request, parts=stats.parts),
        report=SimpleNamespace(outputs=[stats], output=summary.output),
    )


def workbook_rows(response):
    assert response.status_code == 200, response.text
    return sheet_rows(io.BytesIO(response.content))


def words_of(response):
    """Return a page's text, as it is read."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())
