"""Moved to engine/redaction.py."""

from cartwheel.engine.redaction import hide as hide
