"""After any series of changes, a job that reuses work gives what a fresh one does."""

import random
from pathlib import Path

import pytest

from tests.support.reusing import answer_of, kept_files, reused, write_stealthily

# Each of these is a digit somewhere in the job. An edit keeps its file's size and mtime.
KNOBS = (
    *("flow", "lambda", "captured", "assigned", "function", "default", "helper", "module"),
    *("class", "method", "constant", "combiner", "order", "joiner", "last", "data", "side"),
    *("option", "package", "env"),
)
PLUGIN = """
import os
from dataclasses import dataclass
from pathlib import Path

import cartwheel
import gadget
import helper

CONSTANT = {constant}
ASSIGNED = 0


@dataclass
class Amount:
    value: int

    def taxed(self):
        return self.value + {method}


class Weigh:
    bonus = {class}

    def __init__(self):
        self.weight = int((Path(__file__).parent / "weight.txt").read_text())

    def __call__(self, user, amount):
        yield user, amount.taxed() * self.weight + self.bonus


def shifted(number, by={default}):
    return number + by + {helper}


def parse(source, line):
    user, amount = line.split()
    amount = shifted(int(amount)) + {function} + CONSTANT + helper.offset() + int(gadget.VERSION)
    cartwheel.count(f"lines of {{Path(source).name}}")
    yield user, Amount(amount + int(os.environ["BONUS"]))


def scaled(user, total):
    yield user, total + ASSIGNED


def largest(user, values):
    return max(*values, 0, {combiner}000)


def history(user, values):
    return tuple(values)


def joined(user, totals, histories, tops):
    cartwheel.count("users")
    yield user, (sum(totals) + {joiner}, list(histories), list(tops))


def last(user, row):
    yield user, (*row, {last})


def Flow(events, *, factor: int, side: Path):
    global ASSIGNED
    weighed = events.read().map(parse).map(Weigh)
    totals = weighed.reduce(cartwheel.Sum)
    for _ in range(2):
        least = min(total for _, total in totals.collect()) + {captured}
        totals = totals.map(lambda user, total: [(user, total * factor - least + {lambda})])
        totals = totals.reduce(cartwheel.Sum)
    ASSIGNED = {assigned}
    totals = totals.map(scaled).map(lambda user, total: [(user, total + int(side.read_text()))])
    histories = weighed.reduce(history)
    ordered = weighed.reduce(history, sort_values=lambda value: value % (1 + {order}))
    tops = weighed.map(lambda user, value: [(user, value % 7)]).reduce(largest, combine=largest)
    rows = totals.join(histories.union(ordered), tops, reduce=joined)
    return rows.map(last).union(cartwheel.Items([{flow}]).read())
"""


