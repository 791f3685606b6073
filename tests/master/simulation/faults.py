"""Seeded faults against the real scheduler. `./dev.sh soak -k simulation` runs many more seeds."""

import random

from cartwheel.master.scheduler import commands, events
from cartwheel.model.execution.failures import Crash, JobError
from cartwheel.model.job.resources import ONE_SLOT, Capacity, Needs
from cartwheel.model.limits import Policy
from tests.master.simulation.flows import CHAIN, DIAMOND, JOIN, LONG_CHAIN
from tests.master.simulation.harness import Simulation
from tests.master.simulation.invariants import check_invariants

# No job gives up, however unlucky.
PATIENT = Policy(
    crashes_per_task=1000,
    losses_per_task=1000,
    no_worker_s=1e9,
    running_jobs=2,
    stuck_s=10,
    stuck_factor=1,
)

NEEDS = [
    ONE_SLOT,
    Needs(cpus=2, step="wide"),
    Needs(gpus=0.5, step="half"),
    Needs(gpus=2, memory=3, step="whole"),
    Needs(max_tasks=1, step="alone"),
]
LARGE = {"slots": 2, "gpus": ("0", "1"), "memory": 4}

# How likely each step is while the jobs run, and once one has come to commit
WHILE_RUNNING = {
    "end_attempt": 50, "answer_input_check": 14, "do_pending": 10, "client_commits": 3, "tick": 6,
    "join": 3, "come_back": 3, "lose": 2, "cut_off": 2, "drain": 1, "lose_run": 2,
    "repeat_message": 3, "wake_attempt": 3, "advance": 30, "begin_staging": 10,
    "change_master": 2, "fail": 1, "resume": 6, "client_joins": 2,
}  # fmt: skip
WHILE_COMMITTING = {
    "end_attempt": 20, "answer_input_check": 20, "do_pending": 30, "client_commits": 8, "tick": 4,
    "join": 2, "come_back": 3, "lose": 1, "cut_off": 2, "lose_run": 2,
    "change_master": 6, "wake_master": 1, "fill_store": 4, "cancel": 5, "resume": 3,
    "client_joins": 14, "client_leaves": 9, "client_reports": 3,
}  # fmt: skip


