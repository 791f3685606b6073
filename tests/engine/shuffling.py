"""Whole shuffles through a kernel, and a model of them that knows nothing of bytes."""

import tempfile
from dataclasses import dataclass
from itertools import pairwise

from cartwheel.engine.kernel.grouping import Aggregator, Grouping
from tests.engine.generators import order_of


@dataclass(frozen=True, repr=False)
class Ends(Aggregator):
    """Gives the first and last `n` values, and their number. No kernel knows of it."""

    n: int

    def create(self, value):
        return [value], [value]

    def merge(self, states):
        first, last = [], []
        for head, tail in states:
            first = (first + head)[: self.n]
            last = (last + tail)[-self.n :]
        return [(first, last)]

    def finish(self, states, count):
        ((first, last),) = self.merge(states)
        return first, last, count


def written(kernel, fill):
    blocks = []
    writer = kernel.BlockWriter(blocks.append)
    fill(writer)
    writer.flush()
    return blocks


def merger(kernel, runs, grouping, low=b"", high=b"\xff"):
    return kernel.Merger([iter(run) for run in runs], low, high, grouping, tempfile.TemporaryFile)


def mapped(kernel, pairs, grouping, memory):
    spills = []

    def spill():
        spills.append(written(kernel, grouper.drain))

    grouper = kernel.Grouper(grouping, memory, spill, tempfile.TemporaryFile)
    grouper.add_pairs(pairs)
    spill()
    return written(kernel, merger(kernel, spills, grouping).copy_to)


def shuffle(kernel, pairs, grouping, function=None, *, chance=None, reducing_kernel=None):
    """Return the reduced pairs. With `chance`, the maps, spills and key ranges are random."""
    reducing_kernel = reducing_kernel or kernel
    borders, memory, cuts = [], 1 << 26, []
    if chance:
        borders = sorted(chance.choices(range(len(pairs)), k=chance.randrange(5)))
        memory = chance.choice([1, 15_000, 1 << 26])
    parts = pairwise([0, *borders, len(pairs)])
    runs = [mapped(kernel, pairs[start:end], grouping, memory) for start, end in parts]
    if chance:
        blocks = chance.choices([block for run in runs for block in run], k=chance.randrange(5))
        keys = [kernel.routing_key_at(block, chance.randrange(len(block))) for block in blocks]
        cuts = sorted(chance.choice([key, key + b"\xfe", key[:3]]) for key in keys)
    results = []
    sink = reducing_kernel.Mapper(
        lambda key, value: results.append((key, value)), reducing_kernel.Sink()
    )
    for low, high in pairwise([b"", *cuts, b"\xff"]):
        merger(reducing_kernel, runs, grouping, low, high).reduce(function, sink)
    return results


def modelled(pairs, reduce, partition=lambda key: None):
    groups = {}
    for key, value in pairs:
        groups.setdefault(order_of(key), (key, []))[1].append(value)
    ordered = sorted(groups.values(), key=lambda g: (order_of(partition(g[0])), order_of(g[0])))
    return [(key, reduce(values)) for key, values in ordered]


def grouping_of(reducer):
    return Grouping(aggregator=reducer)
