import pytest

from cartwheel.model.execution.failures import Crash, JobError
from tests.master.simulation.harness import Simulation


def with_one_task_left(**flow):
    """Return a simulation in which one map runs, and another worker is idle."""
    sim = Simulation()
    sim.join()
    sim.join()
    sim.submit(maps=2, **flow)
    sim.run_until(lambda: sim.held)
    return sim


@pytest.mark.parametrize("winner", [0, 1])
def test_a_task_that_stands_still_gets_a_backup_elsewhere_and_the_first_to_end_wins(winner):
    sim = with_one_task_left()
    sim.tick(59)
    assert len(sim.running) == 1
    sim.tick(1)
    assert len({worker for worker, _ in sim.running.values()}) == len(sim.running_in(0)) == 2
    sim.end(sim.running_in(0)[winner])
    assert sim.running_in(0) == []
    sim.run_until()
    report = sim.reports["job"]
    assert report.counters == {"tasks": 4}
    assert [(stage.repeated, stage.backed_up) for stage in report.stages] == [(1, 1), (0, 0)]


def test_a_task_that_is_only_slow_gets_none():
    sim = with_one_task_left()
    for _ in range(20):
        sim.tick(50)
        sim.advance(*sim.running, fraction=0.01)
    assert len(sim.started) == 3


def test_it_must_stand_ten_times_as_long_as_any_record_of_its_stage_has_taken():
    sim = with_one_task_left()
    sim.tick(15)
    sim.advance(*sim.running)
    sim.tick(149)
    assert len(sim.running) == 1
    sim.tick(1)
    assert len(sim.running) == 2


def test_a_step_may_forbid_backups():
    sim = with_one_task_left(allows_backups=False)
    sim.tick(10_000)
    assert len(sim.running) == 1


@pytest.mark.parametrize("failure", [JobError("out of GPU memory"), Crash("killed", True)])
def test_a_backups_failure_does_not_fail_the_job_while_the_original_lives(failure):
    sim = with_one_task_left()
    (original,) = sim.running
    for _ in range(2):
        sim.tick(60)
        sim.end(sim.running_in(0)[1], failure)
    sim.tick(60)
    assert list(sim.running) == [original]
    sim.run_until()
    assert sim.reports["job"].status == "succeeded"


def test_the_originals_error_fails_the_job_and_so_does_a_backups_once_it_is_alone():
    sim = with_one_task_left()
    sim.tick(60)
    sim.end(sim.running_in(0)[0], JobError("a bug"))
    assert sim.reports["job"].status == "failed"

    sim = with_one_task_left()
    sim.tick(60)
    sim.end(sim.running_in(0)[0], Crash("killed", True))
    sim.end(sim.running_in(0)[0], JobError("a bug"))
    assert sim.reports["job"].status == "failed"


def test_a_backup_that_is_behind_is_stopped_when_the_original_goes_on():
    sim = with_one_task_left()
    (original,) = sim.running
    sim.tick(60)
    sim.advance(original, fraction=0.5)
    assert list(sim.running) == [original]
