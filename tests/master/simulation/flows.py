"""Pretend jobs: their requests, and the plans that their drivers give."""

from dataclasses import dataclass, replace
from itertools import chain

from cartwheel.model.execution.plan import FileRange, Plan, Split, Stage, Target
from cartwheel.model.execution.reuse import Recipe
from cartwheel.model.job.environment import ANY_PLATFORM, JobEnvironment, PluginModule
from cartwheel.model.job.inputs import InputFile, LocalFiles
from cartwheel.model.job.options import JobOptions
from cartwheel.model.job.outputs import Destination
from cartwheel.model.job.request import JobRequest, Origin
from cartwheel.model.job.resources import ONE_SLOT, Capacity, Needs

# A graph gives each stage's parents. Every stage without any reads all the files.
CHAIN = ((), (0,))
LONG_CHAIN = ((), (0,), (1,))
DIAMOND = ((), (0,), (0,), (1, 2))
JOIN = ((), (), (0, 1), (2,))

# Each file has this many records, and each shuffle has all of these keys.
RECORDS = 8
KEYS = [b"%d%d" % (tens, ones) for tens in range(7) for ones in range(3)]


@dataclass
class Flow:
    graph: tuple = CHAIN
    maps: int = 4
    reducers: int = 2
    max_tasks: int | None = None
    # How often it collects from its first stage before it goes on, and with what limit
    collects: int = 0
    limit: int | None = None
    # Whether those are one collect of a union, in which every other side reads the files
    collects_a_union: bool = False
    # Whether its last stage stores chunks, which one more round writes
    finds_columns: bool = False
    # The first few files have a bad record each.
    bad_files: int = 0
    skip_bad: int = 0
    # Without a destination, a client takes the rows.
    has_destination: bool = True
    master_reaches_it: bool = True
    workers_reach_it: bool = True
    python: str = "3.11"
    platform: str = ANY_PLATFORM
    is_uploaded: bool = True
    is_detached: bool = False
    is_divisible: bool = False
    allows_backups: bool = True
    reuses: bool = False
    # What the first stages of the graph reserve
    needs: tuple[Needs, ...] = ()
    potential_workers: tuple[Capacity, ...] = ()

    @property
    def sides(self):
        """The records or keys of each stage that collects. Each gives a pair."""
        records = [(file, n) for file in range(self.maps) for n in range(RECORDS)]
        return [records if self.collects_a_union and n % 2 else KEYS for n in range(self.collects)]

    @property
    def collected(self):
        """For each collect, the (stage, record or key) of the pairs that it must bring."""
        sides = [[(stage, each) for each in side] for stage, side in enumerate(self.sides, 1)]
        rounds = [list(chain(*sides))] if self.collects_a_union and sides else sides
        return [pairs[: self.limit] for pairs in rounds]

    @property
    def tasks(self):
        in_graph = sum(self.reducers if parents else self.maps for parents in self.graph)
        return in_graph + self.finds_columns * self.reducers

    @property
    def records(self):
        """How many records and keys its stages take, apart from those that collect."""
        in_graph = sum(len(KEYS) if parents else self.maps * RECORDS for parents in self.graph)
        return in_graph + self.finds_columns * len(KEYS)

    def files(self):
        return [
            InputFile(f"f{n}", f"/f{n}", 1, "1", n if self.is_uploaded else None)
            for n in range(self.maps)
        ]

    def request(self, job):
        plugin = PluginModule("", (), "")
        return JobRequest(
            inputs={},
            local_files=LocalFiles("", tuple(file.path for file in self.files()), (), ()),
            params={},
            destination=Destination("out", True, False, "s") if self.has_destination else None,
            format="tsv",
            compression=None,
            is_detached=self.is_detached,
            options=JobOptions(
                reducers=self.reducers, max_tasks=self.max_tasks, skip_bad=self.skip_bad
            ),
            id=job,
            name=job,
            environment=JobEnvironment(
                plugin, (), {self.platform: ()}, {}, self.python, "", self.python, {}
            ),
            purpose="run",
            side_files={},
            origin=Origin("", None, {}),
            potential_workers=self.potential_workers,
        )

    def plans(self):
        """Return a plan for each round. The stages that collect come right after the first."""
        splits = tuple(Split((FileRange(file, 0, 1),)) for file in self.files())
        stages = []
        for number, parents in enumerate(self.graph):
            shifted = tuple(parent and parent + self.collects for parent in parents)
            if parents:
                stages.append(Stage(f"s{number}", b"", (), shifted, "ranges"))
            else:
                stages.append(Stage(f"s{number}", b"", splits))
            stages[-1] = replace(
                stages[-1], needs=dict(enumerate(self.needs)).get(number, ONE_SLOT)
            )
        stages[-1] = replace(stages[-1], output_kind="chunks" if self.finds_columns else "parts")
        rows = Stage("rows", b"", output_kind="rows", may_end_early=self.limit is not None)
        stages[1:1] = [
            replace(rows, parents=(0,), input_kind="ranges")
            if side is KEYS
            else replace(rows, splits=splits)
            for side in self.sides
        ]

        plans = []
        first = 0
        for last in range(1, self.collects + 1)[-1 if self.collects_a_union else 0 :]:
            target = Target("", tuple(range(max(first, 1), last + 1)), limit=self.limit)
            plans.append(
                Plan(first, tuple(stages[first : last + 1]), (target,), False, (0,), {}, True)
            )
            first = last + 1
        if self.finds_columns:
            chunks = (len(stages) - 1,)
            target = Target("", chunks)
            plans.append(Plan(first, tuple(stages[first:]), (target,), False, chunks, {}, True))
            first = len(stages)
            stages.append(Stage("write", b"", (), chunks, "runs", "parts"))
        target = Target("", (len(stages) - 1,))
        plans.append(Plan(first, tuple(stages[first:]), (target,), True, (), {}, True))
        settings = {"is_divisible": self.is_divisible, "allows_backups": self.allows_backups}
        if self.reuses:
            splittable = (False,) * self.maps
            settings["recipe"] = Recipe(is_fixed=not self.is_divisible, splittable=splittable)
        return [
            replace(plan, stages=tuple(replace(stage, **settings) for stage in plan.stages))
            for plan in plans
        ]
