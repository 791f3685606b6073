"""Moved: import it from its new place."""

from cartwheel.engine.readers.bad_records import MACHINE_ERRORS as MACHINE_ERRORS
from cartwheel.engine.readers.bad_records import Skipper as Skipper
