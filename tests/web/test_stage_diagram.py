"""The state and the notes of each stage in a job's diagram."""

from dataclasses import replace

from cartwheel.model.reporting.history import AttemptRecord, JobHistory
from cartwheel.model.reporting.job_events import Resumed
from cartwheel.model.reporting.queries import JobView
from cartwheel.model.reporting.report import Progress, Report, StageProgress, StageStats
from cartwheel.web.charts.stages import stage_diagram
from tests.master.simulation.flows import Flow

STAGE = StageStats("twin", 4, 4, *[0] * 9, None, None, 0, 0, ())


def boxes_of(status, stages, attempts=(), progress=None, events=()):
    report = replace(Report.unstarted("job", status, None), stages=tuple(stages))
    history = JobHistory(Flow().request("job"), 0, 0, ((),) * len(stages), tuple(attempts))
    return stage_diagram(JobView(report, replace(history, events=events), progress)).boxes


def attempt(stage, outcome):
    return AttemptRecord("name", stage, 0, "worker", 0, 1, outcome, False)


def test_two_stages_of_one_name_each_have_their_own_progress():
    stages = [replace(STAGE, fraction=1), replace(STAGE, fraction=0)]
    progress = Progress("running", (StageProgress(1, "twin", 4, 0, 0),))
    boxes = boxes_of("running", stages, [attempt(1, "running")], progress)
    assert [(box.fraction, box.state) for box in boxes] == [(1, "done"), (0, "running")]


def test_a_report_from_before_stages_had_a_fraction_goes_by_its_attempts():
    (box,) = boxes_of("cancelled", [STAGE], [attempt(0, "won")])
    assert (box.fraction, box.state, box.notes) == (0.25, "stopped", [])


def test_the_notes_tell_of_reservations_and_of_tasks_that_did_not_simply_run():
    stage = replace(STAGE, cpus=2, gpus=0.5, divided=2, kept=(0,), repeated=2, backed_up=1)
    (box,) = boxes_of("failed", [replace(stage, reused=1, why_not_reused="its code changed")])
    assert box.notes == [
        "Each task reserves 2 CPUs, 0.5 GPU",
        "2 tasks stopped early and handed back their rest",
        "1 of 4 tasks reused",
        "The others ran: its code changed",
        "1 task kept from before the job was resumed",
        "2 tasks ran more than once, 1 of them as a backup",
    ]


def test_a_stages_time_leaves_out_the_wait_for_a_resume():
    stage = replace(STAGE, fraction=1, start=100, end=9003)
    (box,) = boxes_of("succeeded", [stage], events=(Resumed(9000, 105, "failed"),))
    assert box.seconds == 8


def test_a_stage_counts_the_attempts_that_failed_before_a_resume():
    attempts = [attempt(0, "failed"), *[attempt(0, "won")] * STAGE.attempts]
    (box,) = boxes_of("succeeded", [STAGE], attempts)
    assert box.attempts == 5


def test_a_stage_whose_master_died_under_it_had_started():
    (box,) = boxes_of("failed", [replace(STAGE, attempts=0)], [attempt(0, "interrupted")])
    assert box.state == "stopped"
