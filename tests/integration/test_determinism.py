"""The same rows in the same order, on every cluster and however the work is divided."""

import dataclasses
import random
from pathlib import Path

import pytest

from tests.support.jobs import WORDCOUNT, files, rows


def test_rows_and_counters_do_not_depend_on_maps_reducers_or_memory(client, write):
    chance = random.Random(0)
    lines = [" ".join(f"w{chance.randrange(30_000)}" for _ in range(8)) for _ in range(12_000)]
    write("text", "\n".join(lines))
    plugin = write(
        "job.py",
        """
        import cartwheel

        def Map(source, line):
            cartwheel.count("lines")
            cartwheel.count("tenths", 0.1)
            for place, word in enumerate(line.split()):
                yield word, place

        def Reduce(word, places):
            cartwheel.count("words")
            return list(places)
        """,
    )
    expected = {}
    for line in lines:
        for place, word in enumerate(line.split()):
            expected.setdefault(word, []).append(place)
    settings = [{}, {"maps": 1, "reducers": 1, "memory": "1M"}, {"maps": 70, "reducers": 5}]
    summaries = [client.submit(plugin, "text", **options) for options in settings]
    for summary in summaries:
        assert list(summary.results()) == sorted(expected.items())
        assert summary.counters == {"lines": 12_000, "tenths": 1200.0, "words": len(expected)}
    assert summaries[1].stats["stages"][0]["spills"] > 1
    assert [stage["tasks"] for stage in summaries[2].stats["stages"]] == [70, 5]


def test_hashes_that_differ_by_process_do_not_matter(client, write):
    inputs = files(write, *["pear"] * 20)
    assert rows(client, WORDCOUNT, inputs, maps=20, reducers=3) == [("pear", 20)]


def test_mixed_types(client, write):
    plugin = write(
        "job.py",
        """
        def Map(source, line):
            return [(None, 1), (("a", None), 1), ("a", 1)]

        def Reduce(key, values):
            return len(values)
        """,
    )
    found = rows(client, plugin, files(write, *"xxxx"), maps=4, reducers=3)
    assert found == [(None, 4), ("a", 4), (("a", None), 4)]


@pytest.mark.parametrize("combine", ["", "Combine = Reduce"])
@pytest.mark.parametrize("reducers", [1, 2, 7])
def test_keys_that_are_equal_across_types(client, write, reducers, combine):
    plugin = write(
        "job.py",
        f"""
        def Map(source, line):
            yield eval(line), 1

        def Reduce(key, values):
            return sum(values)

        {combine}
        """,
    )
    inputs = files(write, "1\n1.0", "True\n'1'", "2**53+1\nfloat(2**53)")
    found = rows(client, plugin, inputs, maps=4, reducers=reducers)
    assert repr(found) == repr([(1, 3), (2.0**53, 1), (2**53 + 1, 1), ("1", 1)])


@pytest.mark.parametrize("reduce", ["None", "lambda key, values: ((key, v) for v in values)"])
def test_values_are_captured_when_emitted(client, write, reduce):
    plugin = write(
        "job.py",
        f"""
        def Map(source, line):
            box = [None]
            for box[0] in range(3):
                yield "key", box

        Reduce = {reduce}
        """,
    )
    assert rows(client, plugin, files(write, "x")) == [("key", [0]), ("key", [1]), ("key", [2])]


@pytest.mark.parametrize(("setting", "expected"), [("None", [10, 9, 2]), ("True", [2, 9, 10])])
def test_order_does_not_depend_on_timing(consul, write, gates, setting, expected):
    plugin = write(
        "job.py",
        f"""
        from gates import GATES, hold

        def Map(source, line):
            if line == "10":
                hold("last map ran")
            if line == "02":
                open(GATES + "/last map ran", "w").close()
            yield "key", int(line)

        def Reduce(key, values):
            return values

        SortValues = {setting}
        """,
    )
    inputs = files(write, "10\n", "09\n", "02\n")
    assert rows(consul, plugin, inputs, maps=3, reducers=3) == [("key", expected)]


