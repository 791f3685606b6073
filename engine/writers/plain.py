"""The formats whose columns have no names. The kernel writes them."""

from typing import Any

from cartwheel.engine.kernel import BlockWriter, Mapper, Sink, TextWriter
from cartwheel.engine.shuffle.run_file import framed
from cartwheel.engine.writers.base import Writer
from cartwheel.engine.writers.padding import layout_of, padded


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
    writes_keys = False

    def sink(self) -> Sink:
        self._writer = TextWriter(self.file.write, tsv=False)
        return self._writer


class TsvWriter(_KernelWriter):
    def sink(self) -> Sink:
        layouts = self.layouts

        if not layouts.known:
            self._writer = TextWriter(
                self.file.write, tsv=True, note_layout=lambda *pair: layouts.note(layout_of(pair))
            )
            return self._writer
        self._writer = text = TextWriter(self.file.write, tsv=True)

        def write_padded(*pair: Any) -> None:
            layouts.note(layout_of(pair))
            text.add((), tuple(padded(pair, layouts.known)))

        return Mapper(write_padded, Sink())
