from collections.abc import Iterator
from typing import Any

from cartwheel import Parquet, Sum

Input = Parquet()
Columns = ["store", "year", "revenue"]


def Map(source: str, sale: dict[str, Any]) -> Iterator[tuple[tuple[str, int], float]]:
    yield (sale["store"], sale["day"].year), sale["price"] * sale["quantity"]


Reduce = Sum