class Churn:
    """Safety is checked after every event, and progress once the faults stop."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        # Not by chance, which would change what the seeds that once found faults do.
        self.finds_columns = seed % 3 == 0
        self.limit = 1 + seed * 7 % 80
        self.collects_a_union = seed % 5 < 2
        self.reserves = seed % 4 == 1
        self.reuses = seed % 7 in (3, 5)
        self.hands_over = seed % 11 in (2, 6, 9)
        self.sim = Simulation(PATIENT)
        self.sim.passing_share = seed % 3 * 0.45
        self.committing = self.sim.committing
        self.sent = []

    def run(self):
        sim = self.sim
        sim.is_prompt = False
        sim.join(**LARGE)
        for job in "abc"[: self.chance.randrange(1, 4)]:
            self.submit(job)
        self.take_steps(WHILE_RUNNING, 200)
        sim.join(**LARGE)
        sim.run_until(sim.jobs_committing)
        self.take_steps(WHILE_COMMITTING, 80)
        self.calm_down()
        for job in sim.flows:
            self.check_result(job)
        return sim.seen

    def submit(self, job):
        choice = self.chance.choice
        bad_files = choice([0, 0, 1, 2])
        self.sim.submit(
            job,
            graph=choice([CHAIN, LONG_CHAIN, DIAMOND, JOIN]),
            max_tasks=choice([None, 2]),
            collects=choice([0, 0, 0, 1, 2, 3]),
            limit=choice([None, self.limit, 1 + self.limit % 20]),
            collects_a_union=self.collects_a_union,
            reuses=self.reuses,
            finds_columns=self.finds_columns,
            bad_files=bad_files,
            skip_bad=min(bad_files, choice([1, 2])),
            has_destination=choice([True, True, True, False]),
            master_reaches_it=choice([True, False]),
            workers_reach_it=choice([True, False]),
            is_detached=choice([False, False, True]),
            is_divisible=choice([False, True, True]),
            needs=tuple(self.chance.choices(NEEDS, k=4 * self.reserves)),
            potential_workers=(Capacity(2, 2, 4),),
        )

    def take_steps(self, weights, count):
        for step in self.chance.choices(list(weights), list(weights.values()), k=count):
            getattr(self, step)()

    def calm_down(self):
        """Bring every job to success, resuming those that have ended otherwise."""
        sim = self.sim
        self.committing.is_store_full = False
        sim.join(**LARGE)
        for _ in range(20):
            for job in sorted(self.committing.unacknowledged):
                self.committing.report_success(job)
            for job in self.resumable():
                sim.resume(job)
            for job in list(sim.scheduler.jobs):
                self.committing.join(job)
            sim.run_until()
            if not (sim.scheduler.commits or self.committing.unacknowledged or self.resumable()):
                break
            sim.tick(1)
        while self.committing.with_zombies:
            self.committing.wake_zombie()
        check_invariants(sim)
        assert not self.committing.marked

    def check_result(self, job):
        flow = self.sim.flows[job]
        report = self.sim.reports[job]
        assert report.status == "succeeded"
        assert self.committing.times_committed[job] == flow.has_destination
        assert not (flow.has_destination and self.committing.staging[job].exists)
        assert report.rejected == flow.bad_files
        rejected_files = [reject.source for reject in self.committing.rejects[job]]
        assert rejected_files == [f"f{number}" for number in range(flow.bad_files)]
        counters = {"records": flow.records} if flow.is_divisible else {"tasks": flow.tasks}
        if flow.collects:
            counters["collected"] = sum(map(len, flow.collected))
        assert report.counters == counters

    def any_of(self, items):
        """Return a list of one of the items, or of none if there are none."""
        items = list(items)
        return [self.chance.choice(items)] if items else []

    def tick(self):
        self.sim.tick(self.chance.choice([1, 15]))

    # Attempts

    def end_attempt(self):
        """End any attempt, so every message may be late. One run in five differs from the last."""
        for attempt in self.any_of(self.sim.running):
            if attempt in self.sim.taking_kept and self.chance.random() < 0.3:
                self.sim.seen["kept work is missed"] += 1
                self.sim.tell(events.KeptWorkMissed(attempt))
                continue
            job = self.sim.scheduler.jobs[attempt.job]
            rounds = len(job.collect_results)
            roll = self.chance.random()
            crash = Crash("bad luck", is_of_process=roll < 0.03) if roll < 0.08 else None
            outcome = self.sim.end(
                attempt, crash, self.chance.random() < 0.2, self.chance.randrange(1, 5)
            )
            self.sent.append(events.AttemptEnded(attempt, outcome))
            if len(job.collect_results) < rounds:
                self.sim.seen[f"a flow goes back from round {rounds}"] += 1

    def repeat_message(self):
        for event in self.any_of(self.sent):
            self.sim.tell(event)

    def wake_attempt(self):
        for attempt in self.any_of(a for a in self.sim.started if a not in self.sim.running):
            self.sim.tell(events.AttemptEnded(attempt, JobError("a zombie")))

    def advance(self):
        """Have an attempt report much work left, and sometimes enough done to be worth saving."""
        for attempt in self.any_of(
            a
            for a in self.sim.running
            if a.stage >= 0 and a not in self.sim.staging | self.sim.taking_kept
        ):
            working_s = self.chance.choice([1, 40])
            self.sim.advance(
                attempt, fraction=self.chance.random(), working_s=working_s, pieces=4, left_s=60
            )

    def begin_staging(self):
        for attempt in self.any_of(
            a for a in self.sim.running if a.stage >= 0 and a not in self.sim.taking_kept
        ):
            self.sim.begin_staging(attempt)

    def fail(self):
        for attempt in self.any_of(self.sim.running):
            self.sim.end(attempt, JobError("a bug"))

    # Workers

    def answer_input_check(self):
        for number in self.any_of(range(len(self.sim.input_checks))):
            self.sim.answer_input_check(number)
        for number in self.any_of(range(len(self.sim.lookups))):
            self.sim.answer_lookup(number)

    def join(self):
        size = self.chance.choice([{"slots": 1}, {"slots": 2}, LARGE])
        self.sim.join(**size, hands_over=self.hands_over)

    def come_back(self):
        for worker in self.any_of(sorted(self.sim.infos.keys() - self.sim.scheduler.fleet.workers)):
            self.sim.come_back(worker)

    def lose(self):
        for worker in self.any_of(self.sim.scheduler.fleet.workers):
            if self.sim.infos[worker].hands_over:
                self.sim.seen["a worker hands over"] += worker in self.sim.held.values()
                self.sim.hand_over(worker)
            else:
                self.sim.lose(worker)

    def cut_off(self):
        """Cut a worker off. Its attempts may have finished, and their reports are lost."""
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

    # The master and its store

    def do_pending(self):
        for number in self.any_of(range(len(self.committing.pending))):
            command, _ = self.committing.pending[number]
            # These two races are too narrow to leave to chance.
            if isinstance(command, commands.RecordEnd):
                self.wake_master()
            if isinstance(command, commands.Archive):
                self.client_commits()
                self.client_reports()
            self.committing.do_pending(number)

    def change_master(self):
        self.sim.change_master(
            entries_lost=self.chance.choice([0, 0, 1, 5]),
            half_done=self.chance.random() < 0.5,
            is_frozen=self.chance.random() < 0.8,
            obstacle="it breaks masters" if self.chance.random() < 0.1 else None,
        )

    def wake_master(self):
        for number in self.any_of(range(len(self.committing.with_zombies))):
            self.committing.wake_zombie(number)

    def fill_store(self):
        self.committing.is_store_full = not self.committing.is_store_full

    # Clients

    def client_joins(self):
        for job in self.any_of(self.sim.scheduler.commits):
            has_owner = any(client.is_owner for client in self.committing.clients[job].values())
            is_owner = not has_owner and self.chance.random() < 0.3
            self.committing.join(job, is_owner, is_owner or self.chance.random() < 0.8)

    def client_leaves(self):
        following = self.committing.clients.items()
        for job, client in self.any_of((job, c) for job, clients in following for c in clients):
            self.sim.note_step("a client leaves", job)
            self.committing.leave(job, client)

    def client_commits(self):
        for number in self.any_of(range(len(self.committing.with_clients))):
            declines = self.chance.random() < 0.15
            if declines:
                self.sim.note_step("a client declines", self.committing.with_clients[number][0].job)
            self.committing.client_commits(number, declines, says_so=self.chance.random() < 0.5)

    def client_reports(self):
        for job in self.any_of(sorted(self.committing.unacknowledged)):
            self.committing.report_success(job)

    def cancel(self):
        for job in self.any_of(self.sim.flows):
            self.sim.cancel(job)

    def resumable(self):
        ended = [job for job, report in self.sim.reports.items() if report.status != "succeeded"]
        return [job for job in ended if self.committing.is_at_rest(job)]

    def resume(self):
        for job in self.any_of([] if self.committing.is_store_full else self.resumable()):
            report = self.sim.reports[job]
            has_too_many = report.rejected > self.sim.flows[job].skip_bad
            self.sim.seen[f"a resume of a job that has {report.status}"] += 1
            self.sim.seen["a resume with more bad records allowed"] += has_too_many
            self.sim.resume(job, edited_stage=self.chance.choice([None, None, 0, 1, 2, 3]))
