"""Placing the tasks of steps that reserve cores, memory or GPUs."""

import pytest

from cartwheel.model.job.resources import ONE_SLOT, Needs
from cartwheel.model.limits import GiB
from tests.master.simulation.flows import JOIN
from tests.master.simulation.harness import Simulation


@pytest.fixture
def sim():
    return Simulation()


def start(sim, job, *needs, maps=100, **flow):
    sim.submit(job, maps=maps, needs=needs, **flow)
    sim.end(next(a for a in sim.running if a.job == job and a.stage < 0))


def running_of(sim, job):
    return [attempt for attempt in sim.running if attempt.job == job]


@pytest.mark.parametrize(
    ("needs", "gpu_ids"),
    [
        (Needs(gpus=1, step="s"), ["a", "b"]),
        (Needs(gpus=2, step="s"), ["ab"]),
        (Needs(gpus=1 / 3, step="s"), ["a", "a", "a", "b", "b", "b"]),
        (Needs(gpus=0.6, step="s"), ["a", "b"]),
        (Needs(gpus=0, cpus=3, step="s"), ["", ""]),
        (Needs(memory=3 * GiB, step="s"), ["", "", ""]),
        (Needs(max_tasks=4, step="s"), ["", "", "", ""]),
    ],
)
def test_as_many_tasks_run_as_fit(sim, needs, gpu_ids):
    sim.join(slots=8, gpus=("a", "b"), memory=10 * GiB)
    start(sim, "job", needs)
    assert ["".join(each.reservation.gpu_ids) for _, each in sim.running.values()] == gpu_ids
    sim.run_until()
    assert sim.reports["job"].status == "succeeded"


def test_two_stages_of_one_step_share_its_max_tasks(sim):
    sim.join(slots=8)
    start(sim, "job", *[Needs(max_tasks=3, step="s")] * 2, graph=JOIN)
    assert len(sim.running) == 3


@pytest.mark.parametrize(
    ("large", "small"),
    [
        (Needs(cpus=4, step="l"), ONE_SLOT),
        (Needs(gpus=1, step="l"), Needs(gpus=0.25, step="s")),
        (Needs(memory=4, step="l"), Needs(memory=1, step="s")),
        (Needs(cpus=3, gpus=1, memory=4, step="l"), Needs(gpus=0.25, memory=1, step="s")),
    ],
)
def test_a_large_step_is_not_starved_by_small_ones_and_does_not_starve_them(sim, large, small):
    sim.join(slots=4, gpus=("a",), memory=4)
    start(sim, "small", small)
    start(sim, "large", large)
    for _ in range(4):
        sim.end(running_of(sim, "small")[0])
    assert len(running_of(sim, "large")) == 1
    sim.end(*running_of(sim, "large"))
    assert running_of(sim, "small")


def test_a_task_that_waits_for_a_gpu_keeps_no_slot_idle(sim):
    sim.join(slots=3, gpus=("a",))
    start(sim, "first", Needs(gpus=1, step="s"))
    start(sim, "second", Needs(gpus=1, step="s"))
    start(sim, "plain")
    assert [len(running_of(sim, job)) for job in ("first", "second", "plain")] == [1, 0, 2]


def test_a_slot_that_a_large_step_could_never_use_goes_to_small_ones(sim):
    sim.join(slots=3)
    start(sim, "job", ONE_SLOT, Needs(cpus=2, step="s"), graph=JOIN)
    assert [len(sim.running_in(stage)) for stage in (0, 1)] == [1, 1]


def test_a_step_that_no_worker_can_hold_is_refused_with_what_the_workers_have(sim):
    sim.join(slots=2, memory=8 * GiB)
    sim.join(slots=2, memory=8 * GiB)
    sim.join(slots=1, gpus=("a",), memory=8 * GiB, task_memory=4 * GiB)
    start(sim, "job", ONE_SLOT, Needs(gpus=1, memory=6 * GiB, step="s"))
    assert sim.reports["job"].status == "refused"
    assert sim.reports["job"].error.startswith(
        "each task of s1 reserves 1 CPU, 1 GPU, 6.0 GiB of memory, which no worker can hold. "
        "The workers are: 2 with 2 CPUs, 8.0 GiB of memory (no GPU); "
        "1 with 1 CPU, 1 GPU, 4.0 GiB of memory."
    )
    assert len(sim.started) == 1


def test_a_job_fails_in_time_once_its_only_large_worker_is_gone(sim):
    sim.join()
    with_gpu = sim.join(gpus=("a",))
    start(sim, "job", Needs(gpus=1, step="s"))
    sim.lose(with_gpu)
    sim.tick(1)
    sim.tick(60)
    assert "no worker with room for s0 (1 CPU, 1 GPU) has been up" in sim.reports["job"].error


def test_a_step_in_a_later_round_that_no_worker_can_hold_fails_the_job_at_once(sim):
    sim.join()
    sim.submit(collects=1, needs=(ONE_SLOT, Needs(gpus=1, step="s")))
    sim.run_until()
    assert sim.reports["job"].status == "failed"
    assert "which no worker can hold" in sim.reports["job"].error
