"""Moved: import it from its new place."""

from cartwheel.engine.serialization.identity import digest_of as digest_of
