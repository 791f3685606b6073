"""What the master tells a client: progress while the job runs, and a report at its end."""

from dataclasses import asdict, field, replace
from typing import Any, Literal

from cartwheel.model.errors import too_new
from cartwheel.model.execution.plan import Plan
from cartwheel.model.wire import message, stored_message

REPORT_VERSION = 1
# The most that unfinished work is said to have done, so that no rounding makes it 100%
ALMOST_DONE = 0.99

Status = Literal["succeeded", "failed", "refused", "cancelled", "checked", "queued", "running"]


@message
class Accepted:
    job_id: str
    master_commits: bool


@message
class StageProgress:
    """How far a stage has come. `tasks` is 0 until its input has been partitioned."""

    number: int
    name: str
    tasks: int
    done: int
    fraction: float
    # The records or values that it has dealt with
    records: int = 0
    seconds_left: float | None = None


@message
class Progress:
    phase: Literal[
        "queued",
        "planning",
        "running",
        "waiting for workers",
        "waiting for a master",
        "waiting for its client",
        "committing",
    ]
    stages: tuple[StageProgress, ...]
    # Why the workers that have been asked for are not up yet
    waiting: str = ""
    # How much of the job is done or, for a flow that collects, how much of this round.
    # Nobody knows how many rounds are to come.
    fraction: float = 0
    round: int | None = None

    @property
    def amount(self) -> str:
        """Such as "40%", or "40% of round 2"."""
        return f"{self.fraction:.0%}" + (f" of round {self.round}" if self.round else "")


@message
class Transfer:
    """The client's own progress, in bytes."""

    verb: Literal[
        "uploading", "downloading", "reading side files", "copying side files", "sending side files"
    ]
    done: int
    total: int


@stored_message("HotKey")
class HotKey:
    key: str
    values: int
    share: float


@stored_message("StageStats")
class StageStats:
    """A stage's totals over its winning attempts.

    `attempts` counts the others too. Task times, hot keys and `fraction` count unfinished tasks.
    """

    name: str
    tasks: int
    attempts: int
    workers: int
    records_in: int
    records_out: int
    records_combined: int
    bytes_in: int
    bytes_out: int
    bytes_shuffled: int
    spills: int
    bytes_spilled: int
    start: float | None
    end: float | None
    median_task_s: float
    slowest_task_s: float
    hot_keys: tuple[HotKey, ...]
    # The tasks that a resume kept from the earlier code
    kept: tuple[int, ...] = ()
    # How many tasks stopped early and handed back their rest
    divided: int = 0
    # How many tasks were started more than once, and how many of those as a backup
    repeated: int = 0
    backed_up: int = 0
    # With `--reuse`: the tasks that did not run, their share of `bytes_in`, and why others did
    reused: int = 0
    bytes_reused: int = 0
    why_not_reused: str = ""
    # What each of its tasks reserves
    cpus: int = 1
    gpus: float = 0
    memory: int = 0
    # How much of its work is done. Earlier versions did not say.
    fraction: float | None = None


@stored_message("OutputStats")
class OutputStats:
    """`columns` are the names that the job gave, if any."""

    name: str
    rows: int
    columns: tuple[str, ...]
    # Every column's name and type, if it was written as a table: see column_types.py
    types: dict[str, str] = field(default_factory=dict)
    # For a partitioned table: how many partitions the job wrote, and how many others it kept
    partitions: int | None = None
    kept_partitions: int | None = None
    # The report's JSON has none of these.
    # The size and checksum of each part, if they were joined into one file
    parts: tuple[tuple[int, int], ...] = ()
    # The job's schema, as in `Target`
    declared: bytes = b""
    # For pairs that are kept: the distinct schemas of the job's Parquet inputs, pickled
    input_schemas: tuple[bytes, ...] = ()


@stored_message("Report")
class Report:
    job_id: str | None
    name: str
    status: Status
    duration: float
    output: str | None
    counters: dict[str, int | float]
    error: str | None
    stages: tuple[StageStats, ...] = ()
    outputs: tuple[OutputStats, ...] = ()
    warnings: tuple[str, ...] = ()
    native_kernel: bool = True
    log: str | None = None
    python: str | None = None
    packages: dict[str, str] = field(default_factory=dict)
    submitted: float = 0
    # How many bad records `--skip-bad` has met, and the file that they are in
    rejected: int = 0
    rejects: str | None = None
    # Rows of a table that had nothing in them, and were passed over
    empty_rows: int = 0
    # The first round's plan, for a job that was only checked
    plan: Plan | None = None
    # Whether a detached job's output is out of the cluster's reach, so that a client must commit it
    needs_client: bool = False
    # If the job was run on a sample: how many records of each input it was to read
    limit: int | None = None
    # All its time under way, if it was resumed or its master died. `submitted` and `duration`
    # span only the time from its latest start until its end was recorded.
    total_duration: float | None = None

    @classmethod
    def unstarted(cls, name: str, status: Status, error: str | None) -> "Report":
        """Return the report of a job that no master has a record of."""
        return cls(None, name, status, duration=0, output=None, counters={}, error=error)

    @property
    def time_under_way(self) -> float:
        return self.duration if self.total_duration is None else self.total_duration

    def as_json(self) -> dict[str, Any]:
        fields = asdict(replace(self, plan=None))
        del fields["plan"], fields["needs_client"]
        if self.total_duration is None:
            del fields["total_duration"]
        for output in fields["outputs"]:
            del output["parts"], output["declared"], output["input_schemas"]
            if output["partitions"] is None:
                del output["partitions"], output["kept_partitions"]
        stats = {"stages": list(fields.pop("stages")), "native_kernel": fields.pop("native_kernel")}
        return {"version": REPORT_VERSION, **fields, "stats": stats}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Report":
        version = fields.pop("version")
        if version > REPORT_VERSION:
            raise too_new(f"the report of job {fields.get('job_id')}", version, REPORT_VERSION)
        stats = fields.pop("stats")
        stages = (
            stage
            | {
                "hot_keys": tuple(HotKey(**key) for key in stage["hot_keys"]),
                "kept": tuple(stage["kept"]),
            }
            for stage in stats["stages"]
        )
        outputs = (output | {"columns": tuple(output["columns"])} for output in fields["outputs"])
        fields["stages"] = tuple(StageStats(**stage) for stage in stages)
        fields["outputs"] = tuple(OutputStats(**output) for output in outputs)
        fields["warnings"] = tuple(fields["warnings"])
        return cls(**fields, native_kernel=stats["native_kernel"])
