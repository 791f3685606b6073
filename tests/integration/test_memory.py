"""Tasks stay within their memory and their open files, however large their data."""

import pytest

from tests.support.jobs import files, rows


@pytest.fixture
def memory(write):
    """Let plugins import `peak` from `memory`."""
    source = """
        import re, resource, sys

        def peak():
            if sys.platform != "linux":
                return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            # There, ru_maxrss starts at the peak of the process that started this one.
            return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        """
    write("memory.py", source)


@pytest.mark.usefixtures("memory")
def test_a_huge_group_does_not_have_to_fit_in_memory(local, write):
    plugin = write(
        "job.py",
        """
        from memory import peak

        def Map(source, line):
            for number in range(300_000):
                yield "key", f"{number:1024}"

        def Reduce(key, values):
            in_order = all(int(value) == number for number, value in enumerate(values))
            return len(values), in_order, peak()
        """,
    )
    ((_, (count, in_order, peak)),) = rows(
        local, plugin, files(write, "x"), memory="64M", max_tasks=1
    )
    assert count == 300_000
    assert in_order
    assert peak < 200e6


@pytest.mark.usefixtures("memory")
def test_millions_of_different_values_under_one_key_stay_within_memory(local, write):
    plugin = write(
        "job.py",
        """
        from cartwheel import Aggregate, CountDistinct, Quantile, Sum
        from memory import peak

        def Flow(text):
            prime = 2_000_003
            numbers = text.read().map(lambda *_: ((0, n * 7919 % prime) for n in range(prime)))
            totals = numbers.reduce(Aggregate(n=CountDistinct, median=Quantile(0.5), total=Sum))
            return totals.map(lambda _, row: [(peak(), row)])
        """,
    )
    ((peak, row),) = rows(local, plugin, files(write, "x"), memory="8M", max_tasks=1)
    assert row == {"n": 2_000_003, "median": 1_000_001, "total": 2_000_003 * 1_000_001}
    assert peak < 80e6


@pytest.mark.usefixtures("memory")
def test_a_join_with_a_huge_group_on_either_side_stays_within_memory(local, write):
    plugin = write(
        "job.py",
        """
        from cartwheel import Count
        from memory import peak

        def Flow(text):
            def side(huge):
                sizes = {key: 30_000 if key == huge else 2 for key in "ab"}
                pairs = lambda *_: ((k, f"{n:4096}") for k in sizes for n in range(sizes[k]))
                return text.read().map(pairs)

            joined = side("a").join(side("b")).map(lambda key, _: [(key, 1)]).reduce(Count)
            return joined.map(lambda key, count: [(count, peak())])
        """,
    )
    results = rows(local, plugin, files(write, "x"), memory="8M", max_tasks=1)
    assert [count for count, _ in results] == [60_000, 60_000]
    assert max(peak for _, peak in results) < 80e6


@pytest.mark.usefixtures("memory")
def test_a_merge_of_large_values_stays_within_memory(local, write):
    plugin = write(
        "job.py",
        """
        from memory import peak

        def Map(source, line):
            yield "key", bytes(8 << 20)

        def Reduce(key, values):
            return len(values), peak()
        """,
    )
    ((_, (count, peak)),) = rows(local, plugin, files(write, "x\n" * 40), maps=40, memory="64M")
    assert count == 40
    assert peak < 200e6


def test_a_reduce_of_many_runs_keeps_few_files_open(consul, write):
    plugin = write(
        "job.py",
        """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))

        def Map(source, line): return [(key, 1) for key in "abcd"]
        def Reduce(key, ones): return sum(ones)
        """,
    )
    summary = consul.submit(plugin, write("text", "x\n" * 260), maps=260, reducers=2)
    assert dict(summary.results()) == dict.fromkeys("abcd", 260)
