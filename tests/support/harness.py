"""These names have moved: import them from their own modules."""

from tests.support.clusters import network_in, scratch_files  # noqa: F401
from tests.support.commands import CARTWHEEL, cartwheel_command, with_policy  # noqa: F401
from tests.support.jobs import WORDCOUNT  # noqa: F401
from tests.support.processes import Daemon, is_gone, started, wait_for  # noqa: F401
from tests.support.pythons import other_python  # noqa: F401
