"""The timeline's geometry and words, and the bars of the newer kinds of work."""

from dataclasses import replace

from cartwheel.model.reporting import job_events as events
from cartwheel.model.reporting.history import AttemptRecord, JobHistory
from cartwheel.model.reporting.queries import JobView
from cartwheel.model.reporting.report import Report
from cartwheel.web.charts.timeline import timeline
from tests.support.commands import local_client

WON = AttemptRecord("s0-t0-a1", 0, 0, "w@host:1", 100, 105, "won", False, stage_name="map")


def chart_of(attempts, duration, *befell):
    history = JobHistory(None, 0, 0, (), tuple(attempts), events=befell, first_submitted=100)
    report = replace(Report.unstarted("", "succeeded", None), duration=duration)
    return timeline(JobView(report, history))


def test_the_axis_is_the_jobs_duration_without_the_time_before_a_resume():
    later = replace(WON, worker="w@host:2", started=9000, ended=9005, has_handed_back=True)
    chart = chart_of([WON, later], 10, events.Resumed(9000, 105, "cancelled"))
    assert chart.seconds == 10
    (track,) = chart.tracks
    assert [(bar.x, bar.width, bar.kind) for bar in track.bars] == [
        (0, 500, "stage-0"),
        (500, 500, "handed-back"),
    ]
    assert [(mark.x, mark.kind) for mark in chart.marks] == [(500, "resumed")]
    assert chart.sentences == [
        (9000, "The job was resumed, 2 h 28 min after it had been cancelled.")
    ]


def test_a_long_wait_in_a_queue_does_not_squeeze_the_bars():
    chart = chart_of([replace(WON, started=3700, ended=3705)], 3605)
    assert chart.waited == 3600
    assert chart.tracks[0].bars[0].width == 1000


def test_a_mass_loss_is_one_shape_and_one_row_and_hides_no_failure():
    failed = replace(WON, outcome="failed", why="out of memory")
    chart = chart_of([failed, *(replace(WON, task=n, outcome="lost") for n in range(5000))], 5)
    assert [bar.kind for bar in chart.tracks[0].bars] == ["failed"]
    assert list(chart.tracks[0].merged) == ["lost"]
    assert [group.tasks for group in chart.groups] == [
        "map task 0",
        "map tasks 0, 1, 2, 3, 4 and 4,995 more",
    ]


SLOW = """
import time

def Map(source, line):
    time.sleep(0.01)
    yield line, 1

Reduce = None
"""


def test_work_that_is_handed_back_or_reused_is_told_apart(write):
    plugin, text = write("job.py", SLOW), write("text", "a\n" * 100)
    with local_client(unsaved_work_s=0.1, unsaved_restarts=0, least_piece_s=0.05) as client:
        jobs = [client.submit(plugin, text, reuse=True).job_id for _ in range(2)]
        with client._chosen_cluster().master() as master:
            first, second = (timeline(master.view(job)).legend for job in jobs)
    assert first == {"handed-back": "handed back its rest"}
    assert second == {"reused": "reused"}
