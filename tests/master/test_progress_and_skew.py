"""What a job is said to have done, and which of its tasks and keys are said to hold it up."""

from dataclasses import replace

import pytest

from cartwheel.master import in_process
from cartwheel.master.scheduler.progress import progress_of
from cartwheel.master.scheduler.report import rejects_of, report_of
from cartwheel.master.scheduler.skew import skews_of
from cartwheel.master.scheduler.state import rejects
from cartwheel.model.execution.failures import JobError
from cartwheel.model.execution.results import GroupStats, Reject, TaskResult
from cartwheel.model.execution.reuse import Provenance
from cartwheel.model.reporting.report import HotKey
from tests.master.simulation.harness import Simulation

MUCH_LEFT = {"working_s": 1, "records": 1, "pieces": 7, "left_s": 60}


class Measured(Simulation):
    """A task reports the metrics that `finish` gives it."""

    def __init__(self, slots, **flow):
        super().__init__()
        self._metrics = {}
        self._is_reused = False
        self.join(slots=slots)
        self.submit(**flow)
        self.job = self.scheduler.jobs["job"]
        self.run_until(lambda: self.running_in(0))

    def finish(self, attempt, is_reused=False, **metrics):
        self._metrics, self._is_reused = metrics, is_reused
        self.end(attempt)
        self._metrics, self._is_reused = {}, False

    def _run(self, *arguments):
        result = super()._run(*arguments)
        assert isinstance(result, TaskResult)
        provenance = Provenance("id", is_reused=True) if self._is_reused else None
        metrics = replace(result.metrics, **self._metrics)
        return replace(result, metrics=metrics, provenance=provenance)


