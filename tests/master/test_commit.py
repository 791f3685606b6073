"""Each decision of scheduler/commit.py, in a scripted simulation."""

import pytest

from cartwheel.model.limits import LIMITS
from tests.master.simulation.harness import Simulation


def ready_to_commit(**settings):
    """Return a simulation whose job waits for its commit, and the number of its owner."""
    sim = Simulation()
    sim.join()
    owner = sim.submit(**settings)
    sim.run_until(sim.jobs_committing)
    return sim, owner


def offered_to(sim):
    return [command.client for command, _ in sim.committing.with_clients]


@pytest.mark.parametrize(("reaches", "who"), [(True, "master"), (False, "client")])
def test_the_master_commits_if_it_reaches_the_output_and_else_a_client(reaches, who):
    sim, _ = ready_to_commit(master_reaches_it=reaches)
    sim.run_until()
    assert sim.reports["job"].status == "succeeded"
    assert sim.seen[f"the {who} commits"] == 1


def test_nothing_is_committed_unless_the_journal_is_stored():
    sim = Simulation()
    sim.join()
    sim.submit()
    sim.committing.is_store_full = True
    sim.run_until()
    assert sim.reports["job"].error == "the master cannot write to its store (it is full)"
    assert not sim.committing.times_committed


def test_the_request_passes_to_another_client_only_when_the_owner_leaves():
    sim, owner = ready_to_commit(master_reaches_it=False)
    sim.committing.join("job", takes_output=False)
    other = sim.committing.join("job")
    assert offered_to(sim) == [owner]
    sim.committing.leave("job", owner)
    assert offered_to(sim) == [owner, other]


def test_a_client_that_declines_cancels_the_job():
    sim, _ = ready_to_commit(master_reaches_it=False)
    sim.committing.client_commits(declines=True)
    assert sim.reports["job"].status == "cancelled"
    assert sim.reports["job"].error == "it was interrupted"


@pytest.mark.parametrize("reaches", [True, False])
@pytest.mark.parametrize(("is_part_lost", "status"), [(False, "succeeded"), (True, "cancelled")])
def test_a_cancel_during_a_commit_counts_only_if_that_fails(reaches, is_part_lost, status):
    sim, _ = ready_to_commit(master_reaches_it=reaches)
    sim.cancel("job")
    assert sim.reports == {}
    if is_part_lost:
        sim.held.clear()
    sim.run_until()
    assert sim.reports["job"].status == status


def test_a_detached_job_waits_a_day_for_a_client():
    sim, _ = ready_to_commit(master_reaches_it=False, is_detached=True, has_client=False)
    sim.tick(LIMITS.resumable_s - 1)
    assert sim.reports == {}
    sim.tick(1)
    assert sim.reports["job"].error == "nobody came for its output"


@pytest.mark.parametrize("is_store_full", [False, True])
def test_a_client_that_was_given_up_on_turns_the_job_into_a_success(is_store_full):
    sim, owner = ready_to_commit(master_reaches_it=False)
    sim.committing.is_store_full = is_store_full
    sim.committing.leave("job", owner)
    sim.tick(60)
    assert sim.reports["job"].error.endswith("was publishing, and may have finished")
    sim.committing.client_commits()
    sim.tick(1)
    assert sim.reports["job"].status == "succeeded"
    assert bool(sim.committing.unacknowledged) == is_store_full


def test_a_success_that_comes_while_another_end_is_archived_reopens_the_job():
    sim, owner = ready_to_commit(master_reaches_it=False)
    sim.is_prompt = False
    sim.committing.leave("job", owner)
    sim.cancel("job")
    while sim.step_of("job") != "ARCHIVING":
        sim.committing.do_pending()
    sim.committing.client_commits()
    sim.run_until()
    assert sim.reports["job"].status == "succeeded"


def test_a_client_keeps_its_proof_until_the_success_is_stored():
    sim, _ = ready_to_commit(master_reaches_it=False)
    sim.is_prompt = False
    sim.committing.client_commits()
    sim.run_until(lambda: sim.step_of("job") == "ARCHIVING")
    assert sim.committing.unacknowledged
    sim.run_until()
    assert not sim.committing.unacknowledged


@pytest.mark.parametrize("obstacle", [None, "it breaks masters"])
def test_a_successor_that_finds_the_output_committed_runs_nothing(obstacle):
    sim, _ = ready_to_commit()
    started = list(sim.started)
    sim.change_master(half_done=True, obstacle=obstacle)
    assert sim.reports["job"].status == "succeeded"
    assert sim.started == started


def test_a_success_that_a_full_store_could_not_take_outlives_its_master():
    sim, _ = ready_to_commit()
    sim.committing.is_store_full = True
    sim.run_until()
    sim.committing.is_store_full = False
    sim.change_master(entries_lost=1)
    assert sim.reports["job"].status == "succeeded"
    assert not sim.committing.marked


@pytest.mark.parametrize(("wakes_first", "status"), [(True, "succeeded"), (False, "cancelled")])
def test_a_frozen_master_commits_before_the_job_ends_or_never(wakes_first, status):
    sim, _ = ready_to_commit()
    sim.is_prompt = False
    sim.change_master(is_frozen=True)
    sim.cancel("job")
    if not wakes_first:
        sim.run_until()
    sim.committing.wake_zombie()
    sim.run_until()
    assert sim.reports["job"].status == status
    assert sim.committing.times_committed["job"] == wakes_first


def test_a_job_is_not_given_up_on_while_its_new_master_recovers_others():
    sim = Simulation()
    sim.join()
    sim.submit()
    sim.change_master(recovery_s=100)
    sim.tick(1)
    sim.tick(59)
    assert "job" not in sim.reports
    sim.tick(1)
    assert sim.reports["job"].error == "its client went away"
