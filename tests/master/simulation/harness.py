"""The real scheduler, with pretend workers whose runs record what they were made from."""

import itertools
import zlib
from collections import Counter, defaultdict
from dataclasses import replace

from cartwheel.common.wheels.interpreters import interpreter_for
from cartwheel.master.scheduler import commands, events
from cartwheel.master.scheduler.assignments import work_of
from cartwheel.master.scheduler.core import Scheduler
from cartwheel.master.scheduler.state.job import Job
from cartwheel.model import wire
from cartwheel.model.execution.failures import JobError, RunsLost
from cartwheel.model.execution.membership import WorkerInfo
from cartwheel.model.execution.portions import Rest
from cartwheel.model.execution.results import (
    Reject,
    Rejects,
    Samples,
    TaskMetrics,
    TaskProgress,
    TaskResult,
)
from cartwheel.model.execution.reuse import KeptAnswer, Provenance, key_of
from cartwheel.model.execution.tasks import Assignment, PlanTask, Shuffle
from cartwheel.model.job.environment import Interpreter
from cartwheel.model.job.inputs import InputVisibility
from cartwheel.model.journal import Submitted
from cartwheel.model.limits import Policy
from tests.master.simulation.committing import Committing
from tests.master.simulation.flows import KEYS, RECORDS, Flow
from tests.master.simulation.invariants import PAST_THE_END, check_invariants

# Among a run's origins, these stand in place of a task: for the cuts that its stage was divided
# by, and for how often that stage had been edited.
CUTS = -1
EDITS = -2


