"""Reads files as map tasks do."""

import json
import os
from itertools import pairwise
from pathlib import Path

from cartwheel import Csv, Lines
from cartwheel.engine.errors import InputError
from cartwheel.engine.kernel import Mapper, Sink
from cartwheel.engine.planning.input_splits import plan_splits
from cartwheel.engine.progress import Meter
from cartwheel.engine.readers.base import Reader
from cartwheel.engine.readers.csv import record_boundaries
from cartwheel.engine.readers.input_stream import Opener
from cartwheel.model.execution.plan import FileRange
from cartwheel.model.job.inputs import InputFile, version_of

LINES = Lines()


def described(data, name="input"):
    Path(name).write_bytes(data)
    return InputFile(name, os.path.abspath(name), len(data), version_of(os.stat(name)))


def read(file_ranges, format=LINES, encoding="utf-8", on_record=lambda record: None, meter=None):
    records = []
    sink = Mapper(lambda source, record: records.append(record) or on_record(record), Sink())
    for number, file_range in enumerate(file_ranges):
        if number % 3 != 2:  # as if in another process
            record_boundaries._latest.clear()
        Reader(format, encoding, Opener(fetch=bytes), sink, meter or Meter()).read([file_range])
    return records


def cut(file, *offsets):
    return [
        FileRange(file, *ends) for ends in pairwise([0, *offsets, file.size]) if ends[0] < ends[1]
    ]


def planned(files, count, format=LINES, encoding="utf-8"):
    splits = plan_splits(files, count, lambda file: format.is_splittable(file, encoding))
    return [file_range for split in splits for file_range in split.file_ranges]


def rejected(summary, *fields):
    lines = Path(summary.rejects).read_text().splitlines()
    return [tuple(json.loads(line)[field] for field in fields) for line in lines]


def csv_rows(content, *arguments, **options):
    """Return the rows or the error, which must be the same for a split at every offset."""
    file = described(content.encode())
    format = Csv(*arguments, **options)
    outcomes = []
    for offset in range(file.size or 1):
        try:
            outcomes.append(read(cut(file, offset), format))
        except InputError as error:
            outcomes.append(str(error))
    assert outcomes == outcomes[:1] * len(outcomes)
    return outcomes[0]


def find_each_layout_once(monkeypatch):
    """Let a file's ranges share its CSV layout. Finding it for each would be most of the work."""
    find = Csv._layout
    layouts = {}

    def find_once(format, context):
        if context.file not in layouts:
            layouts[context.file] = find(format, context)
        return layouts[context.file]

    monkeypatch.setattr(Csv, "_layout", find_once)
