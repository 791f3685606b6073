import json
import math
import os
import pickle
from dataclasses import replace
from decimal import Decimal

import pytest

from cartwheel import JsonLines
from cartwheel.engine.errors import InputError, PluginError
from cartwheel.engine.readers.whole_files import OwnFormat
from tests.engine.readers.reading import cut, described, read


def failing_at(bad):
    def check(record):
        assert record != bad

    return check


def test_unusual_lines_keep_their_places_among_the_others():
    lines = ["1", r'"\ud83d"', "", "-Infinity", "\ufeff2", " \x0c", "3", "4"]
    file = described("\n".join(lines).encode())
    assert read(cut(file), JsonLines()) == [1, "\ud83d", -math.inf, 2, 3, 4]
    for value, number in [("\ud83d", 2), (-math.inf, 4), (2, 5), (4, 8)]:
        with pytest.raises(AssertionError) as raised:
            read(cut(file), JsonLines(), on_record=failing_at(value))
        assert raised.value.__notes__ == [f"at input, line {number}: {value!r}"]


def test_parse_float_keeps_money_exact():
    file = described(b'{"price": 19.90, "count": 3}\n[0.10, 1e2, "\\ud83d"]\n')
    assert repr(read(cut(file), JsonLines(parse_float=Decimal))) == repr(
        [{"price": Decimal("19.90"), "count": 3}, [Decimal("0.10"), Decimal("1e2"), "\ud83d"]]
    )


def test_parse_float_must_be_callable():
    with pytest.raises(PluginError, match=r"parse_float must be .* such as Decimal, not 'Decimal'"):
        JsonLines(parse_float="Decimal")


def test_what_parse_float_raises_is_a_bad_record():
    message = "input, line 2 has '2.5', for which parse_float raised ValueError: invalid literal"
    with pytest.raises(InputError, match=message):
        read(cut(described(b"1\n[2.5]\n")), JsonLines(parse_float=int))


def test_a_fault_that_every_record_would_meet_is_not_a_bad_record():
    with pytest.raises(ImportError):
        read(cut(described(b"2.5")), JsonLines(parse_float=lambda _: __import__("not_installed")))


def test_a_pickle_from_before_parse_float_loads():
    stored = b"ccartwheel.engine.readers.lines\nJsonLines\n)\x81."
    assert read(cut(described(b"1.5")), pickle.loads(stored)) == [1.5]


def test_dict_rows_get_the_folders_below_the_input():
    os.makedirs("top=1/day=2/kind=a")
    file = described(b'{"n": 1}\n{"kind": null, "n": "\\ud83d"}\n[3]', "top=1/day=2/kind=a/part")
    assert read(cut(replace(file, depth=2)), JsonLines()) == [
        {"n": 1, "day": "2", "kind": "a"},
        {"n": "\ud83d", "day": "2", "kind": None},
        [3],
    ]


@pytest.mark.parametrize(
    "text",
    [
        '[\n{"n": 1},\n{"n": 2}\n]\n',
        '[{"n": 1},\n {"n": 2}]',
        '[ {\n  "n": 1\n}, {\n  "n": 2\n} ]',
        "\ufeff" + json.dumps([{"n": 1}, {"n": 2}], indent=2).replace("\n", "\r\n"),
    ],
    ids=range(4),
)
def test_an_array_over_many_lines_is_refused_with_a_remedy_that_works(text):
    file = described(text.encode(), "rows.json")
    with pytest.raises(InputError, match=r"line 1 begins a JSON value of many lines.*json\.load"):
        read(cut(file), JsonLines())
    assert read(cut(file), OwnFormat(json.load)) == [{"n": 1}, {"n": 2}]
