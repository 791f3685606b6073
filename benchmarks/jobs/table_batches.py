from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from cartwheel import Parquet, Sum

Input = Parquet(batches=True)
Columns = ["store", "year", "revenue"]


def Map(source: str, sales: pa.RecordBatch) -> Iterator[tuple[tuple[str, int], float]]:
    revenue = pc.multiply(sales["price"], sales["quantity"])
    table = pa.table({"store": sales["store"], "year": pc.year(sales["day"]), "revenue": revenue})
    sums = table.group_by(["store", "year"], use_threads=False).aggregate([("revenue", "sum")])
    for row in sums.to_pylist():
        yield (row["store"], row["year"]), row["revenue_sum"]


Reduce = Sum