class Simulation:
    def __init__(self, policy=Policy()):
        self.policy = policy
        self.epoch = 1
        self.now = 0
        self.scheduler = Scheduler(self.epoch, policy, interpreter_for)
        self.committing = Committing(self)
        self.reports = self.committing.reports
        # Whether input checks, and all of committing but the commit itself, are answered at once
        self.is_prompt = True
        self.input_checks = []
        self.lookups = []
        self.taking_kept = set()  # the attempts that hold no slot
        self.kept = defaultdict(set)  # by worker: what its tasks have covered, in any job
        self.seen = Counter()  # the rare situations that have come up
        self.started = []
        self.running = {}  # attempt -> (worker, assignment)
        self.staging = set()  # the attempts that have said that they are staging
        self.asked_to_stop = set()
        self.passing_share = 0
        self.contents = {}  # attempt -> the records or keys that it took
        self.held = {}  # attempt -> worker, "staging", or "handed over"
        self.origins = {}  # attempt -> the (task, checksum) of everything it derives from
        self.infos = {}  # by worker
        self.dismissed = set()
        self.noted_lost = set()
        self.flows = {}  # by job
        self._plans = {}  # by job
        self._incarnations = Counter()  # by job
        self._edits = Counter()  # by job and stage
        self._not_visible = {}  # by worker
        self._collected = {}  # program -> the origins of the collected rows that it was made with
        self._makers = {}  # rows -> attempt
        self._names = itertools.count()
        self._steps = itertools.count(1)

    def tell(self, event):
        for command in self.scheduler.handle(event):
            self._execute(command)
        check_invariants(self)
        while self.is_prompt and self._answer_one():
            pass

    def _answer_one(self):
        if self.input_checks:
            self.answer_input_check(0)
            return True
        for number, (command, _) in enumerate(self.committing.pending):
            if not isinstance(command, commands.CommitOutput):
                self.committing.do_pending(number)
                return True
        return False

    def _execute(self, command):
        match command:
            case commands.StartAttempt(worker, assignment):
                assert assignment.attempt not in self.origins, "a name was used twice"
                assert worker not in self.scheduler.fleet.unschedulable
                self.running[assignment.attempt] = worker, assignment
                self.started.append(assignment.attempt)
            case commands.StopAttempt(attempt, cause):
                if attempt in self.asked_to_stop:
                    self.seen[f"a stop races {'a twin' if 'first' in cause else 'a loss'}"] += 1
                self.running.pop(attempt, None)
            case commands.AskToStopEarly(worker, attempt):
                assert self.running[attempt][0] == worker
                assert attempt not in self.asked_to_stop
                self.asked_to_stop.add(attempt)
            case commands.DropOutputs(_, attempts):
                for attempt in attempts:
                    self.held.pop(attempt, None)
            case commands.CheckInputs():
                self.input_checks.append(command)
            case commands.FindKeptWork():
                self.lookups.append(command)
            case commands.TakeKeptWork(worker, order):
                for attempt, _ in order.tasks:
                    job = self.scheduler.jobs[attempt.job]
                    task = work_of(job, job.task_of(attempt), worker)
                    task = replace(task, quota=job.running[attempt].quota)
                    self._execute(
                        commands.StartAttempt(
                            worker, Assignment(order.epoch, attempt, order.environment, task), False
                        )
                    )
                    self.taking_kept.add(attempt)
            case commands.Dismiss(worker):
                self.dismissed.add(worker)
            case commands.NoteLostWork(_, attempts):
                self.noted_lost.update(attempts)
            case commands.NoteFoundWork(_, attempts):
                self.noted_lost.difference_update(attempts)
            case commands.RecordEntry(job, entry):
                self.committing.journals[job].append(entry)
            case _:
                self.committing.take(command)

    def step_of(self, job):
        commit = self.scheduler.commits.get(job)
        return commit.step.name if commit else "ARCHIVED"

    def note_step(self, what, job):
        self.seen[f"{what} in {self.step_of(job)}"] += 1

    def jobs_committing(self):
        return [job.id for job in self.scheduler.jobs.values() if job.is_committing]

    def running_in(self, stage):
        return [attempt for attempt in self.running if attempt.stage == stage]

    def tick(self, seconds):
        self.now += seconds
        self.tell(events.Tick(self.now))

    def run_until(self, condition=lambda: False):
        """Do what there is to do, oldest first, without any fault."""
        for _ in range(10_000):
            if condition():
                return
            if self.input_checks:
                self.answer_input_check(0)
            elif self.lookups:
                self.answer_lookup(0)
            elif self.running:
                self.end(next(iter(self.running)))
            elif self.committing.pending:
                self.committing.do_pending()
            elif self.committing.with_clients:
                self.committing.client_commits()
            else:
                return
        raise AssertionError("the jobs never came to rest")

    # Workers

    def join(self, slots=1, python="3.11", platform="x", not_visible=(), **has):
        name = f"worker{next(self._names)}"
        self.infos[name] = WorkerInfo(1, slots, (Interpreter(f"{python}.0", platform),), **has)
        self._not_visible[name] = tuple(not_visible)
        self.come_back(name)
        return name

    def come_back(self, worker):
        self.tell(events.WorkerJoined(worker, worker, self.infos[worker]))

    def cut_off(self, worker):
        """Lose the worker, but not its disk."""
        self.input_checks = [check for check in self.input_checks if check.worker != worker]
        self.tell(events.WorkerLost(worker))

    def lose(self, worker):
        self.held = {attempt: holder for attempt, holder in self.held.items() if holder != worker}
        self.cut_off(worker)

    def hand_over(self, worker):
        self.held |= {a: "handed over" for a, holder in self.held.items() if holder == worker}
        self.cut_off(worker)

    def answer_input_check(self, number):
        check = self.input_checks.pop(number)
        places = (check.worker, "handed over")
        held = [a for a, at in self.held.items() if at in places and a.job == check.job]
        visibility = InputVisibility(self._not_visible[check.worker], tuple(map(str, held)))
        self.tell(events.InputsChecked(check.job, check.worker, visibility))

    def answer_lookup(self, number):
        lookup = self.lookups.pop(number)
        answers = {worker: KeptAnswer(tuple(self.kept[worker])) for worker in lookup.workers}
        self.tell(events.KeptWorkFound(lookup.job, lookup.stage, answers))

    # Jobs and masters

    def submit(self, job="job", has_client=True, **settings):
        self.flows[job] = flow = Flow(**settings)
        self._plans[job] = flow.plans()
        request = flow.request(job)
        self.committing.accept(job, Submitted(request, 0))
        self.tell(events.JobSubmitted(Job(request)))
        return self.committing.join(job, is_owner=True) if has_client else None

    def cancel(self, job, reason="no longer wanted"):
        self.note_step("a cancel", job)
        self.tell(events.JobCancelled(job, reason))

    def resume(self, job, edited_stage=None):
        """Resume the job, allowing all its bad records. An edit gives those another try."""
        journal = self.committing.journals[job]
        request = [entry for entry in journal if isinstance(entry, Submitted)][-1].request
        self._edits[job, edited_stage] += 1
        edits = request.environment.env_edits + (edited_stage is not None)
        request = replace(
            request,
            options=replace(request.options, skip_bad=self.flows[job].bad_files),
            environment=replace(request.environment, env_edits=edits),
        )
        self.held = {a: at for a, at in self.held.items() if at != "staging" or a.job != job}
        self.input_checks = [check for check in self.input_checks if check.job != job]
        self.committing.accept(job, Submitted(request, 0))
        self.tell(events.JobSubmitted(Job.recovered(journal, self.next_incarnation(job))))
        self.committing.join(job, is_owner=True)

    def next_incarnation(self, job):
        self._incarnations[job] += 1
        return self._incarnations[job]

    def change_master(self, obstacle=None, recovery_s=0, **how):
        """Start a new master, as `Committing.lose_master` describes. No client has found it yet."""
        for job in self.scheduler.commits:
            self.note_step("a new master", job)
        self.seen["a stop races a new master"] += bool(self.asked_to_stop & self.running.keys())
        self.committing.lose_master(**how)
        workers = list(self.scheduler.fleet.workers)
        self.epoch += 1
        self.scheduler = Scheduler(self.epoch, self.policy, interpreter_for)
        self.running = {}
        self.input_checks = []
        self.lookups = []
        self.tick(0)
        for job in sorted(self.committing.marked):
            self.tell(self.committing.recovered(job, obstacle=obstacle))
        if recovery_s:
            self.tick(1)
            self.tick(recovery_s)
        for worker in workers:
            self.come_back(worker)
        self.tell(events.WorkersGathered())

    # Attempts

    def begin_staging(self, attempt):
        self.staging.add(attempt)
        self.tell(events.AttemptAdvanced(attempt, TaskProgress(1, is_staging=True)))

    def advance(self, attempt, **progress):
        """Have the attempt say that it has got further."""
        progress = TaskProgress(steps=next(self._steps), **progress)
        self.tell(events.AttemptAdvanced(attempt, progress))

    def end(self, attempt, outcome=None, checksum=0, stops_after=1):
        """Let the attempt end with `outcome`, or as it really would."""
        worker, assignment = self.running.pop(attempt)
        if outcome is None and isinstance(assignment.task, PlanTask):
            outcome = self._plan(attempt, assignment.task)
        outcome = outcome or self._run(attempt, assignment.task, worker, checksum, stops_after)
        self.tell(events.AttemptEnded(attempt, outcome))
        return outcome

    def _plan(self, attempt, task):
        program = repr(attempt).encode()
        if task.collect_results:
            # This goes with the programs, so that a journal that loses the plan loses it too.
            told = task.collect_results[-1]
            expected = self.flows[attempt.job].collected
            if task.round > len(expected):
                told = [finding for found in told for finding in wire.decode(found, list)]
            else:
                makers = map(self._makers.get, told)
                pairs = [(maker.stage, each) for maker in makers for each in self.contents[maker]]
                assert pairs == expected[task.round - 1]
            makers = (self._makers[rows] for rows in told)
            self._collected[program] = frozenset().union(*map(self.origins.get, makers))
        plan = self._plans[attempt.job][task.round]
        stages = (
            replace(stage, program=program, identity=(("code", str(self._edits[attempt.job, n])),))
            for n, stage in plan.numbered_stages()
        )
        return replace(plan, stages=tuple(stages))

    def _run(self, attempt, task, worker, checksum, stops_after):
        runs = task.source.runs if isinstance(task.source, Shuffle) else ()
        if lost := self._lost(runs):
            return lost
        flow = self.flows[attempt.job]
        origins = frozenset().union(*(self.origins[run.attempt] for run in runs))
        if task.output_kind != "runs":
            origins |= self._collected.get(task.program, frozenset())
        state = self.scheduler.jobs[attempt.job].task_of(attempt)
        taken, rest = self._take(attempt, task, state, stops_after)
        counters = {"records": len(taken)} if flow.is_divisible else {"tasks": 1}
        if task.output_kind == "rows":
            counters = {"collected": len(taken)}
            wanted = {pair for pairs in flow.collected for pair in pairs}
            if any((attempt.stage, each) not in wanted for each in taken):
                self.seen["a task goes past a collect's last pair"] += 1
                if attempt.number % 2:
                    return JobError(PAST_THE_END)
        checksum = hash((origins, checksum, *taken))
        if runs:
            cuts = self.scheduler.jobs[attempt.job].stages[attempt.stage].ranges
            origins |= {((attempt.stage, CUTS), zlib.crc32(repr(cuts).encode()))}
        origins |= {((attempt.stage, EDITS), self._edits[attempt.job, attempt.stage])}
        self.origins[attempt] = origins | {((attempt.stage, attempt.task), checksum)}

        is_staged = bool(task.staging) and flow.workers_reach_it
        self.held[attempt] = "staging" if is_staged else worker
        rows = repr(attempt).encode() if task.output_kind == "rows" else b""
        findings = {f"{attempt.task} {checksum}": repr(attempt).encode()}
        self._makers[repr(attempt).encode()] = self._makers[rows] = attempt
        is_first = state.portion.start is None
        is_bad = not runs and is_first and state.source < flow.bad_files
        rejects = (Reject(f"f{state.source}", "line", 1, 0, "bad", ""),) if is_bad else ()
        return TaskResult(
            size=100,
            checksum=checksum,
            samples=Samples.of([b"%d" % ((checksum + n) % 7) for n in range(3)]),
            counters=counters,
            rest=rest,
            records_out=len(taken) if task.output_kind == "rows" else 1,
            largest_block=0,
            metrics=TaskMetrics(0, 1, records_in=1),
            rows=rows,
            is_staged=is_staged,
            rejects=Rejects(rejects),
            findings=findings if task.output_kind == "chunks" else {},
            provenance=task.work and self._keep(task.work.coverage, rest, worker),
        )

    def _keep(self, coverage, rest, worker):
        """Every task still runs. What is tested is how stages are divided around kept work."""
        if coverage in self.kept[worker] and coverage.portion.start and coverage.portion.stop:
            self.seen["a piece of a divided task is kept"] += 1
        if rest:
            coverage = replace(coverage, portion=replace(coverage.portion, stop=rest.starts[0]))
        self.kept[worker].add(coverage)
        return Provenance(key_of(coverage))

    def _take(self, attempt, task, state, stops_after):
        """Return the records or keys that the attempt takes, and the rest if it stops early."""
        stage, source = state.stage, task.source
        if stage.spec.input_kind == "ranges":
            runs = iter(source.runs)
            for parent, count in zip(stage.parents, source.runs_per_parent, strict=True):
                self._check_covers(attempt.job, parent, [next(runs).attempt for _ in range(count)])
            places = {key: key for key in KEYS if source.keys.low <= key < source.keys.high}
        else:
            records = [(state.source, number) for number in range(RECORDS)]
            if stage.spec.input_kind == "runs":
                records = self.contents[source.runs[0].attempt]
            start, stop = task.portion.start or (0, 0), task.portion.stop or (1, 0)
            places = {(0, n): record for n, record in enumerate(records) if start <= (0, n) < stop}
        count = stops_after if attempt in self.asked_to_stop else len(places)
        if task.quota is not None and task.quota <= count:
            self.contents[attempt] = list(places.values())[: task.quota]
            return self.contents[attempt], None
        self.contents[attempt] = list(places.values())[:count]
        if starts := tuple(places)[count:]:
            self.seen[f"a task over {stage.spec.input_kind} is divided"] += 1
            self.seen["a task of an early collect is divided"] += stage.spec.may_end_early
            rest = Rest(starts, len(starts) / len(places), 60, self.passing_share)
            return self.contents[attempt], rest
        return self.contents[attempt], None

    def _check_covers(self, job, stage, attempts):
        """Check that these outputs of a stage have each of its records or keys once, in order."""
        whole = [(file, n) for file in range(self.flows[job].maps) for n in range(RECORDS)]
        found = [each for attempt in attempts for each in self.contents[attempt]]
        assert found == (KEYS if stage.parents else whole)

    def lost_parts(self, request):
        return self._lost([part.run for part in request.parts()])

    def _lost(self, runs):
        missing = tuple(run for run in runs if not self._is_at_hand(run))
        return RunsLost("gone", missing) if missing else None

    def _is_at_hand(self, run):
        holder = self.held.get(run.attempt)
        is_served = holder == run.address and holder in self.scheduler.fleet.workers
        return is_served or holder in ("staging", "handed over")

    def check_parts(self, job, request):
        attempts = [part.run.attempt for part in request.parts()]
        assert [key for attempt in attempts for key in self.contents[attempt]] == KEYS
        origins = frozenset().union(*(self.origins[attempt] for attempt in attempts))
        assert len(dict(origins)) == len(origins), "the parts derive from two versions of one run"
        for (stage, what), count in origins:
            assert what != EDITS or count == self._edits[job, stage], "old work was kept"
