"""How often one word follows another, with a dict of followers for each word."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

Stripe = dict[str, int]


def Map(source: str, line: str) -> Iterator[tuple[str, Stripe]]:
    for word, follower in pairwise(line.split()):
        yield word, {follower: 1}


def Combine(word: str, stripes: Sequence[Stripe]) -> Stripe:
    total: Counter[str] = Counter()
    for stripe in stripes:
        total.update(stripe)
    return dict(total)


def Reduce(word: str, stripes: Sequence[Stripe]) -> Iterator[tuple[tuple[str, str], int]]:
    for follower, times in sorted(Combine(word, stripes).items()):
        yield (word, follower), times
