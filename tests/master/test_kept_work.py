"""How the scheduler takes kept work from the workers that have it."""

from cartwheel.master.scheduler import events
from tests.master.simulation.harness import Simulation


def test_each_holder_is_asked_once_and_then_the_task_runs():
    sim = Simulation()
    first, second = sim.join(), sim.join()
    sim.submit("earlier", maps=1, reuses=True)
    sim.run_until()
    sim.kept[first] = sim.kept[second] = sim.kept[first] | sim.kept[second]
    sim.submit(maps=1, reuses=True)
    sim.run_until(lambda: sim.running_in(0))
    asked = []
    for _ in range(2):
        (attempt,) = sim.running_in(0)
        assert attempt in sim.taking_kept
        asked.append(sim.running[attempt][0])
        sim.tell(events.KeptWorkMissed(attempt))
    assert sorted(asked) == [first, second]
    (attempt,) = sim.running_in(0)
    assert attempt not in sim.taking_kept
    sim.run_until()
    assert sim.reports["job"].status == "succeeded"
    assert sim.reports["job"].stages[0].repeated == 0
