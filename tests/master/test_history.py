"""What a job's history makes of its journal, and who counts as a lost worker."""

import time
from dataclasses import replace

import pytest

from cartwheel.master.connections.departures import Departures
from cartwheel.master.persistence.history_recorder import HistoryRecorder
from cartwheel.model import wire
from cartwheel.model.execution.plan import Plan
from cartwheel.model.execution.tasks import AttemptId
from cartwheel.model.journal import Ended, MasterAlive, Submitted
from cartwheel.model.limits import LIMITS
from cartwheel.model.reporting import job_events as events
from cartwheel.model.reporting.report import Report

FIRST, SECOND = (AttemptId("job", 0, task, 1) for task in range(2))
DAY = 24 * 3600


class Clock:
    now = 1000


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(time, "time", lambda: clock.now)
    return clock


@pytest.fixture
def journal(clock):
    return [Submitted(None, clock.now)]


def successor_of(journal):
    stored = [wire.decode(wire.encode(entry), object) for entry in journal]
    return HistoryRecorder(stored, journal.append)


def test_a_successor_knows_every_attempt_and_when_the_outage_began(clock, journal):
    first = successor_of(journal)
    for attempt in (FIRST, SECOND):
        first.begin(attempt, "map", "w", is_backup=False)
    first.end(FIRST, Plan(0, (), (), True, (), {}, True))
    first.lose("w", [FIRST], "lost")
    clock.now = 1060
    first.note_alive()
    second = successor_of(journal)
    second.note(events.MasterReplaced(second.last_active, 1070))
    second.lose("w", [FIRST], "missing")  # which is no news
    third = successor_of(journal)
    assert [(one.outcome, one.ended) for one in third.ended.values()] == [
        ("lost", 1000),
        ("interrupted", 1060),
    ]
    assert list(third.events) == [
        events.WorkLost(1000, "w", 1, "lost"),
        events.MasterReplaced(1060, 1070),
    ]
    third.find("w", [FIRST, SECOND])
    assert third.ended[str(FIRST)].outcome == "won"
    assert third.events[-1] == events.WorkFound(1060, "w", 1)


def test_a_jobs_duration_leaves_out_the_days_in_which_it_lay_dead(journal):
    found_dead = replace(Report.unstarted("", "failed", None), submitted=1000, duration=3 * DAY)
    journal += [MasterAlive(1010), events.MasterDied(1010), Ended(found_dead, None)]
    assert successor_of(journal).total_duration(3 * DAY) == 10
    journal.append(Submitted(None, 4 * DAY))
    resumed = successor_of(journal)
    assert resumed.total_duration(5) == 15
    assert resumed.events[-1] == events.Resumed(4 * DAY, 1010, "failed")


def test_a_quiet_month_and_a_flapping_worker_take_bounded_room(clock, journal):
    history = successor_of(journal)
    for clock.now in range(1000, 30 * DAY, 20):
        history.note_alive()
    assert 100 < len(journal) < 3000
    for _ in range(LIMITS.events_kept + 5):
        history.note(events.WorkerLost(clock.now, "w"))
    assert len(history.events) == history.event_count - 5 == LIMITS.events_kept


def test_a_takeover_is_no_event_of_a_job_that_was_only_queued(clock, journal):
    clock.now += DAY
    history = successor_of(journal)
    assert history.note_takeover() == set()
    assert not history.events
    history.begin(FIRST, "map", "w", is_backup=False)
    assert successor_of(journal).note_takeover() == {"w"}
    assert journal[-1] == events.MasterReplaced(clock.now, clock.now)


def test_a_lost_worker_is_listed_for_a_day_or_until_it_is_back(clock):
    departures = Departures()
    workers = [f"w{number}@host:1" for number in range(LIMITS.lost_workers_kept + 1)]
    assert departures.note_departure(workers[0], is_expected=True) == "left"
    assert departures.lost() == ()
    for worker in workers:
        assert departures.note_departure(worker, is_expected=False) == "lost"
    departures.note_arrival(workers[-1])
    assert [f"{one.name}@{one.address}" for one in departures.lost()] == workers[-2:0:-1]
    clock.now += DAY
    assert departures.lost() == ()


def test_a_worker_that_gave_up_on_a_frozen_master_is_lost_only_if_it_stays_away(clock):
    departures = Departures()
    clock.now += 30
    assert departures.note_departure("back@host:1", is_expected=False) == "cut off"
    assert departures.check_for_freeze() == events.MasterFroze(1000, 1030)
    assert departures.note_departure("away@host:2", is_expected=False) == "cut off"
    clock.now += 3
    assert departures.check_for_freeze() is None
    departures.note_arrival("back@host:1")
    assert departures.note_departure("killed@host:3", is_expected=False) == "lost"
    assert departures.take_overdue() == []
    clock.now += 3
    assert departures.take_overdue() == ["away@host:2"]
    assert departures.take_overdue() == []
    assert [one.name for one in departures.lost()] == ["away", "killed"]
