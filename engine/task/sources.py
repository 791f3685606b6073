"""Reads a task's input into a sink: records of files, groups of a shuffle, or stored pairs."""

import io
from collections.abc import Iterable, Iterator
from operator import length_hint
from typing import Any

from cartwheel.engine.crash_marker import CrashMarker
from cartwheel.engine.errors import brief, note_key, note_place
from cartwheel.engine.kernel import Mapper, Sink, read_pairs
from cartwheel.engine.program import Program
from cartwheel.engine.progress import Meter
from cartwheel.engine.readers.bad_records import Skipper
from cartwheel.engine.readers.base import Reader
from cartwheel.engine.readers.input_stream import Fetch, Opener
from cartwheel.engine.shuffle.run_file import read_blocks
from cartwheel.engine.task.reduce import blocks_of, reduce_into
from cartwheel.model.execution.plan import Split
from cartwheel.model.execution.results import GroupStats, Rejects
from cartwheel.model.execution.task_protocol import LocalAssignment
from cartwheel.model.execution.tasks import StageTask


def read_input(
    sink: Sink,
    program: Program,
    task: StageTask,
    local: LocalAssignment,
    meter: Meter,
    fetch: Fetch,
    skipper: Skipper | None,
) -> tuple[GroupStats | None, Rejects]:
    source = task.source
    groups = None
    rejects = Rejects()
    crash_marker = CrashMarker(local.crash_marker) if task.uses_crash_marker else None
    marked_sink = sink
    if crash_marker is not None:
        marked_sink = Mapper(crash_marker.marking_keys(lambda *pair: [pair]), sink)
    if program.pairs is not None:
        _add_stored_pairs(
            marked_sink, read_blocks(io.BytesIO(program.pairs), 0, len(program.pairs))
        )
    elif isinstance(source, Split):
        meter.total_bytes = source.size
        opener = Opener(fetch, task.not_visible)
        reader = Reader(
            program.format(), program.encoding, opener, sink, meter, skipper, crash_marker
        )
        rejects = reader.read(source.file_ranges)
    else:
        meter.total_bytes = sum(part.end - part.start for part in local.slices)
        if program.incoming is not None:
            reduction = program.incoming()
            into = sink if reduction.function else marked_sink
            groups = reduce_into(
                into,
                reduction,
                program.sides,
                source,
                task.options.memory,
                local,
                meter,
                crash_marker,
            )
        else:
            for part in local.slices:
                _add_stored_pairs(marked_sink, blocks_of(part, meter))
    if crash_marker is not None:
        crash_marker.mark("after its last record")
    return groups, rejects


def _add_stored_pairs(sink: Sink, blocks: Iterable[bytes]) -> None:
    for pairs in map(read_pairs, blocks):
        unread: Iterator[tuple[Any, Any]] = iter(pairs)
        try:
            sink.add_pairs(unread)
        except BaseException as error:
            key, value = pairs[-1 - length_hint(unread)]
            if key == ():  # which all the rows of a table have
                note_place(error, f"at the row {brief(value)}")
            note_key(error, key)
            raise
