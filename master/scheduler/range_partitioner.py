"""Divides the keys of a shuffle into ranges of about equal bytes."""

import itertools
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator

from cartwheel.model.execution.results import TaskResult, common_prefix
from cartwheel.model.execution.tasks import ALL_KEYS, KeyRange
from cartwheel.model.limits import LIMITS

# Appended to a routing key, this sorts after all that shares it and before any other key.
_JUST_AFTER = b"\xfe"

_LEAST_SAMPLES = 32
_SAMPLES_PER_RANGE = 100
_MOST_SAMPLES = 16_384
_KEYS_PER_SORT = 200_000


def samples_per_task(tasks: int, expected_ranges: int) -> int:
    return min(max(_LEAST_SAMPLES, _SAMPLES_PER_RANGE * expected_ranges // tasks), _MOST_SAMPLES)


def default_range_count(total_bytes: int, slots: int) -> int:
    """Return enough ranges for whole waves of the slots. Even a few bytes may be much work."""
    waves = max(math.ceil(total_bytes / (LIMITS.range_bytes * slots)), 1)
    return min(waves * slots, LIMITS.tasks_per_stage)


def pick_ranges(results: Iterable[TaskResult], count: int, *, pad: bool) -> list[KeyRange]:
    """Return ranges that cover every key. Too few keys give fewer, unless `pad` is set."""
    sampled = [result for result in results if result.samples.sizes]
    prefix = common_prefix([result.samples.prefix for result in sampled])
    weights: defaultdict[bytes, float] = defaultdict(float)
    for result in sampled:
        weight = result.size / len(result.samples.sizes)
        for key in result.samples.keys_from(len(prefix)):
            weights[key] += weight

    cuts: list[bytes] = []
    unassigned = sum(weights.values())
    filled = 0.0
    hot_key = None
    for seen, key in enumerate(_in_order(list(weights))):
        weight = weights[key]
        ranges_left = count - len(cuts)
        if ranges_left == 1:
            break
        share = unassigned / ranges_left
        out_of_keys = len(weights) - seen < ranges_left
        share_if_cut = (unassigned - filled) / (ranges_left - 1)
        if filled and (filled + weight > share_if_cut or weight >= share or out_of_keys):
            cuts.append(prefix + (key if hot_key is None else hot_key + _JUST_AFTER))
            unassigned -= filled
            filled = 0.0
        filled += weight
        hot_key = key if weight >= share else None
    if pad:
        cuts += [ALL_KEYS.high] * (count - 1 - len(cuts))
    return [KeyRange(*ends) for ends in itertools.pairwise([ALL_KEYS.low, *cuts, ALL_KEYS.high])]


def _in_order(keys: list[bytes]) -> Iterator[bytes]:
    """Sort in several steps. One would hold the GIL long enough to cost the master its lock."""
    piles = [sorted(keys[at : at + _KEYS_PER_SORT]) for at in range(0, len(keys), _KEYS_PER_SORT)]
    starts = [0] * len(piles)
    for border in sorted(keys[:: _KEYS_PER_SORT // 4]):
        ends = [bisect_left(pile, border) for pile in piles]
        yield from sorted(
            itertools.chain(*(p[s:e] for p, s, e in zip(piles, starts, ends, strict=True)))
        )
        starts = ends
    yield from sorted(
        itertools.chain(*(pile[start:] for pile, start in zip(piles, starts, strict=True)))
    )
