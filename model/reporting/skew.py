"""How evenly a stage's work is spread over its tasks, as it is kept in a job's history."""

from typing import Literal

from cartwheel.model.wire import stored_message


@stored_message("TaskLoad")
class TaskLoad:
    """The work that a task has been so far. Its `seconds` leave out its start-up."""

    task: int
    state: Literal["done", "running", "stopped"]
    seconds: float
    # For a reduce, its values. Those that it has only begun count too.
    records: int
    hottest_key: str = ""
    hottest_values: int = 0
    # The time of its first call that is taken for start-up, which may or may not be that
    first_call_s: float = 0

    @property
    def is_mostly_one_key(self) -> bool:
        return self.hottest_values > max(self.records / 2, 1)


@stored_message("Distribution")
class Distribution:
    """One figure of a stage's tasks, in rising order. Of many, each stands for those below it."""

    figures: tuple[float, ...]
    median: float

    @property
    def most(self) -> float:
        return self.figures[-1]


@stored_message("StageSkew")
class StageSkew:
    stage: int
    seconds: Distribution
    records: Distribution
    slowest: tuple[TaskLoad, ...]
    is_skewed: bool
