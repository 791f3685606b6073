import asyncio
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import cartwheel
from cartwheel import step

EVEN = [(number, str(number)) for number in range(0, 20, 2)]


def numbered(source, line):
    yield int(line), line


@pytest.fixture
def run(inline, write):
    def run(test, **options):
        text = write("text", "".join(f"{number}\n" for number in range(20)))
        plugin = cartwheel.Plugin(flow=lambda text: text.read().map(numbered).filter(test))
        return inline.submit(plugin, text, maps=2, **options)

    return run


def is_even(number, line):
    return number % 2 == 0


async def is_even_later(number, line):
    await asyncio.sleep(0)
    return number % 2 == 0


async def are_even_later(numbers, lines):
    return [number % 2 == 0 for number in numbers]


def are_even_in_turn(numbers, lines):
    while numbers:
        yield numbers.pop(0) % 2 == 0


class IsEven:
    def __call__(self, number, line):
        return number % 2 == 0


class IsEvenLater:
    async def __call__(self, number, line):
        return number % 2 == 0

    async def close(self):
        cartwheel.count("closed")


@pytest.mark.parametrize(
    "test",
    [
        is_even,
        lambda number, line: None if number % 2 else line,
        lambda number, line: np.int64(number) % 2 == 0,
        is_even_later,
        IsEven,
        IsEven(),
        step(IsEven),
        IsEvenLater,
        step(concurrency=3)(is_even),
        step(batch=3)(lambda numbers, lines: np.array(numbers) % 2 == 0),
        step(batch=3)(lambda numbers, lines: pa.array([n % 2 == 0 for n in numbers])),
        step(batch=3)(are_even_in_turn),
        step(batch=3)(are_even_later),
    ],
)
def test_it_keeps_the_pairs_that_pass_in_order(run, test):
    summary = run(test)
    assert list(summary.results()) == EVEN
    assert summary.counters == ({"closed": 2} if test is IsEvenLater else {})


def test_it_names_its_stage_and_reserves_what_its_step_does(run):
    assert [stage["name"] for stage in run(is_even).stats["stages"]] == ["numbered+is_even"]
    stages = run(step(max_tasks=1, name="evens")(is_even)).stats["stages"]
    assert [stage["name"] for stage in stages] == ["numbered", "evens"]


def test_it_keeps_the_columns(inline, write):
    def flow(text):
        return text.read().map(numbered).columns("number", "line").filter(is_even)

    inline.submit(cartwheel.Plugin(flow=flow), write("text", "1\n2\n"), output="out.csv")
    assert Path("out.csv").read_text().splitlines() == ["number,line", "2,2"]


@pytest.mark.parametrize(
    "test",
    [
        lambda number, line: 1 / (number - 5) and number % 2 == 0,
        step(batch=4)(lambda numbers, _: [1 / (n - 5) and n % 2 == 0 for n in numbers]),
    ],
)
def test_an_error_names_its_record_which_can_be_skipped(run, test):
    with pytest.raises(ZeroDivisionError, match="at text, line 6"):
        run(test)
    summary = run(test, skip_bad=1)
    assert list(summary.results()) == EVEN
    assert summary.rejected == 1


class Holding(IsEven):
    def close(self):
        yield 1, "last"


@pytest.mark.parametrize(
    ("test", "message"),
    [
        (lambda value: True, r"filter's function must be a function of \(key, value\)"),
        (None, "filter's function must be a function"),
        (cartwheel.Count, "Count reduces"),
        (numbered, "without `yield`"),
        (Holding, "without `yield`"),
        (lambda number, line: (c == "1" for c in line), "returned a generator"),
        (lambda number, line: is_even_later(number + 1, line), "must be `async def` too"),
        (step(batch=3)(lambda numbers, lines: True), "True or False for each record"),
        (step(batch=3)(lambda numbers, lines: []), "True or False for each record"),
        (step(batch=3)(lambda *lists: zip(*lists, strict=True)), "True or False for each record"),
    ],
)
def test_what_would_keep_the_wrong_pairs_is_refused(run, test, message):
    with pytest.raises(cartwheel.JobFailed, match=message):
        run(test)
