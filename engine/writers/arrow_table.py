"""Makes of pairs, in memory, the table that a Parquet output of them would hold."""

import io
import pickle
from collections.abc import Iterable
from typing import Any

from cartwheel.engine.tables.arrow_types import pyarrow
from cartwheel.engine.tables.column_types import types_by_name
from cartwheel.engine.writers.base import WriterOptions
from cartwheel.engine.writers.chunks import ChunkMaker, options_for_chunks
from cartwheel.engine.writers.parquet import ArrowWriter


def table_of(
    pairs: Iterable[tuple[Any, Any]],
    columns: tuple[str, ...],
    declared: bytes,
    input_schemas: Iterable[bytes] = (),
) -> Any:
    """The arguments after `pairs` are as in the output's OutputStats."""
    input_types = types_by_name(map(pickle.loads, input_schemas))
    schema = pickle.loads(declared) if declared else None
    options = WriterOptions("parquet", columns=columns, declared=schema)
    chunks: list[tuple[Any, ...]] = []
    maker = ChunkMaker(options, lambda *pair: chunks.append(pair))
    maker.sink().add_pairs(iter(pairs))
    maker.flush()

    options = options_for_chunks(options, maker.findings, input_types)
    writer = ArrowWriter(io.BytesIO(), options, True)
    writer.sink().add_pairs(chunks)
    writer.finish()
    return pyarrow().Table.from_batches(writer.batches, writer.arrow_schema)
