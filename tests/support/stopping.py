"""Makes tasks on `inline` stop early at chosen records, which a cluster would do by the clock."""

import itertools

from cartwheel.clusters.inline import cluster
from cartwheel.engine.progress import Meter
from cartwheel.master.scheduler import division


class Stopper:
    """A function under test calls `tick`. Every `every`th call asks its task to stop early."""

    def __init__(self, monkeypatch, every, pieces=3):
        self.meter = None
        calls = itertools.count(1)
        self.tick = lambda: next(calls) % every or self.meter.stop_early()

        def new_meter():
            self.meter = Meter()
            return self.meter

        monkeypatch.setattr(cluster, "Meter", new_meter)
        monkeypatch.setattr(division, "room_for", lambda *_: pieces)
        monkeypatch.setattr(Meter, "seconds_each", lambda *_: 1)
        monkeypatch.setattr("builtins.tick", self.tick, raising=False)
