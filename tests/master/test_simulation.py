from collections import Counter

import pytest

from cartwheel.master.scheduler.commit import Step
from cartwheel.model.execution.failures import Crash
from tests.master.simulation.faults import PATIENT, Churn
from tests.master.simulation.harness import Simulation

EVERY_STEP = [step.name for step in Step if step is not Step.ARCHIVED]
SITUATIONS = [
    *(f"a new master in {step}" for step in EVERY_STEP),
    *(f"a cancel in {step}" for step in EVERY_STEP),
    *(f"a client leaves in {step}" for step in EVERY_STEP),
    *(f"a client's success in {step}" for step in ["RUNNING", "CLIENT_COMMITS", "ARCHIVING"]),
    *(f"the {who} commits" for who in ["master", "client", "earlier master"]),
    *(f"the {who} finds parts lost" for who in ["master", "client"]),
    *(f"{who} finds the output committed" for who in ["a commit", "a successor", "an abort"]),
    *(f"a resume of a job that has {status}" for status in ["failed", "cancelled"]),
    *(f"a flow goes back from round {number}" for number in [1, 2, 3]),
    *(f"a task over {kind} is divided" for kind in ["splits", "ranges", "runs"]),
    *(f"a stop races {rival}" for rival in ["a loss", "a twin", "a new master"]),
    "a task goes past a collect's last pair",
    "a task of an early collect is divided",
    "kept work is missed",
    "a worker hands over",
    "a piece of a divided task is kept",
    "a resume with more bad records allowed",
    "a client declines in CLIENT_COMMITS",
    "an archived job is reopened",
]


def situations_in(seeds):
    seen = Counter()
    for seed in seeds:
        try:
            seen += Churn(seed).run()
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
    return seen


def test_jobs_survive_churn_and_the_seeds_reach_every_rare_situation():
    seen = situations_in(range(400))
    assert [situation for situation in SITUATIONS if not seen[situation]] == []


def test_no_attempts_name_is_used_twice_after_a_flow_has_gone_back_twice():
    sim = Simulation(PATIENT)
    sim.join()
    sim.submit(collects=3)

    job = sim.scheduler.jobs["job"]

    def lose_all_runs_and_make_others(checksum):
        sim.lose(*sim.scheduler.fleet.workers)
        sim.join()
        sim.run_until(lambda: sim.running_in(0))
        sim.end(*sim.running, checksum=checksum)
        assert job.collect_results == []

    sim.run_until(lambda: sim.running_in(3))
    for _ in range(5):
        sim.end(*sim.running, Crash("bad luck", is_of_process=True))
    sim.end(*sim.running)
    lose_all_runs_and_make_others(checksum=1)
    sim.run_until(lambda: job.collect_results)
    lose_all_runs_and_make_others(checksum=2)
    sim.run_until()
    assert sim.reports["job"].status == "succeeded"
    assert len(set(sim.started)) == len(sim.started)


def test_a_late_success_after_a_flow_has_gone_back():
    assert situations_in([872])["a client's success in RUNNING"]


@pytest.mark.parametrize("seed", [37926, 57080])
def test_a_late_client_finds_parts_lost_whose_tasks_are_gone(seed):
    assert situations_in([seed])["the client finds parts lost"]


@pytest.mark.parametrize("seed", [32070, 63000, 76200])
def test_work_that_is_being_redone_stops_when_its_round_ends(seed):
    churn = Churn(seed)
    churn.run()
    assert {report.status for report in churn.sim.reports.values()} == {"succeeded"}


@pytest.mark.soak
@pytest.mark.parametrize("thousand", range(100))
def test_the_simulation_on_100_000_seeds(thousand):
    situations_in(range(1000 * thousand, 1000 * (thousand + 1)))