def reducing(hot_values, other_values):
    """Return a job whose last reduce task is in its hot key, with the others done."""
    sim = Measured(slots=3, maps=1, reducers=3)
    sim.finish(*sim.running, values_out=hot_values + 2 * other_values)
    *others, last = sim.running_in(1)
    for attempt in others:
        groups = GroupStats(other_values, "'mild'", other_values // 5, 0, ())
        sim.finish(attempt, working_s=1, records_in=other_values, groups=groups)
    sim.advance(
        last,
        working_s=9,
        left_s=9,
        in_hand=hot_values,
        hottest_key="'hot'",
        hottest_values=hot_values,
    )
    return sim


@pytest.mark.parametrize("values", [100, 100_000])
def test_a_running_tasks_key_is_hot_and_stays_so_after_a_cancel(values):
    sim = reducing(values * 70 // 100, values * 15 // 100)
    stage = progress_of(sim.job).stages[1]
    assert stage.fraction == 0.3
    assert stage.seconds_left is None
    assert skews_of(sim.job)[0].slowest[0].state == "running"
    sim.cancel("job")
    stats = sim.reports["job"].stages[1]
    assert stats.hot_keys == (HotKey("'hot'", values * 70 // 100, 0.7),)
    assert (stats.fraction, stats.median_task_s, stats.slowest_task_s) == (0.3, 1, 9)
    (skew,) = skews_of(sim.job)
    assert skew.is_skewed
    assert (skew.slowest[0].task, skew.slowest[0].state) == (2, "stopped")


def test_the_key_of_the_task_that_failed_the_job_is_hot():
    sim = reducing(7000, 1500)
    sim.end(*sim.running, JobError("out of memory"))
    assert sim.reports["job"].stages[1].hot_keys == (HotKey("'hot'", 7000, 0.7),)


def test_a_task_that_holds_the_gil_is_timed_by_the_master():
    sim = reducing(7000, 1500)
    sim.tick(5)
    assert skews_of(sim.job)[0].seconds.most == 13


def test_unfinished_work_never_rounds_to_all():
    progress = progress_of(reducing(1, 100_000).job)
    assert progress.amount == "99%"
    assert f"{progress.stages[1].fraction:.0%}" == "99%"


def progress_throughout(**flow):
    sim = Measured(slots=1, **flow)
    seen = []
    sim.run_until(lambda: seen.append(progress_of(sim.job)))
    assert sim.reports["job"].status == "succeeded"
    assert max(progress.fraction for progress in seen) == 0.99
    return seen


def test_the_round_that_writes_a_table_does_not_start_progress_again():
    seen = progress_throughout(finds_columns=True)
    fractions = [progress.fraction for progress in seen]
    assert fractions == sorted(fractions)
    assert {progress.round for progress in seen} == {None}


def test_a_flow_that_collects_says_which_round_its_progress_is_of():
    seen = progress_throughout(collects=2, finds_columns=True)
    places = [(progress.round, progress.fraction) for progress in seen]
    assert places == sorted(places)
    assert (seen[0].amount, seen[-1].amount) == ("0% of round 1", "99% of round 3")


def test_a_side_of_an_early_collect_is_not_done_before_it_has_begun():
    sim = Measured(slots=1, collects=2, collects_a_union=True, limit=1)
    assert progress_of(sim.job).fraction == 0


QUICK = {"working_s": 0.1}
LOADS = {"working_s": 5.1, "warm_up_s": 5}


@pytest.mark.parametrize(
    ("tasks", "is_skewed"),
    [
        pytest.param([QUICK, QUICK, {"working_s": 5}], True, id="a slow task"),
        pytest.param([QUICK, QUICK, {"working_s": 0.9}], False, id="too short to matter"),
        pytest.param([QUICK, QUICK, QUICK | {"ended": 26}], False, id="a slow start"),
        pytest.param([QUICK, QUICK, LOADS], False, id="a first call loads a model"),
        pytest.param([QUICK, QUICK, QUICK, LOADS, LOADS], False, id="in two processes"),
        pytest.param([QUICK, QUICK | {"warm_up_s": 0}, LOADS], True, id="a slow first record"),
        pytest.param([QUICK | {"is_reused": True}] * 2 + [{"working_s": 5}], False, id="reused"),
        pytest.param([QUICK | {"records_in": 0}] * 2 + [{"working_s": 5}], False, id="empty"),
    ],
)
def test_only_uneven_work_is_skew(tasks, is_skewed):
    sim = Measured(slots=len(tasks), maps=len(tasks))
    for attempt, metrics in zip(sim.running_in(0), tasks, strict=True):
        sim.finish(attempt, **metrics)
    assert any(skew.is_skewed for skew in skews_of(sim.job)) == is_skewed


def test_two_hot_keys_that_new_processes_begin_on_are_not_start_up():
    sim = Measured(slots=6, maps=1, reducers=6)
    sim.finish(*sim.running, values_out=10_000)
    first, second, small, *others = sim.running_in(1)
    for attempt in others:
        sim.finish(attempt, working_s=1, groups=GroupStats(1000, "'mild'", 10, 0, ()))
    for attempt, values in ((first, 3500), (second, 3490), (small, 10)):
        sim.advance(attempt, working_s=60, warm_up_s=60, in_hand=values, hottest_values=values)
    (skew,) = skews_of(sim.job)
    assert skew.is_skewed
    assert [load.seconds for load in skew.slowest] == [60, 60, 1]


def test_a_first_call_that_is_taken_for_start_up_is_still_told():
    sim = Measured(slots=2, maps=2)
    for attempt in list(sim.running):
        sim.advance(attempt, working_s=60, warm_up_s=60, in_hand=1)
    (skew,) = skews_of(sim.job)
    assert not skew.is_skewed
    assert [(load.seconds, load.first_call_s) for load in skew.slowest] == [(0, 60)] * 2


def test_one_small_task_that_finishes_first_is_not_the_median():
    sim = Measured(slots=4, maps=4)
    small, *others = sim.running
    sim.finish(small, **QUICK)
    for attempt in others:
        sim.advance(attempt, working_s=5, records=100)
    assert not skews_of(sim.job)[0].is_skewed


def test_the_pieces_of_a_divided_task_count_as_one():
    sim = Measured(slots=6, maps=2, is_divisible=True)
    divided, whole = sim.running
    sim.advance(divided, **MUCH_LEFT)
    sim.finish(divided, working_s=1)
    pieces = [attempt for attempt in sim.running if attempt != whole]
    assert len(pieces) == 5
    for piece in pieces:
        sim.finish(piece, working_s=1)
    sim.finish(whole, working_s=6)
    (skew,) = skews_of(sim.job)
    assert (skew.seconds.median, skew.is_skewed) == (6, False)


def test_tasks_that_a_resume_kept_are_not_compared_with_the_new_ones():
    sim = Measured(slots=3, maps=3)
    for attempt in sim.running_in(0)[:2]:
        sim.finish(attempt, **QUICK)
    sim.cancel("job")
    sim.resume("job")
    sim.run_until(lambda: sim.running_in(0))
    sim.finish(*sim.running, working_s=5)
    assert skews_of(sim.scheduler.jobs["job"]) == ()


def test_a_running_tasks_bad_records_count_once_and_say_what_their_lines_are_counted_from():
    sim = Measured(slots=2, maps=2, skip_bad=5)
    _, second = sim.running
    bad = Reject("f", "line", 3, 10_000_000, "bad", "x")
    sim.advance(second, new_rejects=(bad,))
    sim.begin_staging(second)
    sim.cancel("job")
    assert sim.reports["job"].rejected == 1
    (reject,) = rejects_of(sim.job)
    assert reject.place == "f, line 3 from byte 10,000,000"
    assert reject.as_json()["from_byte"] == 10_000_000


def test_a_look_at_a_job_goes_through_no_more_bad_records_than_it_shows(monkeypatch):
    sim = Measured(slots=1, maps=1, skip_bad=5000)
    bad = tuple(Reject("f", "line", line, 0, "bad", "x") for line in range(1, 5001))
    sim.advance(*sim.running, new_rejects=bad)
    unread = iter(bad)
    monkeypatch.setattr(rejects, "_numbered", lambda *_: unread)
    assert report_of(sim.job, "running", None).rejected == 5000
    assert rejects_of(sim.job, 20) == list(bad[:20])
    assert next(unread) is bad[20]


@pytest.mark.parametrize(
    "reducing",
    [
        "",
        "Combine = Reduce",
        "SortValues = True",
        "from cartwheel import Sum as Reduce",
        "from cartwheel import CountDistinct as Reduce",
    ],
)
def test_the_values_of_a_reduce_are_known_before_it_begins(inline, write, monkeypatch, reducing):
    totals = {}

    def noting_totals(job):
        totals.update((stage.number, stage.values_in) for stage in job.stages if stage.tasks)
        return progress_of(job)

    monkeypatch.setattr(in_process, "progress_of", noting_totals)
    source = f"""
        def Map(source, line): return [(key % 20_000, 1) for key in range(30_000)]
        def Reduce(key, values): return sum(values)
        {reducing}
    """
    summary = inline.submit(write("job.py", source), write("text", "a\nb"), memory="1M")
    maps, reduces = summary.stats["stages"]
    assert maps["spills"]
    assert totals[1] == reduces["records_in"]
