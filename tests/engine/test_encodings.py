import enum
import random
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel import native, reference
from tests.engine import generators
from tests.engine.encoding import blocks_of, round_trip, text_of


@pytest.mark.parametrize("seed", range(20))
def test_bytes_compare_as_keys_do(kernel, seed):
    chance = random.Random(seed)
    keys = [generators.key(chance) for _ in range(150)]
    forms = [(kernel.encode_key(key), generators.order_of(key)) for key in keys]
    for left_bytes, left in forms:
        for right_bytes, right in forms:
            assert (left_bytes < right_bytes) == (left < right)
            assert (left_bytes == right_bytes) == (left == right)


@pytest.mark.parametrize("seed", range(20))
def test_kernels_write_the_same_blocks_and_read_back_what_was_added(seed):
    chance = random.Random(seed)
    pairs = [(generators.key(chance), generators.value(chance)) for _ in range(500)]
    assert blocks_of(native, pairs) == blocks_of(reference, pairs)
    assert repr(round_trip(native, pairs)) == repr(round_trip(reference, pairs)) == repr(pairs)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("tsv", [True, False])
def test_kernels_write_the_same_text(seed, tsv):
    chance = random.Random(seed)

    def cell():
        return generators.key(chance, letters=generators.LETTERS)

    def finite():
        item = cell()
        return None if "inf" in repr(item).lower() else item

    pairs = [(cell(), chance.choice([cell(), [finite()], {"k": finite()}])) for _ in range(500)]
    assert text_of(native, pairs, tsv) == text_of(reference, pairs, tsv)


class Colour(enum.StrEnum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 3


class Money(Decimal):
    pass


class Loud(str):
    def __str__(self):
        return "LOUD"


@pytest.mark.parametrize(
    ("given", "plain"),
    [
        (Colour.RED, "red"),
        (Level.HIGH, 3),
        (Loud("quiet"), "quiet"),
        (generators.Suit.HEARTS, "a"),
        (Money("1.10"), Decimal("1.10")),
        (np.timedelta64(5000, "ns"), timedelta(microseconds=5)),
        (np.int8(-3), -3),
        (np.uint64(2**64 - 1), 2**64 - 1),
        (np.float32(0.5), 0.5),
        (np.float64(2), 2.0),
        (np.True_, True),
        (np.str_("a"), "a"),
        (np.bytes_(b"a"), b"a"),
        (np.datetime64("2024-02-29"), date(2024, 2, 29)),
        (np.datetime64("2024-02-29T01:02:03", "ns"), datetime(2024, 2, 29, 1, 2, 3)),
    ],
    ids=repr,
)
def test_subclasses_and_numpy_scalars_count_as_their_base_type(kernel, given, plain):
    assert repr(round_trip(kernel, [(given, 0)])) == repr([(plain, 0)])
    assert text_of(kernel, [(given, given)]) == text_of(kernel, [(plain, plain)])


@pytest.mark.parametrize(
    ("key", "named"),
    [
        ([1], "list"),
        (("a", {1}), "set"),
        (Fraction(1), "fractions.Fraction"),
        (np.timedelta64(5, "ns"), "numpy.timedelta64"),
        (np.datetime64(1, "ns"), "numpy.datetime64"),
    ],
)
@pytest.mark.parametrize("write", [blocks_of, text_of])
def test_other_keys_are_refused_by_type(kernel, write, key, named):
    with pytest.raises(PluginError, match=f"a {named} cannot be a key"):
        write(kernel, [(key, 1)])


def test_key_depth_is_limited(kernel):
    key = 1
    for _ in range(100):
        key = (key,)
    assert round_trip(kernel, [(key, 1)]) == [(key, 1)]
    with pytest.raises(PluginError, match="at most 100 tuples deep"):
        kernel.encode_key((key,))


def test_values_may_be_cyclic_or_functions(kernel):
    cycle = []
    cycle.append(cycle)
    (_, copy), (_, double) = round_trip(kernel, [(1, cycle), (2, lambda x: 2 * x)])
    assert copy[0] is copy
    assert double(4) == 8


def test_a_value_that_cannot_be_pickled_is_named(kernel):
    with pytest.raises(PluginError, match="type generator cannot be pickled"):
        kernel.encode_value(x for x in [])


@pytest.mark.parametrize(
    ("pair", "row"),
    [
        ((None, True), "\ttrue"),
        (((), 1e22), "1e+22"),
        (((), ()), ""),
        ((("a", (1, 2)), (-(2**63), 2**64)), "a\t1\t2\t-9223372036854775808\t18446744073709551616"),
        (("a\tb\n", "c\r\\"), "a\\tb\\n\tc\\r\\\\"),
        ((b"\xff", date(2024, 1, 2)), "/w==\t2024-01-02"),
        ((1, {"é": [1, None, (b"a", "\n")]}), '1\t{"é": [1, null, ["YQ==", "\\\\n"]]}'),
        ((1, np.array([[1.5, 2], [3, 4]])), "1\t[[1.5, 2.0], [3.0, 4.0]]"),
    ],
)
def test_tsv_rows(kernel, pair, row):
    assert text_of(kernel, [pair]) == row + "\n"


def test_txt_is_the_value_alone_and_unescaped(kernel):
    assert text_of(kernel, [("key", "a\tb\\"), ("key", None)], tsv=False) == "a\tb\\\n\n"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({1, 2}, "a set cannot be written as text"),
        ([object()], "a object cannot be written as text"),
        ("\udc80", "lone surrogate"),
        ({1: "a", "1": "b"}, "both be written as '1'"),
    ],
)
def test_text_never_falls_back_to_str(kernel, value, message):
    with pytest.raises(PluginError, match=message):
        text_of(kernel, [("key", value)])


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (("WN", "AA"), "bare tuple"),
        ("ab", "bare str"),
        ({"a": 1}, r"bare dict.*\.items\(\)"),
        (7, "bare int"),
        (["ab"], "but got the str 'ab'"),
        ([["a", 1]], "but got the list"),
        ([(1, 2, 3)], "but got the tuple"),
    ],
)
def test_what_only_looks_like_pairs_is_refused(kernel, returned, message):
    with pytest.raises(PluginError, match=message):
        blocks_of(kernel, returned)


def test_what_a_generator_returns_is_not_silently_lost(kernel):
    def mixed_styles():
        yield "a", 1
        return [("b", 2)]

    with pytest.raises(PluginError, match=r"returned \[\('b', 2\)\], which would be lost"):
        blocks_of(kernel, mixed_styles())


@pytest.mark.parametrize("alphabet", ["a\n", "é\r\n", "\u010a\u0a0a\n", "😀\U00010a0a\udcff\n"])
def test_lines_end_at_line_feeds_alone_however_wide_the_characters(kernel, alphabet):
    chance = random.Random(alphabet.encode(errors="replace"))
    for length in range(200):
        text = "".join(chance.choices(alphabet, k=length))
        assert kernel.split_lines(text) == text.split("\n")
