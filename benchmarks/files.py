"""A group-by over CSV and JSON Lines against PySpark, and awkward text against a plain file."""

import csv
import gzip
import itertools
import json
import operator
import random
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cartwheel
from benchmarks import cartwheels, spark
from benchmarks.jobs import csv_groups, jsonl_groups
from benchmarks.speed import LOCAL, SPARK, measure
from benchmarks.timing import print_table
from benchmarks.workloads import DATA, kept, workload

TABLE_BYTES = 200_000_000
TIMES_SPARK = 5
SMALL_FILES = 20_000
SMALL_BYTES = 1000
MOST_EXTRA_S = 1
MOST_TIMES_PLAIN = 1.5

_COLUMNS = ("id", "day", "city", "product", "cents", "count", "note")


def _orders() -> Iterator[tuple[object, ...]]:
    chance = random.Random(0)
    for number in itertools.count():
        yield (
            number,
            f"2024-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}",
            f"city{chance.randrange(10_000)}",
            f"product {chance.randrange(500)}",
            chance.randrange(100_000),
            chance.randint(1, 9),
            chance.choice(["", "gift", "leave at the door, please", "call first"]),
        )


def _up_to_size(lines: Iterable[str]) -> Iterator[bytes]:
    size = 0
    for line in lines:
        yield f"{line}\n".encode()
        if (size := size + len(line) + 1) >= TABLE_BYTES:
            return


def _csv_lines() -> Iterator[str]:
    for row in itertools.chain([_COLUMNS], _orders()):
        yield ",".join(f'"{cell}"' if "," in str(cell) else str(cell) for cell in row)


def _json_lines() -> Iterator[str]:
    return (json.dumps(dict(zip(_COLUMNS, row, strict=True))) for row in _orders())


def _csv_rows(partition: int, lines: Iterator[str]) -> Iterator[dict[str, str]]:
    """Parse lines for Spark, which is told the columns and that no cell has a line break."""
    rows = csv.reader(itertools.islice(lines, partition == 0, None))
    return (dict(zip(_COLUMNS, row)) for row in rows)  # noqa: B905 - a keyword would slow it


def _on_spark(context: Any, path: Path, output: Path) -> None:
    lines = context.textFile(str(path), context.defaultParallelism)
    is_csv = path.suffix == ".csv"
    records = lines.mapPartitionsWithIndex(_csv_rows) if is_csv else lines.map(json.loads)
    function = csv_groups.Map if is_csv else jsonl_groups.Map
    totals = records.flatMap(lambda record: function("", record)).reduceByKey(operator.add)
    totals.map(lambda row: f"{row[0]}\t{row[1]}").saveAsTextFile(str(output))


def _small_files() -> tuple[Path, Path]:
    def pieces() -> Iterator[bytes]:
        text = workload("index").inputs[0].read_bytes().decode().encode("ascii", "ignore")
        for at in range(0, SMALL_FILES * SMALL_BYTES, SMALL_BYTES):
            yield text[at : at + SMALL_BYTES - 1] + b"\n"

    if not (folder := DATA / "small").exists():
        (draft := DATA / "small.part").mkdir(exist_ok=True)
        for number, data in enumerate(pieces()):
            (draft / f"{number:05}.txt").write_bytes(data)
        draft.rename(folder)
    return folder, kept("small-as-one.txt", pieces)


def _gzipped_and_plain() -> tuple[Path, Path]:
    plain = kept("words.txt", lambda: (path.read_bytes() for path in workload("words").inputs))
    return kept("words.txt.gz", lambda: [gzip.compress(plain.read_bytes(), 6)]), plain


def _group_by(local: cartwheel.Client, rounds: int, cores: int, output: Path) -> Iterator[str]:
    tables = {
        "CSV": (csv_groups, kept("orders.csv", lambda: _up_to_size(_csv_lines()))),
        "JSON Lines": (jsonl_groups, kept("orders.jsonl", lambda: _up_to_size(_json_lines()))),
    }
    rows: list[list[str | float]] = []
    with spark.spark_context(cores) as context:
        for name, (job, path) in tables.items():
            ours = partial(cartwheels.run, local, Path(str(job.__file__)), [path])
            seconds = measure(
                name, {LOCAL: ours, SPARK: partial(_on_spark, context, path)}, rounds, output
            )
            ratio = seconds[SPARK] / seconds[LOCAL]
            rows.append([name, *seconds.values(), f"{ratio:.1f}x"])
            if ratio < TIMES_SPARK:
                yield f"{name}: under {TIMES_SPARK}x {SPARK}"
    print_table(["Group-by", LOCAL, SPARK, f"{SPARK} / {LOCAL}"], rows)


def _against_one_plain_file(local: cartwheel.Client, rounds: int, output: Path) -> Iterator[str]:
    def seconds(name: str, paths: tuple[Path, Path]) -> Iterable[float]:
        count_words = partial(cartwheels.run, local, workload("words").plugin)
        awkward, plain = (partial(count_words, [path]) for path in paths)
        return measure(name, {LOCAL: awkward, "plain": plain}, rounds, output).values()

    many, one = seconds("small files", _small_files())
    gzipped, plain = seconds("gzip", _gzipped_and_plain())
    print_table(
        ["Words in", LOCAL, "The same text in one plain file", "Difference"],
        [
            [f"{SMALL_FILES:,} files of 1 kB", many, one, f"{many - one:.2f} s more"],
            ["One gzip file", gzipped, plain, f"{gzipped / plain:.2f}x"],
        ],
    )
    if many - one > MOST_EXTRA_S:
        yield f"small files: over {MOST_EXTRA_S} s longer than one"
    if gzipped > MOST_TIMES_PLAIN * plain:
        yield f"gzip: over {MOST_TIMES_PLAIN}x as long as plain text"


def compare(rounds: int, cores: int, scratch: Path) -> list[str]:
    """Print two tables, and return the targets that were missed."""
    output = scratch / "output"
    with cartwheel.Client("local") as local:
        return [
            *_group_by(local, rounds, cores, output),
            *_against_one_plain_file(local, rounds, output),
        ]
