"""Counting the words of four lines: on a warm cluster, and from starting Python."""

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

TIMES_SPARK = 5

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


def _median(count: Callable[[], object], rounds: int, scratch: Path) -> float:
    def checked(_: Path) -> None:
        if str(counts := count()).strip() != str(_COUNTS):
            raise AssertionError(f"the counts are {counts}")

    return statistics.median([timed(checked, scratch / "none") for _ in range(1 + rounds)][1:])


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

    often = rounds * _WARM_ROUNDS
    with cartwheel.Client("local") as client, redirect_stderr(io.StringIO()):
        ours = _median(lambda: list(client.submit(plugin, text).results()), often, scratch)
    with spark.spark_context(cores) as context:
        table = {"Warm": (ours, _median(on_spark, often, scratch))}
    table["From starting Python"] = (
        _median(lambda: first_line_of(_CARTWHEEL), rounds, scratch),
        _median(lambda: first_line_of(_SPARK), rounds, scratch),
    )
    for child in children:
        child.communicate()
    print("| Four lines | local | PySpark | PySpark / local |\n|---|---|---|---|")
    for name, (ours, theirs) in table.items():
        print(f"| {name} | {ours:.3f} s | {theirs:.3f} s | {theirs / ours:.1f}x |")
    slow = (name for name, (ours, theirs) in table.items() if theirs < TIMES_SPARK * ours)
    return [f"{name}: under {TIMES_SPARK}x PySpark" for name in slow]
