"""Counting the words of four lines: once, many times with no pause, and from starting Python."""

import io
import operator
import statistics
import subprocess
import sys
from collections.abc import Callable
from contextlib import redirect_stderr
from pathlib import Path

import cartwheel
from benchmarks import spark
from benchmarks.timing import timed
from benchmarks.workloads import workload

IN_A_ROW = 20
WARM = "Warm"
BACK_TO_BACK = f"Each of {IN_A_ROW}, with no pause"
COLD = "From starting Python"
TIMES_SPARK = {WARM: 5, BACK_TO_BACK: 10, COLD: 10}

_TEXT = "to be\nor not\nto\nbe\n"
_COUNTS = [("be", 2), ("not", 1), ("or", 1), ("to", 2)]
_WARM_ROUNDS = 5
_CARTWHEEL = """
import sys, cartwheel
print(list(cartwheel.submit(sys.argv[1], sys.argv[2], cluster="local").results()), flush=True)
"""
_SPARK = """
import operator, sys, pyspark
pyspark.SparkContext.setSystemProperty("spark.ui.enabled", "false")
lines = pyspark.SparkContext(f"local[{sys.argv[3]}]").textFile(sys.argv[2])
pairs = lines.flatMap(lambda line: [(word, 1) for word in line.split()])
print(sorted(pairs.reduceByKey(operator.add).collect()), flush=True)
"""


def _median(count: Callable[[], object], rounds: int, scratch: Path, in_a_row: int = 1) -> float:
    def checked(_: Path) -> None:
        for _job in range(in_a_row):
            if str(counts := count()).strip() != str(_COUNTS):
                raise AssertionError(f"the counts are {counts}")

    seconds = [timed(checked, scratch / "none") for _ in range(1 + rounds)]
    return statistics.median(seconds[1:]) / in_a_row


def _when_warm(count: Callable[[], object], rounds: int, scratch: Path) -> dict[str, float]:
    return {
        WARM: _median(count, rounds * _WARM_ROUNDS, scratch),
        BACK_TO_BACK: _median(count, rounds, scratch, IN_A_ROW),
    }


def compare(rounds: int, cores: int, scratch: Path) -> list[str]:
    """Print a table, and return the targets that were missed."""
    (text := scratch / "four-lines.txt").write_text(_TEXT)
    function = (job := workload("words")).map
    plugin = job.plugin
    children = []

    def on_spark() -> object:
        pairs = context.textFile(str(text)).flatMap(lambda line: function("", line))
        return sorted(pairs.reduceByKey(operator.add).collect())

    def first_line_of(script: str) -> str:
        command = [sys.executable, "-P", "-c", script, str(plugin), str(text), str(cores)]
        child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        children.append(child)
        assert child.stdout is not None
        return child.stdout.readline().decode()

    with cartwheel.Client("local") as client, redirect_stderr(io.StringIO()):
        ours = _when_warm(lambda: list(client.submit(plugin, text).results()), rounds, scratch)
    with spark.spark_context(cores) as context:
        theirs = _when_warm(on_spark, rounds, scratch)
    ours[COLD] = _median(lambda: first_line_of(_CARTWHEEL), rounds, scratch)
    theirs[COLD] = _median(lambda: first_line_of(_SPARK), rounds, scratch)
    for child in children:
        child.communicate()
    ratios = {name: theirs[name] / ours[name] for name in ours}
    print("| Four lines | local | PySpark | PySpark / local |\n|---|---|---|---|")
    for name, ratio in ratios.items():
        print(f"| {name} | {ours[name]:.3f} s | {theirs[name]:.3f} s | {ratio:.1f}x |")
    return [f"{name}: under {x}x PySpark" for name, x in TIMES_SPARK.items() if ratios[name] < x]
