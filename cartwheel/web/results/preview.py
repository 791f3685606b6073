"""The first rows of a result, and words for all that they leave out."""

from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from cartwheel.client.console.text import counted
from cartwheel.client.tables.rows import lacking_package
from cartwheel.engine.kernel.rows import Row
from cartwheel.engine.kernel.text_cells import cell_text
from cartwheel.model.errors import CartwheelError
from cartwheel.model.limits import MiB
from cartwheel.web.results.stored import LARGEST_CHECKED_PART, Result
from cartwheel.web.results.table import Table, TooMuchText

_ROWS = 20
_COLUMNS = 50
_CHARS = 200
_BYTES = 8 * MiB


class Cell(NamedTuple):
    text: str
    # How many of its characters are not shown
    left_out: int


@dataclass(frozen=True)
class Preview:
    columns: list[str] = field(default_factory=list)
    rows: list[list[Cell]] = field(default_factory=list)
    # Sentences that say what is not shown, and why
    notes: list[str] = field(default_factory=list)


def preview_of_files(result: Result) -> Preview:
    rows = [[shortened(file.name), shortened(f"{file.size:,}")] for file in result.files[:_ROWS]]
    return Preview(["File", "Bytes"], rows, _on_rows(len(rows), len(result.files), "file"))


def first_rows(table: Table) -> tuple[list[Row], str]:
    """Return the rows to show and, if there are fewer than there should be, the reason."""
    result = table.result
    if problem := lacking_package(result.format.name):
        return [], problem
    rows: list[Row] = []
    try:
        with closing(table.rows(result.checked, _BYTES)) as read:
            rows.extend(islice(read, _ROWS))
    except TooMuchText:
        return rows, "the rows are too long"
    except CartwheelError as error:
        return rows, str(error)
    except Exception as error:  # A reader's fault must not cost the rest of the job's page.
        return rows, f"the rows cannot be read here ({type(error).__name__}: {error})"
    if len(rows) >= min(result.stats.rows, _ROWS):
        return rows, ""
    if not result.checked:
        return rows, (
            f"the result begins with a part of over {LARGEST_CHECKED_PART // MiB} MiB, and this "
            "page cannot wait to check that it is still what the job wrote. A download does check"
        )
    return rows, "the rows lie too far into the result for this page to look for them"


def preview_of_rows(table: Table, rows: list[Row], why_so_few: str) -> Preview:
    names = list(islice(table.names, _COLUMNS))
    is_text = table.result.format.name == "txt"
    if why_so_few and not rows:
        return Preview(notes=[f"There is no preview, since {why_so_few}."])
    cells = [[shortened(row.get(name)) for name in names] for row in rows]
    notes = _on_rows(len(rows), table.result.stats.rows, "row")
    if why_so_few:
        notes.append(f"No more are shown, since {why_so_few}.")
    if len(table.names) > len(names):
        notes.append(f"The first {len(names)} of {len(table.names):,} columns are shown.")
    if any(cell.left_out for row in cells for cell in row):
        notes.append(f"Long cells are cut at {_CHARS} characters here, but not in a download.")
    return Preview([] if is_text else names, cells, notes)


def shortened(cell: object) -> Cell:
    text = cell if isinstance(cell, str) else cell_text(cell)
    return Cell(text[:_CHARS], max(len(text) - _CHARS, 0))


def _on_rows(shown: int, total: int, noun: str) -> list[str]:
    if not total:
        return [f"The job wrote no {noun}s."]
    if shown >= total:
        return []
    return [f"The first {shown} of {counted(total, noun)} {'is' if shown == 1 else 'are'} shown."]