def test_a_map_only_job_keeps_input_order_and_names_sources_as_given(client, write):
    plugin = write("job.py", "Map = lambda source, line: [(source, line)]\nReduce = None")
    write("z", "3\n2")
    for name in ("b/x", "b.txt", "a"):
        write(f"folder/{name}", name)
    assert rows(client, plugin, ["./z", "folder/"], maps=5) == [
        ("./z", "3"),
        ("./z", "2"),
        ("folder/a", "a"),
        ("folder/b.txt", "b.txt"),
        ("folder/b/x", "b/x"),
    ]


def test_partition_keeps_keys_that_share_a_route_in_one_part(client, write):
    plugin = write(
        "job.py",
        """
        from cartwheel import Count as Reduce

        def Map(source, line):
            return [(number, None) for number in range(30)]

        def Partition(key):
            return -(key % 3)
        """,
    )
    client.submit(plugin, files(write, "x", "x"), output="out", maps=2, reducers=3)
    parts = [path.read_text() for path in sorted(Path("out").glob("part-*"))]
    assert parts == ["".join(f"{n}\t2\n" for n in range(first, 30, 3)) for first in (2, 1, 0)]


def test_classes_get_an_instance_per_task_and_may_emit_when_closed(client, write):
    plugin = write(
        "job.py",
        """
        from collections import Counter

        class Map:
            def __init__(self, *, weight: int):
                self.counts, self.weight = Counter(), weight

            def __call__(self, source, line):
                self.counts[line] += self.weight

            def close(self):
                yield from self.counts.items()

        class Reduce:
            def __call__(self, key, values):
                return sum(values) if key != "dropped" else None
        """,
    )
    inputs = files(write, "a\nb\na\n", "dropped\nb\n")
    assert rows(client, plugin, inputs, maps=3, params={"weight": 5}) == [("a", 10), ("b", 10)]


def test_results_bring_the_plugins_own_classes_and_outlive_the_client(client, write):
    plugin = write(
        "job.py",
        """
        import dataclasses

        @dataclasses.dataclass
        class Size:
            letters: int

        def Map(source, line):
            yield line, Size(len(line))

        def Reduce(key, sizes):
            return Size(sum(size.letters for size in sizes))
        """,
    )
    summary = client.submit(plugin, files(write, "ab\nab\nc"))
    both = zip(summary.results(), summary.results(), strict=True)
    assert [(a[0], dataclasses.asdict(b[1])) for a, b in both] == [
        ("ab", {"letters": 4}),
        ("c", {"letters": 1}),
    ]


def test_empty_input(client, write):
    empty, letter = files(write, "", "a")
    assert rows(client, WORDCOUNT, [empty, letter], reducers=8) == [("a", 1)]
    assert rows(client, WORDCOUNT, empty, reducers=8) == []
    client.submit(WORDCOUNT, empty, output="none.tsv")
    assert Path("none.tsv").read_bytes() == b""


def test_results_have_one_copy_of_a_class_whichever_task_sent_it(consul, write):
    plugin = write(
        "job.py",
        """
        import dataclasses, enum, functools

        @functools.cache
        def double(number):
            return 2 * number

        class Unit(enum.Enum):
            METRE = 1

        @dataclasses.dataclass(frozen=True)
        class Size:
            unit: Unit = Unit.METRE

            def doubled(self):
                return double(self.unit.value), self.unit is Unit.METRE

        def Map(source, line):
            return [(number, None) for number in range(3000)]

        def Reduce(key, values):
            return Size()
        """,
    )
    summary = consul.submit(plugin, files(write, "x"), reducers=4)
    (size,) = {value for _, value in summary.results()}
    assert size.doubled() == (2, True)
    assert summary.stats["stages"][-1]["bytes_out"] < 3000 * 500
