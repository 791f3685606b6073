"""A job's graph of stages, as its driver plans it, one round for each `collect` and one to end."""

from collections.abc import Iterable
from fractions import Fraction
from typing import Literal

from cartwheel.model.execution.portions import Sample
from cartwheel.model.execution.reuse import Recipe
from cartwheel.model.job.inputs import InputFile
from cartwheel.model.job.resources import ONE_SLOT, Needs
from cartwheel.model.wire import stored_message

# Floats are counted as fractions, so that a total does not depend on how tasks were divided.
Counts = dict[str, int | Fraction]
# A stage has a task for each of its splits, each key range of its parents' runs, or each such run.
# With "all", one task reads all the runs, and with "spans", each of a few reads neighbouring ones.
InputKind = Literal["splits", "ranges", "runs", "all", "spans"]
# Runs are for other stages, rows for the driver, and parts for the job's output. Chunks are runs of
# an output's rows, which the next round writes once the driver knows their columns.
OutputKind = Literal["runs", "rows", "parts", "chunks"]
# An option's value as it would be typed: a text for each item of a list, and None for None
OptionText = str | tuple[str, ...] | None


def closure_file(digest: str) -> str:
    return f"closure-{digest}"


@stored_message("Piece")
class FileRange:
    """The records of a file that begin at a byte in [start, end)."""

    file: InputFile
    start: int
    end: int


@stored_message("Split")
class Split:
    """The input of one map task."""

    file_ranges: tuple[FileRange, ...]
    # With `--limit`, each split has all the files, and a share of their first records.
    sample: Sample | None = None

    @property
    def size(self) -> int:
        return sum(file_range.end - file_range.start for file_range in self.file_ranges)


@stored_message("Stage")
class Stage:
    """A set of tasks that run one program, each on its own share of the input.

    `program` is pickled user code, which only task processes open.
    """

    name: str
    program: bytes
    splits: tuple[Split, ...] = ()
    parents: tuple[int, ...] = ()
    input_kind: InputKind = "splits"
    output_kind: OutputKind = "runs"
    # What kind of input format, grouping and columns it has. A resume refuses another.
    signature: str = ""
    # Digests of all that must be equal for its tasks to be mixed with another's, by what they cover
    identity: tuple[tuple[str, str], ...] = ()
    # The digests of what was too large to be in its program
    closures: tuple[str, ...] = ()
    # What it does first, such as "map" or "join". Its name may change when it is resumed.
    kind: str = ""
    needs: Needs = ONE_SLOT
    # Whether its tasks may be asked to stop early
    is_divisible: bool = False
    allows_backups: bool = True
    # Whether only a `collect` with a limit reads it, so that it may end at that many pairs
    may_end_early: bool = False
    # Only in a job that reuses work
    recipe: Recipe | None = None
    # Whether few bytes are sure to be little work
    is_quick: bool = False

    def files(self) -> list[InputFile]:
        splits = (split for split in self.splits if not (split.sample and split.sample.start))
        file_ranges = (file_range for split in splits for file_range in split.file_ranges)
        return [file_range.file for file_range in file_ranges if not file_range.start]

    @property
    def shape(self) -> tuple[object, ...]:
        """The stage's place in the graph, and its files in order."""
        files = [(file.source, file.path) for file in self.files()]
        kind = self.kind or self.name.partition(" ")[0]  # earlier versions named stages by kind
        return kind, self.parents, self.input_kind, self.output_kind, files


@stored_message("Target")
class Target:
    """What a round is for: the pairs of these stages, in order. Several outputs have names."""

    name: str
    stages: tuple[int, ...]
    columns: tuple[str, ...] = ()
    limit: int | None = None
    # An output's declared schema, pickled
    declared: bytes = b""
    # For a partitioned table: its schema as in `Table`, and how many earlier partitions stay
    schema: str = ""
    kept_partitions: int = 0


@stored_message("Option")
class Option:
    """One of a plugin's options. `default` is as it would be typed, or None if there is none."""

    name: str
    kind: str
    default: str | None
    help: str
    takes_files: bool
    # For a form. `scalar` names the type of the value, or of each item, such as int, date or str.
    scalar: str = "str"
    choices: tuple[str, ...] = ()
    is_list: bool = False
    is_optional: bool = False
    # The different defaults that the plugin's functions give it. Earlier versions did not say.
    defaults: tuple[OptionText, ...] | None = None
    # Whether the text of its one default gives that value. `flag: bool = None` has no such text.
    can_give_default: bool = False


@stored_message("Description")
class Description:
    doc: str
    inputs: tuple[str, ...]
    options: tuple[Option, ...]


@stored_message("Plan")
class Plan:
    """One round's plan. It adds `stages`, parents first, numbered from `first_stage`.

    The runs of `kept` stages are wanted in a later round. `counters` are the flow's own so far.
    """

    first_stage: int
    stages: tuple[Stage, ...]
    targets: tuple[Target, ...]
    is_last: bool
    kept: tuple[int, ...]
    counters: Counts
    native_kernel: bool
    description: Description | None = None
    # The stages of the rounds that a new driver has had to replay
    earlier: tuple[Stage, ...] = ()
    # The first few files that the flow has left in its working folder
    left_files: tuple[str, ...] = ()

    def numbered_stages(self) -> Iterable[tuple[int, Stage]]:
        return enumerate(self.earlier + self.stages, self.first_stage - len(self.earlier))
