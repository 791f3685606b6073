from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from cartwheel import Parquet

Input = Parquet(batches=True)


def Map(source: str, sales: pa.RecordBatch) -> Iterator[tuple[tuple[()], pa.RecordBatch]]:
    yield (), sales.append_column("revenue", pc.multiply(sales["price"], sales["quantity"]))


Reduce = None
