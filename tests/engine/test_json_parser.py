"""The kernels' JSON parsers, with json.loads as the oracle."""

import json
import random
import sys
from decimal import Decimal

import pytest

CHARACTERS = 'aaabbc  "\\/\n\t\x00\x1f\x7f\x80é\u07ff\u0800語\u2028\uffff\U00010000😀\U0010ffff'
FRAGMENTS = [*'"\\{}[],:-+.eE019 \t\r\n\x00\x0cuNé\ud83d', "\\u", "\\ud83d", "\\ude00", "null", ""]

COMMON = [
    *("0", "-0", "-0.0", "0.0", "0e0", "1E+2", "1e-2", "1e999", "-1e999", "1e-999", "5e-324"),
    *("0.1", "0.30000000000000004", "1.7976931348623157e308", "2.2250738585072011e-308"),
    *("9007199254740993.0", "9007199254740993.001", "9007199254740995.0", "999999999999999999.9"),
    *(str(sign * (2**bits + step)) for sign in (1, -1) for bits in (63, 64) for step in (-1, 0)),
    *("9" * 18, "9" * 19, "9" * 400, "0." + "0" * 400 + "1", "NaN", "true", "false", "null"),
    *('""', r'"\u0000"', r'"\ud83d\uDE00"', r'"\"\\\/\b\f\n\r\t"', r'"\\"', '"\x7f"'),
    *("{}", "[]", '{"":{"":[]}}', '{"a":1,"b":2,"a":3}', r'{"a":1,"\u0061":2}'),
    *(' \t{ "a" : [ 1 , { } , [ ] ] }\t ', "[" * 64 + "]" * 64, "Infinity", "[-Infinity]"),
]
RARE = [
    *(r'"\ud83d"', r'"\ude00\ud83d"', r'"\ud83d\u0041"', '"\ud83d"'),
    *("[1,\r2]", "[" * 65 + "]" * 65),
]
INVALID = [
    *("", " ", "01", "-01", "-", "- 1", "+1", "1.", ".5", "1.e1", "1e", "1e+", "1_0", "0x1", "1 2"),
    *(
        "nul",
        "nulll",
        "True",
        "nan",
        "-NaN",
        "-I",
        "1\x00",
        "\x0c1",
        "\ufeff1",
        "\u0661",
        "9" * 5000,
    ),
    *('"', '"a', '"\\', '"\\"', r'"\x"', r'"\u12"', r'"\u12g4"', '"\\u', '"\t"', '"\x00"', "'a'"),
    *("[", "[1", "[1,", "[1,]", "[,]", "[1 2]", "[1}", "]", "[]]", "[" * 100_000),
    *("{", '{"a"', '{"a":', '{"a":1', '{"a":1,}', '{"a" 1}', "{a:1}", "{1:1}", '{"a":' * 100_000),
]


def random_text(rng):
    size = rng.choice([0, 1, 3, 8, 17, 70])
    return "".join(rng.choices(rng.choice(["abc", CHARACTERS]), k=size))


def random_value(rng, depth=0):
    match rng.randrange(7 if depth < 3 else 5):
        case 0:
            return rng.choice([None, True, False])
        case 1:
            return rng.choice([1, -1]) * rng.getrandbits(rng.randrange(80))
        case 2:
            return round(rng.gauss(0, 1) * 10 ** rng.randrange(-8, 20), rng.randrange(20))
        case 3 | 4:
            return random_text(rng)
        case 5:
            return [random_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return {random_text(rng): random_value(rng, depth + 1) for _ in range(rng.randrange(8))}


def random_line(rng):
    separators = rng.choice([(",", ":"), (", ", ": "), (" ,\t", "\t: ")])
    return json.dumps(random_value(rng), ensure_ascii=rng.random() < 0.5, separators=separators)


def assert_parsed_as_json_does(kernel, lines, parse_float=None):
    """Compare reprs, which tell 1 from 1.0 and 0.0 from -0.0, and show the order of keys."""
    values = kernel.JsonParser(parse_float).leading_values(lines, 0)
    expected = [json.loads(line, parse_float=parse_float) for line in lines]
    assert list(map(repr, values)) == list(map(repr, expected))


@pytest.mark.parametrize("parse_float", [None, Decimal, str])
def test_common_lines_are_all_parsed(kernel, parse_float):
    rng = random.Random(1)
    lines = [*COMMON, *(random_line(rng) for _ in range(500))]
    assert_parsed_as_json_does(kernel, lines, parse_float)


def test_floats_are_rounded_to_the_nearest_and_ties_to_even(kernel):
    rng = random.Random(2)
    lines = []
    for _ in range(3000):
        digits = str(rng.randrange(10, 10 ** rng.randrange(2, 22)))
        point = rng.randrange(1, len(digits))
        tie = Decimal(rng.getrandbits(53) | 2**53 | 1) / 2 ** rng.randrange(1, 4)
        lines += [f"{digits[:point]}.{digits[point:]}", f"-0.{digits}"]
        lines += [f"{tie + Decimal(step):.3f}" for step in ("-0.001", "0", "0.001")]
    assert_parsed_as_json_does(kernel, lines)


def test_strings_that_differ_in_one_place_are_told_apart(kernel):
    texts = ["a" * at + odd + "a" * rest for at in range(35) for rest in range(35) for odd in "abé"]
    assert_parsed_as_json_does(kernel, [f'{{"{text}":"{text}"}}' for text in texts])


def test_parsing_stops_at_an_invalid_line_and_goes_on_after_it(kernel):
    parser = kernel.JsonParser(None)
    for line in INVALID:
        with pytest.raises((ValueError, RecursionError)):
            json.loads(line)
        assert parser.leading_values(["1", "2", line, "3"], 1) == [2], line[:50]
        assert parser.leading_values(["1", "2", line, "3"], 3) == [3]


def test_a_rare_or_damaged_line_is_parsed_as_json_does_or_not_at_all(kernel):
    rng = random.Random(3)
    lines = list(RARE)
    for line in [*COMMON, *(random_line(rng) for _ in range(300))]:
        for at in rng.choices(range(len(line)), k=10):
            lines += [line[:at], line[:at] + rng.choice(FRAGMENTS) + line[at + rng.randrange(2) :]]
    parser = kernel.JsonParser(None)
    for line in lines:
        for value in parser.leading_values([line], 0):
            assert repr(value) == repr(json.loads(line))


def test_an_interrupt_is_not_taken_for_a_bad_line(kernel):
    with pytest.raises(SystemExit):
        kernel.JsonParser(sys.exit).leading_values(["[1.5]"], 0)


def test_a_parser_lets_go_of_the_strings_that_it_remembers(kernel):
    (row,) = kernel.JsonParser(None).leading_values(['{"name":"value"}'], 0)
    expected = json.loads('{"name":"value"}')
    assert [*map(sys.getrefcount, row.popitem())] == [*map(sys.getrefcount, expected.popitem())]
