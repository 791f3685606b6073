"""Finished work counts as lost when it is gone and the job needs it, and only then."""

import pytest

from cartwheel.master.scheduler import events
from cartwheel.model.execution.failures import Crash
from tests.master.simulation.flows import LONG_CHAIN
from tests.master.simulation.harness import Simulation


@pytest.fixture
def sim():
    return Simulation()


def held_by(sim, worker):
    held = {attempt for attempt, holder in sim.held.items() if holder == worker}
    assert held
    return held


def test_a_lost_workers_runs_are_lost_until_it_is_back_with_them(sim):
    worker = sim.join()
    sim.submit()
    sim.run_until(lambda: sim.running_in(1))
    runs = held_by(sim, worker)
    sim.cut_off(worker)
    assert sim.noted_lost == runs
    sim.come_back(worker)
    assert sim.noted_lost == set()


def test_runs_that_every_reader_has_fetched_are_lost_only_if_one_starts_again(sim):
    first = sim.join()
    sim.submit(maps=1)
    sim.run_until(lambda: sim.running_in(0))
    sim.join(slots=9)
    sim.tell(events.WorkerDraining(first))
    sim.end(*sim.running_in(0))
    runs = held_by(sim, first)
    sim.lose(first)
    assert sim.noted_lost == set()
    sim.end(sim.running_in(1)[0], Crash("bad luck"))
    assert sim.noted_lost == runs


@pytest.mark.parametrize("has_new_master", [False, True])
def test_runs_that_had_been_dropped_are_not_lost_though_they_are_made_again(sim, has_new_master):
    worker = sim.join()
    sim.submit(graph=LONG_CHAIN)
    sim.run_until(lambda: sim.running_in(2))
    runs = held_by(sim, worker)
    if has_new_master:
        sim.join()
        sim.held.clear()
        sim.change_master()
    else:
        sim.lose(worker)
        sim.join()
    sim.run_until()
    assert [attempt for attempt in sim.started if attempt.stage == 0 and attempt.number > 1]
    assert sim.noted_lost == runs


def test_runs_that_are_handed_over_are_never_lost(sim):
    worker = sim.join(hands_over=True)
    sim.submit()
    sim.run_until(lambda: sim.running_in(1))
    sim.held = dict.fromkeys(sim.held, "handed over")
    sim.tell(events.WorkerLost(worker, "left"))
    assert sim.noted_lost == set()
    sim.join(hands_over=True)
    sim.run_until()
    assert sim.noted_lost == set()
    assert sim.reports["job"].status == "succeeded"
