"""The formats whose columns have no names. The kernel writes them."""

from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any, BinaryIO

from cartwheel.engine.kernel import BlockWriter, Sink, TextWriter
from cartwheel.engine.kernel.text_cells import cell_type, flattened
from cartwheel.engine.kernel.text_rows import places_in
from cartwheel.engine.shuffle.run_file import framed
from cartwheel.engine.tables.padding import layout_of, padded
from cartwheel.engine.writers.base import Writer, WriterOptions


class _KernelWriter(Writer):
    _writer: BlockWriter | TextWriter

    def finish(self) -> None:
        self._writer.flush()


class PairWriter(_KernelWriter):
    def sink(self) -> Sink:
        write = self.file.write
        self._writer = BlockWriter(lambda block: write(framed(block)))
        return self._writer


class TxtWriter(_KernelWriter):
    def sink(self) -> Sink:
        self._writer = TextWriter(self.file.write, False, pairs_in_batch=pairs_in_batch)
        return self._writer


class TsvWriter(_KernelWriter):
    def __init__(self, file: BinaryIO, options: WriterOptions, begins_file: bool) -> None:
        super().__init__(file, options, begins_file)
        # The names of the types that each column has held, which its text does not tell
        self.types: list[set[str]] = []

    def sink(self) -> Sink:
        layouts, types = self.layouts, self.types

        def note_shape(*pair: Any) -> None:
            layouts.note(layout_of(pair))
            _note_types(types, padded(pair, layouts.known) if layouts.known else flattened(pair))

        places = places_in(layouts.known)
        self._writer = TextWriter(self.file.write, True, note_shape, places, pairs_in_batch)
        return self._writer


def pairs_in_batch(emitted: Any) -> Iterator[tuple[Any, Any]]:
    from cartwheel.engine.tables.arrow_columns import batches_in, rows_in

    rows = chain.from_iterable(map(rows_in, batches_in(emitted)))
    return zip(repeat(()), map(tuple, map(dict.values, rows)))


def _note_types(types: list[set[str]], cells: list[Any]) -> None:
    types += [set() for _ in cells[len(types) :]]
    for names, cell in zip(types, cells, strict=False):
        names.add(cell_type(cell))
