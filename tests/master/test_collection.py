"""A `collect` with a limit. The seeded simulation puts it through every fault as well."""

from dataclasses import replace

import pytest

from cartwheel.master.scheduler import events
from cartwheel.model.execution.failures import Crash, JobError
from cartwheel.model.execution.results import Samples, TaskMetrics, TaskResult
from tests.master.simulation.harness import Simulation

EMPTY = TaskResult(0, 0, Samples(), {}, 0, 0, TaskMetrics())


def collecting(limit, slots=4, maps=4):
    """Return a simulation in which a union's 21 keys have come, and its files are being read."""
    sim = Simulation()
    sim.join(slots)
    sim.submit(collects=2, collects_a_union=True, limit=21 + limit, maps=maps, reducers=1)
    sim.run_until(lambda: sim.running_in(1))
    sim.end(*sim.running_in(1))
    return sim, sim.scheduler.jobs["job"]


def end(sim, task, outcome):
    (attempt,) = (attempt for attempt in sim.running_in(2) if attempt.task == task)
    del sim.running[attempt]
    sim.tell(events.AttemptEnded(attempt, outcome))


def pairs(count, **counters):
    return replace(EMPTY, records_out=count, counters=counters)


def quotas(sim):
    return {attempt.task: sim.running[attempt][1].task.quota for attempt in sim.running_in(2)}


def test_tasks_run_ahead_in_every_slot_and_are_stopped_at_the_last_pair():
    sim, job = collecting(5, maps=100)
    assert len(quotas(sim)) == 4
    end(sim, 0, pairs(5))
    assert len(job.collect_results) == 1
    assert not sim.running_in(2)
    assert len([attempt for attempt in sim.started if attempt.stage == 2]) == 4


def test_only_so_many_tasks_run_ahead_of_one_that_is_slow():
    sim, _ = collecting(5, slots=2, maps=100)
    while len(quotas(sim)) > 1:
        end(sim, max(quotas(sim)), pairs(0))
    assert len([attempt for attempt in sim.started if attempt.stage == 2]) == 5


def test_tasks_after_one_that_has_enough_are_stopped_at_once():
    sim, _ = collecting(5)
    end(sim, 1, pairs(5))
    assert list(quotas(sim)) == [0]


@pytest.mark.parametrize(("counters", "runs_again"), [({}, False), ({"read": 9}, True)])
def test_the_last_task_runs_again_only_if_its_surplus_has_left_traces(counters, runs_again):
    sim, job = collecting(5)
    end(sim, 1, pairs(5, **counters))
    end(sim, 0, pairs(3))
    assert quotas(sim) == ({1: 2} if runs_again else {})
    assert len(job.collect_results) == (not runs_again)


@pytest.mark.parametrize("failure", [JobError("bad"), Crash("died", is_of_process=True)])
def test_a_failure_after_the_last_pair_does_not_count(failure):
    sim, job = collecting(5)
    end(sim, 1, failure)
    end(sim, 0, pairs(5))
    assert len(job.collect_results) == 1
    assert not any(task.crashes for task in job.tasks())


def test_of_two_errors_the_first_in_the_input_fails_the_job():
    sim, _ = collecting(5)
    end(sim, 2, JobError("the later"))
    end(sim, 1, JobError("the earlier"))
    end(sim, 0, pairs(1))
    end(sim, 1, JobError("the earlier"))
    sim.run_until()
    assert "the earlier" in sim.reports["job"].error


def test_a_result_still_wins_after_its_worker_has_gone():
    sim, job = collecting(5, slots=1)
    second = sim.join()
    end(sim, 1, pairs(4))
    sim.lose(second)
    end(sim, 0, pairs(1))
    assert len(job.collect_results) == 1
