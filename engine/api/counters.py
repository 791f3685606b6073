"""Moved: import it from its new place."""

from cartwheel.engine.counters import Counting as Counting
