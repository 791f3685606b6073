"""Finds the parts whose cells are not in the columns that the whole output gives them.

TSV and JSON Lines are written in one pass, as most outputs have tuples of one layout. A task cannot
know that others met wider ones, so it reports what it met, and is run again if that was not all.
"""

from collections.abc import Sequence

from cartwheel.master.scheduler.state.stage import StageState, Task
from cartwheel.model.execution.layout import Layout, joined


def shifted_parts(stages: Sequence[StageState]) -> tuple[list[Task], Layout]:
    """Return the tasks of one output whose parts need padding, and the layout to pad them to."""
    tasks = (task for stage in stages for task in stage.tasks)
    spreads = {task: task.output.result.spread for task in tasks if task.output is not None}
    whole = joined(spreads.values())
    shifted = (task for task, spread in spreads.items() if not spread.follows(whole.widest))
    return list(shifted) if whole.is_shifted else [], whole.widest
