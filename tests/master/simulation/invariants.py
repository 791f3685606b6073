"""What must hold of the scheduler after every event."""

import pytest

from cartwheel.master.scheduler.state.demand import Demand
from cartwheel.master.scheduler.state.stage import Phase
from cartwheel.model.job.resources import thousandths_of_each

PAST_THE_END = "a record after a collect's last pair is bad"


def check_invariants(sim):
    sim.committing.check_invariants()
    assert not any(PAST_THE_END in (report.error or "") for report in sim.reports.values())
    jobs = sim.scheduler.jobs.values()
    assert set(sim.running) == {attempt for job in jobs for attempt in job.running}
    _check_slots(sim)
    for job in jobs:
        tasks = len(job.running.keys() - sim.taking_kept)
        assert tasks <= (job.request.options.max_tasks or tasks)
        assert not (job.is_committing and job.running)
        assert job.is_committing == (sim.step_of(job.id) != "RUNNING")
        _check_tasks(sim, job)
        fresh = Demand(job.collection.wanted)
        demand = job.demand
        assert demand.wanted == fresh.wanted
        assert demand.ready.keys() == fresh.ready.keys()
        assert all(demand.needs(stage) == fresh.needs(stage) for stage in job.stages)


def _check_slots(sim):
    fleet = sim.scheduler.fleet
    for name, worker in fleet.workers.items():
        there = [a for a, (at, _) in sim.running.items() if at == name and a.stage >= 0]
        there = [attempt for attempt in there if attempt not in sim.taking_kept]
        assert 0 <= worker.staging <= worker.info.slots
        assert not worker.staging or worker.staging <= len(sim.staging.intersection(there))
        running = [sim.scheduler.jobs[a.job].running[a] for a in there]
        assert worker.staging == sum(each.has_left_slot for each in running)
        held = [
            sim.running[attempt][1].reservation
            for attempt, each in zip(there, running, strict=True)
            if not each.has_left_slot
        ]
        room, info = worker.room, worker.info
        assert 0 <= room.slots == info.slots - sum(each.needs.cpus for each in held)
        assert 0 <= room.memory == info.memory - sum(each.needs.memory for each in held)
        for gpu in info.gpus:
            shares = (each.needs.gpus for each in held if gpu in each.gpu_ids)
            assert 0 <= room.gpus[gpu] == 1000 - sum(map(thousandths_of_each, shares))
        is_free = worker.room.slots > 0 and name not in fleet.unschedulable
        assert (name in fleet.free) == (is_free and not worker.info.is_retired)


def _check_tasks(sim, job):
    live = 0
    for task in (job.driver, *job.tasks()):
        live += len(task.live)
        assert (task.phase is Phase.RUNNING) == (len(task.live) in (1, 2)), task.story
    assert live == len(job.running)
    for stage in job.stages:
        if stage.tasks:
            assert sum(task.share for task in stage.tasks) == pytest.approx(1)
            assert stage.tasks == sorted(stage.indexed, key=lambda task: task.place)
        if most := stage.spec.needs.max_tasks:
            assert job.running.of_step[stage.spec.needs.step] <= most
        held_by = {}
        for task in stage.in_phase[Phase.DONE].values():
            assert not task.is_stale, task.story
            if not task.is_durable:
                assert task.output.worker in sim.scheduler.fleet.workers, task.story
                held_by[task.output.worker] = held_by.get(task.output.worker, 0) + 1
        assert {worker: count for worker, count in stage.held_by.items() if count} == held_by
