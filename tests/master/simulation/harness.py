"""The real scheduler, with pretend workers whose runs record what they were made from."""

import itertools
import zlib
from collections import Counter, defaultdict
from dataclasses import replace

from cartwheel.master.scheduler import commands, events
from cartwheel.master.scheduler.core import Scheduler
from cartwheel.master.scheduler.state.demand import Demand
from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.stage import Phase
from cartwheel.model.execution.failures import RunsLost
from cartwheel.model.execution.membership import WorkerInfo
from cartwheel.model.execution.plan import FileRange, Plan, Split, Stage, Target
from cartwheel.model.execution.results import Samples, TaskMetrics, TaskResult
from cartwheel.model.execution.tasks import PlanTask, Shuffle
from cartwheel.model.job.environment import ANY_PLATFORM, Interpreter, JobEnvironment, PluginModule
from cartwheel.model.job.inputs import InputFile, InputVisibility, LocalFiles
from cartwheel.model.job.options import JobOptions
from cartwheel.model.job.outputs import Destination
from cartwheel.model.job.request import JobRequest, Origin
from cartwheel.model.journal import Submitted
from cartwheel.model.limits import Policy

CHAIN = [(), (0,)]
# In place of a task, among the origins of a run: how often its stage had been edited
EDITS = -2


def request_for(job, files, staging, python, platform, **settings):
    environment = JobEnvironment(
        PluginModule("", (), ""), (), {platform: ()}, {}, python, "", python, {}
    )
    return JobRequest(
        inputs={},
        local_files=LocalFiles("", tuple(file.path for file in files), (), ()),
        params={},
        destination=staging and Destination("out", True, False, staging),
        format="tsv",
        compression=None,
        id=job,
        name=job,
        environment=environment,
        purpose="run",
        side_files={},
        origin=Origin("", None, {}),
        **settings,
    )


