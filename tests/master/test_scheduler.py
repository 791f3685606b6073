import pytest

from cartwheel.master.scheduler import events
from cartwheel.master.scheduler.assignments import work_of
from cartwheel.model.execution.failures import Crash, JobError, JobRejected
from cartwheel.model.limits import Policy
from tests.master.simulation.flows import JOIN, LONG_CHAIN
from tests.master.simulation.harness import Simulation


@pytest.fixture
def sim():
    return Simulation()


def redone(sim):
    return sorted(
        (attempt.stage, attempt.task)
        for attempt in sim.started
        if attempt.number > 1 and attempt.stage >= 0
    )


def test_a_calm_job_runs_each_task_once_and_frees_runs_as_it_goes(sim):
    sim.join(slots=2)
    sim.submit(graph=LONG_CHAIN)
    sim.run_until(lambda: sim.running_in(2))
    assert {attempt.stage for attempt in sim.held} == {1}
    sim.run_until()
    assert sim.reports["job"].status == "succeeded"
    assert sim.reports["job"].counters == {"tasks": 8}
    assert redone(sim) == []


def test_a_lost_workers_runs_are_redone_and_counted_once(sim):
    first = sim.join()
    sim.join()
    sim.submit()
    sim.run_until(lambda: sim.running_in(1))
    lost = [
        (attempt.stage, attempt.task) for attempt, holder in sim.held.items() if holder == first
    ]
    sim.lose(first)
    sim.run_until()
    assert [task for task in redone(sim) if task[0] == 0] == lost
    assert sim.reports["job"].counters == {"tasks": 6}


def test_a_lost_run_that_nobody_will_read_is_not_redone(sim):
    first = sim.join()
    sim.join()
    sim.submit()
    sim.run_until(sim.jobs_committing)
    sim.lose(first)
    sim.run_until()
    assert sim.reports["job"].status == "succeeded"
    assert redone(sim) == []


@pytest.mark.parametrize(("checksum", "reducer_redone"), [(0, False), (1, True)])
def test_a_redone_run_that_differs_invalidates_what_read_the_old_one(sim, checksum, reducer_redone):
    worker = sim.join()
    sim.submit(maps=1)
    sim.run_until(lambda: any(attempt.stage == 1 for attempt in sim.held))
    sim.lose(worker)
    sim.join()
    sim.end(*sim.running_in(0), checksum=checksum)
    sim.run_until()
    assert ((1, 0) in redone(sim)) == reducer_redone


def test_a_late_report_from_a_stopped_attempt_changes_nothing(sim):
    first = sim.join()
    sim.join()
    sim.submit(maps=1)
    sim.run_until(lambda: sim.running_in(0))
    (zombie,) = sim.running
    sim.lose(first)
    sim.tell(events.AttemptEnded(zombie, JobError("too late")))
    sim.run_until()
    assert sim.reports["job"].status == "succeeded"


def test_a_job_is_refused_only_before_it_has_started(sim):
    sim.join()
    sim.submit()
    sim.end(sim.running_in(-1)[0], JobRejected("x"))
    assert sim.reports["job"].status == "refused"


@pytest.mark.parametrize("failure", [JobError("x"), JobRejected("x")])
def test_the_users_errors_end_the_job_at_once(sim, failure):
    sim.join(slots=3)
    sim.submit()
    sim.run_until(lambda: sim.running_in(0))
    sim.end(sim.running_in(0)[0], failure)
    assert sim.reports["job"].status == "failed"
    assert sim.running == {}
    assert redone(sim) == []


def test_a_crash_is_tried_elsewhere_a_bounded_number_of_times(sim):
    sim.join(slots=5)
    sim.join()
    sim.submit(maps=1)
    sim.run_until(lambda: sim.running_in(0))
    workers = []
    while sim.running:
        ((attempt, (worker, _)),) = sim.running.items()
        workers.append(worker)
        sim.end(attempt, Crash("signal 6", is_of_process=True))
    assert workers == ["worker0", "worker1", "worker0"]
    assert sim.reports["job"].error == "s0 task 0 (bytes 0 to 1 of f0) failed 3 times: signal 6"


