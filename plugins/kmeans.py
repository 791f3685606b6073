# /// script
# dependencies = ["numpy>=2"]
# ///
"""The centres of k clusters, by Lloyd's method from the first k points.

A line is a point, with spaces between its numbers.
"""

import numpy as np

from cartwheel import Files, Mean


def Flow(numbers: Files, *, k: int = 3, rounds: int = 100) -> list[tuple[int, tuple[float, ...]]]:
    points = numbers.read().map(
        lambda _, line: [((), np.array(line.split(), float))] if line.strip() else []
    )
    centres = np.array([point for _, point in points.collect(limit=k)])
    for _ in range(rounds):
        nearest = points.map(lambda _, p, at=centres: [(((at - p) ** 2).sum(axis=1).argmin(), p)])
        means = dict(nearest.reduce(Mean).collect())
        moved = np.array([means.get(number, centre) for number, centre in enumerate(centres)])
        if np.array_equal(moved, centres):
            break
        centres = moved
    return [(number, tuple(centre.tolist())) for number, centre in enumerate(centres)]
