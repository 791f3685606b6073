"""Workers of a shared cluster, which were started for one size of task, or have given it up."""

from dataclasses import replace

from cartwheel.master.scheduler import events
from tests.master.simulation.harness import Simulation


def test_a_retired_worker_gets_no_task_and_its_runs_are_still_read():
    sim = Simulation()
    retired = sim.join()
    sim.submit(maps=1)
    sim.run_until(lambda: sim.running_in(0))
    sim.tell(events.WorkerRetired(retired))
    sim.end(*sim.running_in(0))
    assert sim.running == {}
    assert sim.scheduler.jobs["job"].slots == 0
    sim.join()
    sim.run_until()
    assert sim.reports["job"].status == "succeeded"
    assert {attempt.number for attempt in sim.started} == {1}


def test_a_dedicated_worker_gets_no_smaller_task():
    sim = Simulation()
    dedicated, plain = sim.join(), sim.join()
    sim.cut_off(dedicated)
    sim.infos[dedicated] = replace(sim.infos[dedicated], gpus=("0",), is_dedicated=True)
    sim.come_back(dedicated)
    sim.submit()
    sim.run_until(lambda: sim.running_in(0) and not sim.input_checks)
    assert [worker for worker, _ in sim.running.values()] == [plain]
