"""What `--reuse` knows a task's work by: its stage's recipe, and the input that it covers.

The driver writes the recipe, the master says what each task covers, and the worker adds the
job's packages, variables and side files, and what it is itself. Work is taken only if all agree.
"""

import hashlib

from cartwheel.model import wire
from cartwheel.model.execution.portions import Portion
from cartwheel.model.job.environment import JobEnvironment
from cartwheel.model.job.inputs import InputFile
from cartwheel.model.wire import message, stored_message

# The id of a file or of earlier work, and which part of it: a range of bytes, or span 2 of 5
Section = tuple[str, int, int]


def key_of(*parts: object) -> str:
    """Hash messages and plain values."""
    return hashlib.sha256(wire.encode(parts)).hexdigest()[:32]


def id_of(file: InputFile) -> str:
    """A flow's own Items have no identity. They are in their stage's program."""
    return file.identity or key_of(file.source)


@stored_message("Recipe")
class Recipe:
    """Digests of all in the job that decides what a stage's tasks make of their input."""

    code: str = ""
    # What its functions have captured, and the arguments of its format, reducer and writer
    values: str = ""
    options: str = ""
    earlier_stages: str = ""
    # Why its work can be neither kept nor taken, if so
    doubt: str = ""
    # Whether its splits or ranges must be just those of a fresh run
    is_fixed: bool = False
    # For each of its files, whether a task may begin midway
    splittable: tuple[bool, ...] = ()
    # Whether its first task writes a header that the others do not
    has_header: bool = False

    def digests(self) -> dict[str, str]:
        """Return each digest, by what the summary says when it differs."""
        return {
            "an earlier stage has changed": self.earlier_stages,
            "its code has changed": self.code,
            "its options or the values that it uses have changed": self.values,
            "the job's flags have changed": self.options,
        }


@message
class Coverage:
    """A task's input. A reduce has one section for all its runs, and its keys as the portion."""

    sections: tuple[Section, ...]
    portion: Portion


@message
class Work:
    """What a task is about to do, for its worker to look up or to keep."""

    recipe: dict[str, str]
    coverage: Coverage
    writes_header: bool


@stored_message("Provenance")
class Provenance:
    """Where a task's output has come from, in a job that reuses work."""

    # Stands for this very output, in the coverage of the tasks that read it
    id: str
    is_reused: bool = False
    was_damaged: bool = False
    # Why the output could not be kept, if so
    trouble: str = ""


@message
class KeptQuery:
    """Asks a worker for a stage's kept work that begins in one of these `sections`.

    The worker also notes the recipe under the `label`, to tell the next job what has changed.
    """

    environment: JobEnvironment
    place: str | None
    label: str
    recipe: dict[str, str]
    sections: tuple[str, ...]


@message
class KeptAnswer:
    coverages: tuple[Coverage, ...] = ()
    # What has changed since the stage last ran, as in `Recipe.digests`, or None if it never has
    changes: tuple[str, ...] | None = None
    # Why the place cannot be used, if so
    trouble: str = ""
