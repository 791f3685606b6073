"""Both kernels can be paused between records or groups, and can survey what is left."""

import pytest

from cartwheel.engine.kernel.grouping import Grouping
from cartwheel.engine.kernel.keys import encode_key
from tests.engine.shuffling import mapped, merger


@pytest.mark.parametrize("method", ["add_records", "add_stored"])
def test_a_sink_that_is_stopping_leaves_the_later_records_unread(kernel, method):
    sink = kernel.Mapper(lambda key, n: setattr(sink, "is_stopping", n == 2), kernel.Sink())
    unread = iter(range(5))
    if method == "add_records":
        sink.add_records("source", unread)
    else:
        sink.add_stored(("key", n) for n in unread)
    assert (sink.added, list(unread)) == (3, [3, 4])


@pytest.mark.parametrize("is_join", [False, True])
def test_a_merger_goes_on_where_it_paused_and_knows_where_routing_keys_change(kernel, is_join):
    grouping = Grouping(partition=lambda key: key // 2, value_order=None if is_join else abs)
    runs = [mapped(kernel, [(key, n) for key in range(5)], grouping, 1 << 20) for n in (2, 1)]
    merging = merger(kernel, runs, grouping)
    merging.is_stopping = True
    found, borders = [], []
    sink = kernel.Mapper(lambda *pair: found.append(pair), kernel.Sink())
    for _ in range(5):
        if is_join:
            merging.join(lambda key, left, right: [*right, *left], [1, 1], sink)
        else:
            merging.reduce(lambda key, values: list(values), sink)
        borders.append(merging.is_between_routes() if merging.has_more else None)
    assert found == [(key, [1, 2]) for key in range(5)]
    assert borders == [False, True, False, True, None]
    assert (merging.keys, merging.values, merging.latest_values) == (5, 10, 2)


@pytest.mark.parametrize(("most", "stride"), [(256, 1), (8, 16), (1, 128)])
def test_a_survey_counts_the_values_left_and_lists_evenly_spaced_keys(kernel, most, stride):
    pairs = [(key, None) for key in range(200)]
    runs = [mapped(kernel, pairs, Grouping(), 1 << 20)] * 3
    merging = merger(kernel, runs, Grouping(), encode_key(49), encode_key(150))
    merging.is_stopping = True
    merging.reduce(lambda key, values: None, kernel.Sink())
    assert merging.survey(most) == (300, [encode_key(key) for key in range(50, 150, stride)])