class Simulation:
    def __init__(self, policy=Policy()):
        self.policy, self.epoch, self.now = policy, 1, 0
        self.scheduler = Scheduler(self.epoch, policy)
        self.running = {}  # attempt -> (worker, assignment)
        self.staging = set()  # the attempts that have said so
        self.held = {}  # attempt -> worker
        self.origins = {}  # attempt -> the (task, checksum) of everything it derives from
        self.infos, self.not_visible = {}, {}  # by worker
        self.believed, self._rows = {}, {}  # by program: the origins of what it was told
        self.journals = defaultdict(list)
        self.secured, self.lives = {}, defaultdict(int)  # by job: entries that no master can lose
        self.surveys, self.dismissed, self.answers_surveys = [], set(), True
        self.started, self.commits, self.reports, self._plans = [], {}, {}, {}
        self._names = itertools.count()
        self.edits = Counter()  # by job and stage

    def tell(self, event):
        for command in self.scheduler.handle(event):
            self._obey(command)
        self.check_invariants()
        while self.answers_surveys and self.surveys:
            self.answer_survey(0)

    def _obey(self, command):
        match command:
            case commands.StartAttempt(worker, assignment):
                assert assignment.attempt not in self.origins, "a name was used twice"
                assert worker not in self.scheduler.fleet.off_duty
                self.running[assignment.attempt] = worker, assignment
                self.started.append(assignment.attempt)
            case commands.StopAttempt(attempt):
                self.running.pop(attempt, None)
            case commands.DropOutputs(_, attempts):
                for attempt in attempts:
                    self.held.pop(attempt, None)
            case commands.CheckInputs():
                self.surveys.append(command)
            case commands.Dismiss(worker):
                self.dismissed.add(worker)
            case commands.Record(job, entry):
                self.journals[job].append(entry)
            case commands.Commit(job, delivery):
                self.commits[job], self.secured[job] = (
                    list(delivery.parts()),
                    len(self.journals[job]),
                )
            case commands.Finish(job, ended):
                assert job not in self.reports
                self.reports[job] = ended.report
                self.commits.pop(job, None)

    def answer_survey(self, number):
        survey = self.surveys.pop(number)
        held = (
            a for a, holder in self.held.items() if (a.job, holder) == (survey.job, survey.worker)
        )
        sight = InputVisibility(self.not_visible[survey.worker], tuple(map(str, held)))
        self.tell(events.InputsChecked(survey.job, survey.worker, sight))

    def begin_staging(self, attempt):
        self.staging.add(attempt)
        self.tell(events.AttemptAdvanced(attempt, 1, is_staging=True))

    def tick(self, seconds):
        self.now += seconds
        self.tell(events.Tick(self.now))

    def join(self, slots=1, python="3.11", platform="x", not_visible=()):
        name = f"worker{next(self._names)}"
        self.infos[name] = WorkerInfo(1, slots, (Interpreter(f"{python}.0", platform),))
        self.not_visible[name] = tuple(not_visible)
        self.come_back(name)
        return name

    def come_back(self, worker):
        self.tell(events.WorkerJoined(worker, worker, self.infos[worker]))

    def cut_off(self, worker):
        """It keeps its disk."""
        self.surveys = [survey for survey in self.surveys if survey.worker != worker]
        self.tell(events.WorkerLost(worker))

    def lose(self, worker):
        self.held = {attempt: holder for attempt, holder in self.held.items() if holder != worker}
        self.cut_off(worker)

    def change_master(self, entries_lost=0):
        """The last entries of each journal may not have been stored."""
        workers, jobs = (
            list(self.scheduler.fleet.workers),
            {**self.scheduler.jobs, **self.scheduler.queue},
        )
        self.epoch += 1
        self.scheduler = Scheduler(self.epoch, self.policy)
        self.running, self.commits, self.surveys = {}, {}, []
        self.tick(0)
        for worker in workers:
            self.come_back(worker)
        for job in jobs:
            journal = self.journals[job]
            del journal[max(len(journal) - entries_lost, self.secured[job]) :]
            self.secured[job] = len(journal)
            self._take_on(job)

    def resume(self, job, edited_stage=None):
        del self.reports[job]
        self.edits[job, edited_stage] += 1
        self.held = {
            a: holder for a, holder in self.held.items() if (a.job, holder) != (job, "staging")
        }
        self.journals[job].append(self.journals[job][0])
        self.secured[job] = len(self.journals[job])
        self._take_on(job)

    def _take_on(self, job):
        self.lives[job] += 1
        self.tell(events.JobSubmitted(Job.recovered(self.journals[job], self.lives[job])))

    def submit(
        self,
        job="job",
        graph=CHAIN,
        maps=4,
        reducers=2,
        max_tasks=None,
        staging="staging",
        python="3.11",
        platform=ANY_PLATFORM,
        uploaded=True,
        detached=False,
        collects=False,
    ):
        """`graph` gives each stage's parents. If it `collects`, its first stage does so first."""
        files = [InputFile(f"f{n}", f"/f{n}", 1, "1", n if uploaded else None) for n in range(maps)]
        splits = tuple(Split((FileRange(file, 0, 1),)) for file in files)
        stages = [
            Stage(f"s{n}", b"", (), parents, "ranges") if parents else Stage(f"s{n}", b"", splits)
            for n, parents in enumerate(graph)
        ]
        stages[-1] = replace(stages[-1], output_kind="parts")
        last = Plan(0, tuple(stages), (Target("", (len(graph) - 1,)),), True, (), {}, True)
        self._plans[job] = [last]
        if collects:
            rows = Stage("rows", b"", (), (0,), "ranges", "rows")
            first = Plan(0, (stages[0], rows), (Target("", (1,)),), False, (0,), {}, True)
            later = tuple(
                replace(s, parents=tuple(p + bool(p) for p in s.parents)) for s in stages[1:]
            )
            self._plans[job] = [
                first,
                Plan(2, later, (Target("", (len(graph),)),), True, (), {}, True),
            ]
        settings = {
            "options": JobOptions(reducers=reducers, max_tasks=max_tasks),
            "is_detached": detached,
        }
        request = request_for(job, files, staging, python, platform, **settings)
        self.journals[job], self.secured[job] = [Submitted(request, 0)], 1
        self.tell(events.JobSubmitted(Job(request)))

    def end(self, attempt, outcome=None, checksum=0):
        """Let the attempt end with `outcome`, or as it really would."""
        worker, assignment = self.running.pop(attempt)
        outcome = outcome or self._outcome(worker, assignment, checksum)
        self.tell(events.AttemptEnded(attempt, outcome))
        return outcome

    def _outcome(self, worker, assignment, checksum):
        attempt, task = assignment.attempt, assignment.task
        if isinstance(task, PlanTask):
            plan = self._plans[attempt.job][task.round]
            stages = (
                replace(stage, identity=(("grouping", str(self.edits[attempt.job, number])),))
                for number, stage in plan.numbered_stages()
            )
            plan = replace(plan, stages=tuple(stages))
            if task.answers:
                # In its programs, so that a plan that a journal has lost takes its beliefs along
                self.believed[program := repr(attempt).encode()] = frozenset().union(
                    *(self.origins[self._rows[part]] for part in task.answers[-1])
                )
                plan = replace(plan, stages=tuple(replace(s, program=program) for s in plan.stages))
            return plan
        runs = task.source.runs if isinstance(task.source, Shuffle) else ()
        if missing := tuple(run for run in runs if not self._is_at_hand(run)):
            return RunsLost("gone", missing)
        origins = frozenset().union(*(self.origins[run.attempt] for run in runs))
        if task.output_kind == "parts":  # its program holds what the flow collected
            origins |= self.believed.get(task.program, frozenset())
        checksum = hash((origins, checksum))
        if runs:  # each task of a stage must have been cut by the same keys
            cuts = self.scheduler.jobs[attempt.job].stages[attempt.stage].ranges
            origins |= {((attempt.stage, -1), zlib.crc32(repr(cuts).encode()))}
        origins |= {((attempt.stage, EDITS), self.edits[attempt.job, attempt.stage])}
        self.origins[attempt] = origins | {((attempt.stage, attempt.task), checksum)}
        self.held[attempt] = "staging" if task.staging else worker
        rows = repr(attempt).encode() if task.output_kind == "rows" else b""
        self._rows[rows] = attempt
        samples = Samples.of([b"%d" % ((checksum + n) % 7) for n in range(3)])
        return TaskResult(
            100,
            checksum,
            samples,
            {"tasks": 1},
            1,
            0,
            TaskMetrics(0, 1),
            rows,
            is_staged=bool(task.staging),
        )

    def _is_at_hand(self, run):
        holder = self.held.get(run.attempt)
        return holder == "staging" or (
            holder == run.address and holder in self.scheduler.fleet.workers
        )

    def commit(self, job):
        parts = self.commits.pop(job)
        if missing := tuple(part.run for part in parts if not self._is_at_hand(part.run)):
            return self.tell(events.CommitEnded(job, RunsLost("gone", missing)))
        assert [part.run.attempt.task for part in parts] == list(range(len(parts)))
        origins = frozenset().union(*(self.origins[part.run.attempt] for part in parts))
        assert len(dict(origins)) == len(origins), "the parts derive from two versions of one run"
        edits = [(stage, count) for (stage, what), count in origins if what == EDITS]
        assert all(self.edits[job, stage] == count for stage, count in edits), "old work was kept"
        return self.tell(events.CommitEnded(job, None))

    def run_until(self, condition=lambda: False):
        for _ in range(10_000):
            if condition() or not (self.running or self.commits):
                return
            if self.running:
                self.end(next(iter(self.running)))
            else:
                self.commit(next(iter(self.commits)))
        raise AssertionError("the jobs never settled")

    def running_in(self, stage):
        return [attempt for attempt in self.running if attempt.stage == stage]

    def check_invariants(self):
        jobs, fleet = self.scheduler.jobs.values(), self.scheduler.fleet
        assert set(self.running) == {attempt for job in jobs for attempt in job.running}
        for name, worker in fleet.workers.items():
            there = {a for a, (w, _) in self.running.items() if w == name and a.stage >= 0}
            assert 0 <= worker.staging <= min(len(there & self.staging), worker.info.slots)
            assert 0 <= worker.free_slots == worker.info.slots - len(there) + worker.staging
            assert (name in fleet.free) == (worker.free_slots > 0 and name not in fleet.off_duty)
        for job in jobs:
            assert len(job.running) <= (job.request.options.max_tasks or len(job.running))
            assert not (job.is_committing and job.running)
            live = 0
            for task in (job.driver, *job.tasks()):
                live += len(task.live)
                assert (task.phase is Phase.RUNNING) == (len(task.live) in (1, 2)), task.story
                if task.phase is Phase.DONE and task is not job.driver:
                    assert not task.is_void, task.story
                    assert task.is_durable or task.output.worker in fleet.workers, task.story
            assert live == len(job.running)
            afresh = Demand(job.targets)
            assert (job.demand.wanted, set(job.demand.ready)) == (afresh.wanted, set(afresh.ready))
            assert all(job.demand.needs(stage) == afresh.needs(stage) for stage in job.stages)
            for stage in job.stages:
                done = stage.in_phase[Phase.DONE].values()
                assert +stage.held_by == Counter(t.output.worker for t in done if not t.is_durable)
