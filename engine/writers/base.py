"""What every writer is given, and what it must do."""

import importlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, cast

from cartwheel.engine.kernel import Sink
from cartwheel.engine.tables.padding import LayoutTracker
from cartwheel.model.execution.layout import Layout
from cartwheel.model.job.formats import PAIRS, output_format
from cartwheel.model.job.inputs import Compression

if TYPE_CHECKING:
    from cartwheel.engine.tables.column_types import ColumnType


@dataclass(frozen=True)
class WriterOptions:
    """How a stage's parts are written."""

    format: str = PAIRS.name
    compression: Compression | None = None
    # The names that the job gave, if any
    columns: tuple[str, ...] = ()
    # All the output's columns, if they have been found
    schema: dict[str, "ColumnType"] = field(default_factory=dict)
    # How many of the stage's parts, from the first, begin a file
    headers: int = 0
    # The layout of all the output's rows, if they are known to need padding
    layout: Layout = 0
    # The schema that the job gave, if any
    declared: "ColumnType | None" = None
    # If the stage reads chunks that an earlier one stored: the name for each of their column ids
    chunk_names: dict[Any, str] | None = None
    partition_by: tuple[str, ...] = ()
    # Once a partitioned table's columns are found: all of them, as `schema` has only its files'
    table_schema: dict[str, "ColumnType"] | None = None
    part_rows: int | None = None


class Writer(ABC):
    """Writes one part."""

    # Whether it spreads records over named columns, and checks rows against a declared schema
    names_columns: ClassVar[bool] = False

    def __init__(self, file: BinaryIO, options: WriterOptions, begins_file: bool) -> None:
        self.file = file
        self.options = options
        self.layouts = LayoutTracker(options.layout)
        # The rows so far, if that is not the number of pairs
        self.rows: int | None = None

    @staticmethod  # noqa: B027 - the kernel's own writers need no check beforehand
    def check_cell(cell: Any, name: str) -> None:
        """Raise PluginError, naming the column, if a format without types cannot hold it."""

    @classmethod
    def checking_sink(cls, options: WriterOptions) -> Sink:
        """Return a sink that fails on a pair that cannot be written, and writes nothing."""
        return cls(cast(BinaryIO, SimpleNamespace(write=len)), options, False).sink()

    @abstractmethod
    def sink(self) -> Sink:
        """Return the sink that takes the part's pairs. It is called once."""

    @abstractmethod
    def finish(self) -> None:
        """Write whatever is still held."""


def writer_for(options: WriterOptions) -> type[Writer]:
    """Import a format's writer. A task pays only for the one that it uses."""
    format = output_format(options.format)
    place = (
        (options.declared or options.partition_by) and format.writer_by_schema
    ) or format.writer
    module, _, name = place.partition(".")
    writer: type[Writer] = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    return writer
