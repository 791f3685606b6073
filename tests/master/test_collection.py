import random

import pytest

from cartwheel.master.scheduler.state.collection import Collection
from cartwheel.master.scheduler.state.stage import StageState
from cartwheel.model.execution.plan import Stage
from cartwheel.model.execution.results import Samples, TaskMetrics, TaskOutput, TaskResult


@pytest.mark.parametrize("seed", range(20))
def test_in_whatever_order_tasks_end_only_the_needed_rows_stay(seed):
    chance = random.Random(seed)
    stage = StageState(0, Stage("rows", b""))
    stage.add_tasks(50)
    limit = chance.randrange(1, 30)
    counts = [chance.choice([0, 1, chance.randrange(limit + 1)]) for _ in stage.tasks]
    collection = Collection(limit, 1000, ())
    for task in chance.sample(stage.tasks, 50):
        count = counts[task.index]
        rows = b"x" * count if collection.may_need(task) else b""
        task.output = TaskOutput(
            None, "", TaskResult(0, 0, Samples(), {}, count, 0, TaskMetrics(), rows)
        )
        collection.add(task)
        assert sum(len(output.result.rows) for output in stage.outputs()) < 2 * limit
    needed = [count if sum(counts[:index]) < limit else 0 for index, count in enumerate(counts)]
    assert [len(output.result.rows) for output in stage.outputs()] == needed
