"""When the scheduler asks a task to stop early, and what it makes of the rest."""

import pytest

from cartwheel.master.scheduler.division import backlog_of
from cartwheel.master.scheduler.progress import progress_of
from cartwheel.model.execution.failures import JobError
from cartwheel.model.execution.portions import Portion
from cartwheel.model.job.resources import ONE_SLOT, Needs
from tests.master.simulation.harness import Simulation

MUCH_LEFT = {"working_s": 1, "records": 1, "pieces": 7, "left_s": 60}
LONG_AND_SLOW = MUCH_LEFT | {"working_s": 30, "records": 300}


def mapping(slots, maps=1, **flow):
    sim = Simulation()
    sim.join(slots=slots)
    sim.submit(**{"maps": maps, "is_divisible": True} | flow)
    sim.run_until(lambda: sim.running_in(0))
    return sim


def portions(sim):
    return [sim.running[attempt][1].task.portion for attempt in sim.running_in(0)]


def test_the_rest_is_divided_among_the_idle_slots():
    sim = mapping(slots=3)
    (first,) = sim.running
    sim.advance(first, **MUCH_LEFT)
    assert sim.asked_to_stop == {first}
    sim.end(first, stops_after=2)
    assert portions(sim) == [Portion((0, 2), (0, 4)), Portion((0, 4), (0, 6)), Portion((0, 6))]
    sim.run_until()
    stats = sim.reports["job"].stages[0]
    assert (stats.tasks, stats.divided, stats.repeated) == (4, 1, 0)


@pytest.mark.parametrize(("share", "starts"), [(0.4, [1, 4, 6]), (0.9, [1, 7])])
def test_a_piece_that_must_read_past_others_is_shorter(share, starts):
    sim = mapping(slots=3)
    sim.passing_share = share
    (first,) = sim.running
    sim.advance(first, **MUCH_LEFT)
    sim.end(first, stops_after=1)
    assert [portion.start for portion in portions(sim)] == [(0, start) for start in starts]
    sim.run_until()
    assert sim.reports["job"].status == "succeeded"


@pytest.mark.parametrize(
    ("slots", "flow", "progress"),
    [
        (1, {}, MUCH_LEFT),
        (2, {"is_divisible": False}, LONG_AND_SLOW),
        (2, {"max_tasks": 1}, MUCH_LEFT),
        (2, {"needs": (Needs(max_tasks=1, step="s"),)}, MUCH_LEFT),
        (3, {"needs": (Needs(cpus=2, step="s"),)}, MUCH_LEFT),
        (2, {}, MUCH_LEFT | {"left_s": 0.3}),
        (2, {}, MUCH_LEFT | {"pieces": 1}),
        (2, {}, MUCH_LEFT | {"restart_s": 31}),
        (1, {}, LONG_AND_SLOW | {"restart_s": 2}),
        (1, {}, LONG_AND_SLOW | {"records": 10**7}),
    ],
    ids=[
        *("no idle slot", "sized", "the job's limit", "the step's limit", "too few slots"),
        *("little time left", "one record left", "a long start-up", "too soon to save", "fast"),
    ],
)
def test_a_task_is_left_alone_if_stopping_would_gain_nothing(slots, flow, progress):
    sim = mapping(slots, **flow)
    sim.advance(*sim.running, **progress)
    sim.tick(1)
    assert not sim.asked_to_stop


def test_a_slot_that_comes_free_stops_only_the_task_with_the_most_left():
    sim = mapping(slots=3, maps=3)
    quick, long, longest = sim.running
    sim.advance(long, **MUCH_LEFT)
    sim.advance(longest, **MUCH_LEFT | {"left_s": 600})
    sim.end(quick)
    assert sim.asked_to_stop == {longest}
    sim.tick(5)  # its record goes on and on
    assert sim.asked_to_stop == {long, longest}


def test_slow_work_is_saved_so_that_a_resume_keeps_it():
    sim = mapping(slots=1)
    sim.advance(*sim.running, **LONG_AND_SLOW)
    sim.end(*sim.running, stops_after=5)
    sim.end(*sim.running, JobError("a bug"))
    sim.resume("job")
    sim.run_until(lambda: sim.running_in(0))
    assert portions(sim) == [Portion((0, 5))]
    sim.run_until()
    assert sim.reports["job"].status == "succeeded"


@pytest.mark.parametrize("has_new_master", [False, True])
def test_a_lost_task_is_redone_over_the_same_portion_and_not_divided_again(has_new_master):
    sim = mapping(slots=1)
    sim.advance(*sim.running, **LONG_AND_SLOW)
    sim.end(*sim.running, stops_after=5)
    sim.asked_to_stop.clear()
    if has_new_master:
        sim.change_master()
    sim.lose(*sim.scheduler.fleet.workers)
    sim.join(slots=4)
    redone = next(attempt for attempt in sim.running if attempt.task == 0)
    assert sim.running[redone][1].task.portion == Portion(None, (0, 5))
    sim.advance(redone, **LONG_AND_SLOW)
    assert not sim.asked_to_stop


def test_progress_does_not_go_back_when_a_task_is_divided_and_gives_the_time_left():
    sim = mapping(slots=2)
    job = sim.scheduler.jobs["job"]
    sim.advance(*sim.running, **MUCH_LEFT | {"fraction": 0.25, "records": 2})
    before = progress_of(job).stages[0]
    assert (before.fraction, before.records, before.seconds_left) == (0.25, 2, 60)
    sim.end(*sim.running, stops_after=2)
    for attempt in list(sim.running):
        sim.advance(attempt, working_s=1, left_s=30)
    after = progress_of(job).stages[0]
    assert (after.tasks, after.fraction, after.seconds_left) == (3, 0.25, 30)


def test_the_backlog_counts_the_pieces_that_more_workers_could_take():
    sim = mapping(slots=1)
    assert backlog_of(sim.scheduler.jobs["job"]) == {ONE_SLOT: 1}
    sim.advance(*sim.running, **MUCH_LEFT)
    assert backlog_of(sim.scheduler.jobs["job"]) == {ONE_SLOT: 7}


def test_an_idle_worker_that_cannot_read_the_input_stops_no_task():
    sim = mapping(slots=1, is_uploaded=False)
    sim.join(not_visible=[0])
    sim.advance(*sim.running, **MUCH_LEFT)
    assert not sim.asked_to_stop


def test_the_summary_says_that_a_new_master_ran_tasks_again():
    sim = mapping(slots=1)
    sim.change_master()
    sim.committing.join("job", is_owner=True)
    sim.run_until()
    assert "ran twice" in sim.reports["job"].warnings[0]