def test_a_task_that_kills_its_workers_ends_the_job(sim):
    sim.submit()
    while not sim.reports:
        sim.lose(sim.join())
    assert "lost 10 times" in sim.reports["job"].error


def test_a_small_job_gets_the_next_free_slot(sim):
    sim.join(slots=4)
    sim.submit("large", maps=100)
    sim.run_until(lambda: sim.running_in(0))
    sim.submit("small", maps=2)
    sim.run_until(sim.jobs_committing)
    assert sim.jobs_committing() == ["small"]
    assert len(sim.started) < 30


def test_max_tasks_bounds_a_job(sim):
    sim.join(slots=8)
    sim.submit(maps=10, max_tasks=3)
    sim.run_until(lambda: sim.running_in(0))
    assert len(sim.running) == 3


def test_a_job_runs_only_where_its_python_and_platform_are(sim):
    sim.join(slots=9, python="3.11", platform="arm")
    sim.submit(python="3.13", platform="arm")
    sim.join(slots=9, python="3.13", platform="intel")
    assert sim.started == []
    fitting = sim.join(slots=1, python="3.13", platform="arm")
    sim.run_until(lambda: sim.running_in(1))
    assert {*sim.held.values(), *(worker for worker, _ in sim.running.values())} == {fitting}


def test_a_job_waits_for_workers_but_not_for_ever(sim):
    worker = sim.join()
    sim.submit("started")
    sim.run_until(lambda: sim.running_in(0))
    sim.lose(worker)
    for now in (10, 69):
        sim.tell(events.Tick(now))
    assert sim.reports == {}
    sim.tell(events.Tick(70))
    assert sim.reports["started"].status == "failed"


def test_tasks_go_to_the_workers_that_have_their_input(sim):
    sim.join(not_visible=range(20))
    sim.join(not_visible=range(20, 40))
    sim.submit(maps=40)
    sim.run_until(lambda: sim.running_in(1))
    assert [sim.held[attempt] for attempt in sorted(sim.held, key=lambda a: a.task)] == [
        *["worker1"] * 20,
        *["worker0"] * 20,
    ]


@pytest.mark.parametrize(("uploaded", "mappers"), [(True, 2), (False, 1)])
def test_a_worker_that_does_not_see_an_input_reads_only_its_upload(sim, uploaded, mappers):
    sim.join()
    sim.join(not_visible=range(4))
    sim.submit(is_uploaded=uploaded)
    sim.run_until(lambda: sim.running_in(1))
    assert len(set(sim.held.values())) == mappers


def test_a_job_fails_when_nobody_is_left_who_sees_its_input(sim):
    seeing = sim.join()
    sim.join(not_visible=range(4))
    sim.submit(is_uploaded=False)
    sim.lose(seeing)
    sim.run_until()
    for now in (0, 60):
        sim.tell(events.Tick(now))
    assert "no worker that sees its input (bytes 0 to 1 of f0)" in sim.reports["job"].error


def test_a_new_master_redoes_only_what_was_running(sim):
    sim.join()
    sim.join()
    sim.submit(maps=6)
    sim.run_until(lambda: any(attempt.stage == 1 for attempt in sim.held))
    running = sim.running_in(1)
    before = len(sim.started)
    sim.change_master()
    sim.run_until()
    assert [(a.stage, a.task) for a in sim.started[before:]] == [(1, a.task) for a in running]
    assert sim.reports["job"].counters == {"tasks": 8}


def test_a_worker_that_comes_back_brings_its_runs(sim):
    worker = sim.join()
    sim.submit()
    sim.run_until(lambda: sim.running_in(1))
    sim.cut_off(worker)
    sim.come_back(worker)
    sim.run_until()
    assert sim.reports["job"].status == "succeeded"
    assert redone(sim) == [(1, 0)]


