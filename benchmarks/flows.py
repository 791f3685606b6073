"""Jobs of several stages: a join and PageRank against Spark, and a long loop against itself."""

import operator
import random
import statistics
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import cartwheel
from benchmarks import cartwheels, spark
from benchmarks.jobs import join, loop, pagerank
from benchmarks.speed import CONSUL, LOCAL, SPARK, measure
from benchmarks.workloads import kept

TIMES_SPARK = 3
MOST_GROWTH = 1.5


def _lines(count: int, line: Callable[[int, random.Random], str]) -> Iterator[bytes]:
    chance = random.Random(count)
    return (f"{line(number, chance)}\n".encode() for number in range(count))


def _inputs() -> dict[str, dict[str, Path]]:
    orders = _lines(2_000_000, lambda n, chance: f"{chance.randrange(200_000)}\torder {n}")
    users = _lines(200_000, lambda n, chance: f"{n}\tuser {chance.getrandbits(40):x}")
    edges = _lines(
        1_000_000, lambda n, chance: f"{chance.randrange(100_000)} {chance.randrange(100_000)}"
    )
    return {
        "join": {
            "orders": kept("orders.txt", lambda: orders),
            "users": kept("users.txt", lambda: users),
        },
        "pagerank": {"edges": kept("edges.txt", lambda: edges)},
    }


def _pairs(context: Any, path: Path, parse: Callable[[str, str], Any]) -> Any:
    return context.textFile(str(path), context.defaultParallelism).flatMap(partial(parse, ""))


def _spark_join(context: Any, inputs: dict[str, Path], output: Path) -> None:
    orders, users = (_pairs(context, inputs[name], join.parse) for name in ("orders", "users"))
    joined = orders.join(users, context.defaultParallelism)
    joined.map(lambda row: f"{row[0]}\t{row[1][0]}\t{row[1][1]}").saveAsTextFile(str(output))


def _spark_pagerank(context: Any, inputs: dict[str, Path], output: Path) -> None:
    """Run PageRank on Spark, with cached links and partitioned ranks, so that no join shuffles."""
    parts = context.defaultParallelism
    links = (
        _pairs(context, inputs["edges"], pagerank.parse).groupByKey(parts).mapValues(list).cache()
    )
    ranks = links.mapValues(lambda _: 1.0)
    for _ in range(pagerank.ROUNDS):
        shares = links.join(ranks, parts).flatMap(lambda row: pagerank.shares(*row[1]))
        ranks = shares.reduceByKey(operator.add, parts).mapValues(pagerank.damped)
    ranks.map(lambda row: f"{row[0]}\t{row[1]:.6f}").saveAsTextFile(str(output))
    links.unpersist()


def compare(rounds: int, cores: int, scratch: Path) -> list[str]:
    """Print a table, and return the targets that were missed."""
    missed = []
    inputs = _inputs()
    with ExitStack() as stack:
        local = stack.enter_context(cartwheel.Client("local"))
        consul = stack.enter_context(cartwheels.consul_client(workers=2))
        context = stack.enter_context(spark.spark_context(cores))
        print(f"| Flow | {LOCAL} | {CONSUL} | {SPARK} | {SPARK} / {LOCAL} |\n{'|---' * 5}|")
        for name, job, on_spark in (
            ("join", join, _spark_join),
            ("pagerank", pagerank, _spark_pagerank),
        ):
            plugin = Path(str(job.__file__))
            contenders: dict[str, Callable[[Path], object]] = {
                LOCAL: partial(cartwheels.run, local, plugin, inputs[name]),
                CONSUL: partial(cartwheels.run, consul, plugin, inputs[name]),
                SPARK: partial(on_spark, context, inputs[name]),
            }
            seconds = measure(name, contenders, rounds, scratch / "output")
            ratio = seconds[SPARK] / seconds[LOCAL]
            times = " | ".join(f"{time:.2f} s" for time in seconds.values())
            print(f"| {name} | {times} | {ratio:.1f}x |", flush=True)
            if ratio < TIMES_SPARK:
                missed.append(f"{name}: under {TIMES_SPARK}x {SPARK}")
        return missed + _loop(local, scratch)


def _loop(client: cartwheel.Client, scratch: Path) -> list[str]:
    (lines := scratch / "numbers").write_text("".join(f"{number}\n" for number in range(1000)))
    sizes = []
    done = threading.Event()

    def watch_disk() -> None:
        while not done.wait(0.2):
            with suppress(FileNotFoundError):
                runs = (scratch / "worker" / "runs").glob("*/s*-a*")
                sizes.append(sum(path.stat().st_size for path in runs if path.is_file()))

    threading.Thread(target=watch_disk, daemon=True).start()
    summary = cartwheels.run(client, Path(loop.__file__), [lines], scratch / "loop")
    done.set()
    rows = "".join(part.read_text() for part in sorted((scratch / "loop").glob("part-*")))
    if rows != "".join(f"{number}\t{loop.ROUNDS}\n" for number in range(1000)):
        raise AssertionError("the loop gave a wrong answer")

    ends = [stage["end"] for stage in summary.stats["stages"] if stage["name"].startswith("Sum")]
    gaps = list(map(operator.sub, ends[1:], ends))
    quarter = len(sizes) // 4
    early, late = (1000 * statistics.median(some) for some in (gaps[:50], gaps[-50:]))
    early_kb, late_kb = (max(some) / 1000 for some in (sizes[:quarter], sizes[-quarter:]))
    if not early_kb:
        raise AssertionError("no run of the loop was seen on the disk")
    print(
        f"\n| A loop of {loop.ROUNDS} rounds | First quarter | Last quarter |\n|---|---|---|\n"
        f"| Median round | {early:.0f} ms | {late:.0f} ms |\n"
        f"| Most runs on disk | {early_kb:.0f} kB | {late_kb:.0f} kB |"
    )
    grows = late > MOST_GROWTH * early or late_kb > 2 * early_kb
    return ["loop: later rounds cost more"] if grows else []