class Project:
    """A job, its inputs and its kept work, and the ways to change them."""

    def __init__(self, seed, index, folders):
        self.random = random.Random(seed)
        self.knobs = dict.fromkeys(KNOBS, 2)
        self.options = {}
        self.kept_in = folders
        self.files = []
        for _ in range(4):
            self.add()
        for version in "234":
            index.add("gadget", version)
        self.changes = [self.add, self.remove, self.rename, self.reorder, self.edit, self.append]
        self.changes += [self.repeat, self.divide, self.lose, self.damage]

    def submit(self, client, **options):
        knobs = self.knobs
        write_stealthily("job/plugin.py", PLUGIN.format_map(knobs))
        write_stealthily("job/helper.py", f"def offset():\n    return {knobs['module']}\n")
        write_stealthily("job/weight.txt", str(knobs["data"]))
        write_stealthily("job/requirements.txt", f"gadget=={knobs['package']}")
        write_stealthily("side.txt", str(knobs["side"]))
        params = {"factor": knobs["option"], "side": "side.txt"}
        env = {"BONUS": str(knobs["env"])}
        options |= self.options
        return client.submit("job", self.files, params=params, env=env, skip_bad=999, **options)

    def turn(self, knob):
        """There are few values, so the job often comes back to what it has been."""
        self.knobs[knob] = self.random.choice([n for n in (2, 3, 4) if n != self.knobs[knob]])

    def lines(self, count):
        amounts = [*map(str, range(10, 40)), "xx"]
        choice = self.random.choice
        return "".join(f"{choice('abcde')} {choice(amounts)}\n" for _ in range(count))

    def new_name(self):
        return f"in/{self.random.getrandbits(32):08x}"

    def add(self):
        self.files.insert(self.random.randint(0, len(self.files)), name := self.new_name())
        write_stealthily(name, "a 10\n" + self.lines(self.random.choice([0, 9, 60])))

    def remove(self):
        if len(self.files) > 1:
            self.files.remove(self.random.choice(self.files))

    def rename(self):
        old = self.random.choice(self.files)
        new = str(Path(old).rename(self.new_name()))
        self.files = [new if name == old else name for name in self.files]

    def reorder(self):
        self.random.shuffle(self.files)

    def repeat(self):
        self.files.append(self.random.choice(self.files))

    def edit(self):
        name = self.random.choice(self.files)
        lines = Path(name).read_text().count("\n")
        write_stealthily(name, f"a {self.random.randint(10, 99)}\n" + self.lines(lines - 1))

    def append(self):
        name = self.random.choice(self.files)
        write_stealthily(name, Path(name).read_text() + self.lines(3))

    def divide(self):
        self.options = self.random.choice([{}, {"maps": 7}, {"reducers": 3}, {"max_tasks": 1}])

    def some_kept_files(self):
        files = [file for folder in self.kept_in for file in kept_files(folder)]
        return [file for file in files if self.random.random() < 0.3]

    def lose(self):
        for file in self.some_kept_files():
            file.unlink()

    def damage(self):
        files = self.some_kept_files()
        for file in files:
            data = bytearray(file.read_bytes() or b"\0")
            data[self.random.randrange(len(data))] ^= 1
            other = self.random.choice(files).read_bytes()
            file.write_bytes(self.random.choice([data, data[: len(data) // 2], other]))


def check_series(project, client, changes, **reusing):
    """Make each change, and compare the job with a fresh run."""
    before = answer_of(project.submit(client, **reusing))
    taken = []
    for number, change in enumerate(changes):
        project.turn(change) if change in KNOBS else change()
        fresh = answer_of(project.submit(client))
        summary = project.submit(client, **reusing)
        assert answer_of(summary) == fresh, changes[: number + 1]
        assert fresh != before or change not in KNOBS, "the test would not notice stale work"
        before = fresh
        taken += reused(summary)
    assert set(taken) > {"none"}
    again = project.submit(client, **reusing)
    assert answer_of(again) == before
    assert set(reused(again)) == {"all"}


@pytest.mark.install
@pytest.mark.parametrize("half", [0, pytest.param(1, marks=pytest.mark.soak)])
def test_each_kind_of_change_in_a_random_order(half, local, index):
    project = Project(half, index, ["kept"])
    changes = [*KNOBS, *project.changes][half::2]
    project.random.shuffle(changes)
    check_series(project, local, changes, reuse_dir="kept")


@pytest.mark.install
def test_random_changes_on_two_workers(consul, shared_cluster, index):
    project = Project(2, index, list(shared_cluster.folder.glob("*/cartwheel/worker")))
    changes = [project.add, project.lose, "last", project.damage, project.edit]
    check_series(project, consul, changes, reuse=True)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(3, 23))
def test_long_random_series(seed, local, consul, shared_cluster, home, index):
    client = local if seed % 2 else consul
    folders = [home / "worker", *shared_cluster.folder.glob("*/cartwheel/worker")]
    project = Project(seed, index, ["kept"] if seed % 3 else [f / "kept-work" for f in folders])
    knobs = project.random.sample(KNOBS, 4)
    changes = project.random.choices([*knobs * 3, *project.changes], k=25)
    reusing = {"reuse_dir": "kept"} if seed % 3 else {"reuse": True}
    check_series(project, client, changes, **reusing)
