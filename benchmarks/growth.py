"""Jobs that are large in something other than their input, each at two sizes ten times apart."""

import textwrap
import time
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

import cartwheel
from benchmarks.memory import peak_resident

# Ten times the size may take this many times as long.
_MOST_RATIO = 15


class _Case(NamedTuple):
    """A flow that takes its size as the option `n`."""

    name: str
    small: int
    flow: str
    options: dict[str, Any] = {}  # noqa: RUF012 - never changed
    prelude: str = ""


_CASES = [
    _Case(
        "MiB in one shuffled value",
        5,
        """
        large = lambda _, line: [(line, "x" * (n << 20) if line == "25" else "")]
        return text.read().map(large).reduce(lambda key, values: len(values[0]))
        """,
        {"reducers": 16},
    ),
    _Case(
        "MiB in each of 6 collects, and then the driver is killed",
        4,
        """
        for _ in range(6):
            large = lambda _, line: [(line, os.urandom((n << 20) // 50))]
            total = len(text.read().map(large).collect())
        if not os.path.exists(mark := os.environ["MARK"]):
            open(mark, "w").close()
            os._exit(1)
        return [("pairs", total)]
        """,
    ),
    _Case(
        "MiB in a closure, in 8 maps and a reduce, in each of 3 rounds",
        10,
        """
        for _ in range(3):
            table = os.urandom(n << 20)
            sizes = text.read().map(lambda _, line: [(0, len(table))])
            pairs = sizes.reduce(lambda key, values: len(table)).collect()
        return pairs
        """,
        {"maps": 8},
    ),
    _Case(
        "maps under a `collect(limit=1000)` of 10 kB pairs",
        5,
        """
        wide = lambda _, line: [(k, "x" * 10_000) for k in range(1000 * (int(line) < n))]
        return [("pairs", len(text.read().map(wide).collect(limit=1000)))]
        """,
        {"maps": 50},
    ),
    _Case(
        "stages in a chain",
        300,
        """
        data = text.read().map(lambda _, line: [(0, 1)])
        for _ in range(n):
            data = data.reduce(Sum)
        return data
        """,
        {"reducers": 1},
    ),
    _Case(
        "sides of a union",
        300,
        """
        data = text.read().map(lambda _, line: [(0, 1)])
        for _ in range(n):
            data = data.union(text.read().map(lambda _, line: [(0, 1)]))
        return data.reduce(Sum)
        """,
    ),
    _Case(
        "maps in a row",
        1000,
        """
        data = text.read()
        for _ in range(n):
            data = data.map(lambda key, value: [(key, value)])
        return data
        """,
    ),
    _Case(
        "rows in a global that 100 maps do not use",
        50_000,
        """
        data = text.read()
        for _ in range(100):
            data = data.map(lambda key, value: [(key, value)])
        return data
        """,
        prelude='UNUSED = [(k, str(k)) for k in range(int(os.environ["N"]))]',
    ),
    _Case(
        "counters",
        45_000,
        """
        def counting(_, line):
            for k in range(n // 50):
                count(f"{line} {k}")
        return text.read().map(counting)
        """,
        {"maps": 50},
    ),
]


def _run(case: _Case, size: int, scratch: Path) -> tuple[float, str]:
    body = textwrap.indent(textwrap.dedent(case.flow), "    ")
    head = f"import os\nfrom cartwheel import Sum, count\n{case.prelude}\n"
    (plugin := scratch / "growing.py").write_text(f"{head}def Flow(text, *, n: int):{body}")
    (text := scratch / "lines").write_text("".join(f"{line:02}\n" for line in range(50)))
    env = {"N": str(size), "MARK": str(scratch / f"mark-{time.time_ns()}")}
    with peak_resident() as peak, cartwheel.Client("local") as client, redirect_stderr(StringIO()):
        with redirect_stdout(StringIO()):  # this builds its venv
            client.submit(plugin, text, params={"n": 1}, env={**env, "N": "1"}, dry_run=True)
        try:
            summary = client.submit(plugin, text, params={"n": size}, env=env, **case.options)
        except cartwheel.JobFailed as failure:
            summary = failure.summary
        time.sleep(0.25)  # for one more sample of the peak
    ending = "" if summary.status == "succeeded" else f", {summary.status}"
    return summary.duration, f"{size:,}: {summary.duration:.1f} s, {peak[0] / 1e6:.0f} MB{ending}"


def measure(rounds: int, scratch: Path) -> list[str]:
    print("| Size in | Small | Tenfold |\n|---|---|---|", flush=True)
    missed = []
    for case in _CASES:
        (short, small), (long, large) = (_run(case, case.small * n, scratch) for n in (1, 10))
        print(f"| {case.name} | {small} | {large} |", flush=True)
        if long > _MOST_RATIO * short:
            missed.append(f"{case.name}: over {_MOST_RATIO}x as long")
    return missed
