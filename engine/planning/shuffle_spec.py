"""Moved: import it from its new place."""

from cartwheel.engine.api.shuffle_spec import Reduction as Reduction
