"""Seeded faults against the real scheduler. `./dev.sh soak simulation` runs many more seeds."""

import random

from cartwheel.master.scheduler import events
from cartwheel.model.execution.failures import Crash, JobError
from cartwheel.model.limits import Policy
from tests.master.simulation.harness import CHAIN, Simulation

LONG_CHAIN = [(), (0,), (1,)]
DIAMOND = [(), (0,), (0,), (1, 2)]
JOIN = [(), (), (0, 1), (2,)]

# So that no job gives up, however unlucky
PATIENT = Policy(crashes_per_task=1000, losses_per_task=1000, no_worker_s=1e9, running_jobs=2)


class Churn:
    def __init__(self, seed):
        self.chance, self.sim = random.Random(seed), Simulation(PATIENT)
        self.sent = []

    def run(self):
        """Safety is checked after every event, and progress once the faults stop."""
        chance, sim, tasks = self.chance, self.sim, {}
        sim.answers_surveys = False
        sim.join(slots=2)
        for job in "abc"[: chance.randrange(1, 4)]:
            graph, collects = (
                chance.choice([CHAIN, LONG_CHAIN, DIAMOND, JOIN]),
                chance.random() < 0.3,
            )
            tasks[job] = sum(2 if parents else 4 for parents in graph) + 2 * collects
            staging, max_tasks = chance.choice(["s", None]), chance.choice([None, 2])
            sim.submit(job, graph, max_tasks=max_tasks, staging=staging, collects=collects)
        steps = {
            self.end_attempt: 50, self.answer_survey: 14, self.commit: 6, self.tick: 6,
            self.join: 3, self.come_back: 3, self.lose: 2, self.cut_off: 2, self.drain: 1,
            self.lose_run: 2, self.repeat_message: 3, self.wake_zombie: 3, self.get_stuck: 2,
            self.change_master: 2, self.fail_and_resume: 1, self.begin_staging: 10,
        }  # fmt: skip
        for step in chance.choices(list(steps), list(steps.values()), k=160):
            step()
        sim.answers_surveys = True
        sim.join()
        for _ in range(20):
            sim.run_until()
            if len(sim.reports) < len(tasks):
                sim.tick(1)
        outcomes = {job: (report.status, report.counters) for job, report in sim.reports.items()}
        assert outcomes == {job: ("succeeded", {"tasks": count}) for job, count in tasks.items()}

    def any_of(self, items):
        return [self.chance.choice(items)] if (items := list(items)) else []

    def end_attempt(self):
        """In any order, so every message may be late. One in five runs differs from the last."""
        for attempt in self.any_of(self.sim.running):
            roll = self.chance.random()
            crash = Crash("bad luck", is_of_process=roll < 0.03) if roll < 0.08 else None
            outcome = self.sim.end(attempt, crash, checksum=self.chance.random() < 0.2)
            self.sent.append(events.AttemptEnded(attempt, outcome))

    def answer_survey(self):
        for number in self.any_of(range(len(self.sim.surveys))):
            self.sim.answer_survey(number)

    def commit(self):
        for job in self.any_of(self.sim.commits):
            self.sim.commit(job)

    def tick(self):
        self.sim.tick(self.chance.choice([1, 15]))

    def join(self):
        self.sim.join(slots=self.chance.randrange(1, 3))

    def come_back(self):
        for worker in self.any_of(sorted(self.sim.infos.keys() - self.sim.scheduler.fleet.workers)):
            self.sim.come_back(worker)

    def lose(self):
        for worker in self.any_of(self.sim.scheduler.fleet.workers):
            self.sim.lose(worker)

    def cut_off(self):
        """Its attempts may have finished, and their reports are lost."""
        for worker in self.any_of(self.sim.scheduler.fleet.workers):
            for attempt, (holder, _) in self.sim.running.items():
                if holder == worker and attempt.stage >= 0:
                    self.sim.held[attempt] = worker
            self.sim.cut_off(worker)

    def drain(self):
        for worker in self.any_of(self.sim.scheduler.fleet.workers):
            self.sim.tell(events.WorkerDraining(worker))

    def lose_run(self):
        for attempt in self.any_of(self.sim.held):
            del self.sim.held[attempt]

    def repeat_message(self):
        for event in self.any_of(self.sent):
            self.sim.tell(event)

    def wake_zombie(self):
        for attempt in self.any_of(a for a in self.sim.started if a not in self.sim.running):
            self.sim.tell(events.AttemptEnded(attempt, JobError("a zombie")))

    def get_stuck(self):
        for attempt in self.any_of(self.sim.running):
            self.sim.tell(events.AttemptAdvanced(attempt, 0.5, is_stuck=True))

    def begin_staging(self):
        for attempt in self.any_of(a for a in self.sim.running if a.stage >= 0):
            self.sim.begin_staging(attempt)

    def change_master(self):
        self.sim.change_master(entries_lost=self.chance.choice([0, 0, 1, 5]))

    def fail_and_resume(self):
        for attempt in self.any_of(self.sim.running):
            self.sim.end(attempt, JobError("a bug"))
            self.sim.surveys = [s for s in self.sim.surveys if s.job != attempt.job]
            self.sim.resume(attempt.job, edited_stage=self.chance.choice([None, None, 0, 1, 2]))
