"""Moved to engine/crash_marker.py."""

from cartwheel.engine.crash_marker import CrashMarker as CrashMarker
