"""Moved to engine/planning/output_schema.py."""

from cartwheel.engine.planning.output_schema import ready_to_write as ready_to_write