def test_a_slot_goes_on_while_a_part_is_staged_but_parts_do_not_pile_up(sim):
    sim.join(slots=1)
    sim.submit(reducers=5)
    sim.run_until(lambda: sim.running_in(1))
    for _ in range(2):
        sim.begin_staging(sim.running_in(1)[-1])
        assert [attempt.task for attempt in sim.running_in(1)] == [0, 1]
    sim.end(sim.running_in(1)[0])
    sim.end(sim.running_in(1)[0])
    assert [attempt.task for attempt in sim.running_in(1)] == [2]
    sim.run_until()
    assert sim.reports["job"].counters == {"tasks": 9}


def test_a_worker_that_keeps_failing_backs_off_ever_longer(sim):
    sim.join()
    broken = sim.join()
    sim.submit(maps=50)
    sim.run_until(lambda: sim.running_in(0))

    def failures():
        count = 0
        while there := [
            attempt for attempt, (worker, _) in sim.running.items() if worker == broken
        ]:
            sim.end(there[0], Crash("no space left"))
            count += 1
        return count

    counts = [failures()]
    for seconds in (29, 1, 59, 1):
        sim.tick(seconds)
        counts.append(failures())
    assert counts == [3, 0, 1, 0, 1]
    sim.run_until()
    assert sim.reports["job"].status == "succeeded"


def test_a_sole_worker_that_keeps_failing_ends_the_job_with_the_cause(sim):
    sim.join()
    sim.submit()
    sim.run_until(lambda: sim.running_in(0))
    while not sim.reports:
        if sim.running:
            sim.end(*sim.running, Crash("no space left"))
        else:
            sim.tick(1)
    assert sim.now < 10
    assert sim.reports["job"].error.endswith("no space left")


def test_a_draining_worker_finishes_serves_its_runs_and_is_then_dismissed(sim):
    leaving = sim.join()
    sim.join()
    sim.submit()
    sim.run_until(lambda: sim.running_in(0))
    sim.tell(events.WorkerDraining(leaving))
    sim.run_until(lambda: sim.running_in(1))
    sim.tick(1)
    assert list(sim.held.values()).count(leaving) == 1
    assert sim.dismissed == set()
    sim.run_until()
    sim.tick(1)
    assert sim.dismissed == {leaving}
    assert redone(sim) == []


@pytest.mark.parametrize(("detached", "ended"), [(False, ["job"]), (True, [])])
def test_a_job_outlives_its_client_by_a_minute_unless_it_is_detached(sim, detached, ended):
    sim.join()
    sim.committing.leave("job", sim.submit(is_detached=detached))
    sim.tick(59)
    client = sim.committing.join("job")
    sim.tick(59)
    sim.committing.leave("job", client)
    sim.tick(59)
    assert sim.reports == {}
    sim.tick(1)
    assert list(sim.reports) == ended


def test_jobs_past_the_limit_wait_their_turn():
    sim = Simulation(Policy(running_jobs=1))
    sim.join(slots=9)
    for job in "abc":
        sim.submit(job)
    sim.cancel("b")
    sim.tick(100)
    sim.run_until()
    assert "".join(attempt.job for attempt in sim.started) == "a" * 7 + "c" * 7


def test_a_master_loses_the_entries_of_a_round_that_was_done_again(sim):
    worker = sim.join()
    sim.submit(maps=1, collects=1)
    sim.run_until(lambda: sim.running_in(2))
    sim.committing.synced["job"] = len(sim.committing.journals["job"])
    sim.lose(worker)
    sim.join()
    sim.end(*sim.running_in(0), checksum=1)
    sim.run_until(lambda: sim.running_in(2))
    sim.change_master(entries_lost=100)
    sim.run_until()
    assert sim.reports["job"].counters == {"tasks": 3, "collected": 21}


def test_a_bad_record_counts_once_however_many_stages_read_it(sim):
    sim.join()
    sim.submit(graph=JOIN, bad_files=2, skip_bad=2)
    sim.run_until()
    assert sim.reports["job"].status == "succeeded"
    assert sim.reports["job"].rejected == 2


def test_asking_for_a_tasks_work_changes_nothing(sim):
    worker = sim.join()
    sim.submit(collects=2)
    sim.run_until(lambda: sim.running_in(2))
    job = sim.scheduler.jobs["job"]
    work_of(job, job.driver, "another")
    assert job.driver_worker == worker
    assert job.driver_rounds == 2
