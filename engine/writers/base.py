"""What every writer is given, and what it must do."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from types import NoneType
from typing import Any, BinaryIO, ClassVar

from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel import Mapper, Sink
from cartwheel.engine.kernel.text_cells import cell_text
from cartwheel.engine.writers.padding import LayoutTracker
from cartwheel.engine.writers.schema import RowNamer, Schema, named_cells
from cartwheel.model.execution.layout import Layout
from cartwheel.model.job.formats import PAIRS, output_format
from cartwheel.model.job.inputs import Compression
from cartwheel.model.limits import KiB

_PENDING_BYTES = 256 * KiB


@dataclass(frozen=True)
class WriterOptions:
    """How a stage's parts are written."""

    format: str = PAIRS.name
    compression: Compression | None = None
    # The names that the job gave, if any
    columns: tuple[str, ...] = ()
    # All the output's columns, if its format needs them
    schema: Schema = field(default_factory=dict)
    # How many of the stage's parts, from the first, begin a file
    headers: int = 0
    # The layout of all the output's rows, if they are known to need padding
    layout: Layout = 0


class Writer(ABC):
    """Writes one part. Its class variables let a pair be checked before it gets here."""

    # Converts a cell as the format does, or raises PluginError
    convert_cell: ClassVar[Callable[..., Any]] = staticmethod(cell_text)
    # The types that it never raises for
    safe_types: ClassVar[frozenset[type]] = frozenset({NoneType, bool, int, float})
    writes_keys: ClassVar[bool] = True

    def __init__(self, file: BinaryIO, options: WriterOptions, begins_file: bool) -> None:
        self.file = file
        self.options = options
        self.layouts = LayoutTracker(options.layout)

    @abstractmethod
    def sink(self) -> Sink:
        """Return the sink that takes the part's pairs. It is called once."""

    @abstractmethod
    def finish(self) -> None:
        """Write whatever is still held."""


class RowWriter(Writer):
    """A writer whose columns have names. It gets each pair as a dict of cells."""

    @abstractmethod
    def write_row(self, row: dict[str, Any]) -> None: ...

    def sink(self) -> Sink:
        options = self.options
        write_row = self.write_row
        namer = RowNamer(options.columns, self.layouts)

        def write_in_one_pass(key: Any, value: Any) -> None:
            if (row := namer.named_cells(key, value)) is not None:
                write_row(row)

        def write_by_schema(key: Any, value: Any) -> None:
            row = named_cells(key, value, options.columns, options.layout)
            if not row.keys() <= options.schema.keys():
                raise PluginError(
                    f"a row has the column {min(row.keys() - options.schema.keys())!r}, which it "
                    "did not have when the columns were found. Make the plugin deterministic, "
                    "and submit it anew"
                )
            write_row(row)

        has_schema = output_format(options.format).schema is not None
        return Mapper(write_by_schema if has_schema else write_in_one_pass, Sink())


class LineWriter(RowWriter):
    """A writer of text, which gathers lines so that its file gets few writes."""

    def __init__(self, file: BinaryIO, options: WriterOptions, begins_file: bool) -> None:
        super().__init__(file, options, begins_file)
        self._pending = bytearray()

    def write_line(self, line: bytes) -> None:
        self._pending += line + b"\n"
        if len(self._pending) >= _PENDING_BYTES:
            self._flush()

    def finish(self) -> None:
        self._flush()

    def _flush(self) -> None:
        self.file.write(bytes(self._pending))
        self._pending.clear()


def writer_for(format: str) -> type[Writer]:
    """Import a format's writer. A task pays only for the one that it uses."""
    module, _, name = output_format(format).writer.partition(".")
    writer: type[Writer] = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    return writer
