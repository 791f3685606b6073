"""A published version of a plugin, as the master stores it."""

from dataclasses import field

from cartwheel.model import wire
from cartwheel.model.execution.plan import Description
from cartwheel.model.job.environment import JobEnvironment
from cartwheel.model.reporting.history import HISTORY_VERSION

PLUGIN_NAME = r"[a-z0-9][a-z0-9_.-]{0,63}"


@wire.stored_message("Published")
class PluginVersion:
    """A plugin that is ready to run. One from a past job has no version, and may have files."""

    name: str
    version: str
    at: float
    description: Description
    environment: JobEnvironment
    side_files: dict[str, str] = field(default_factory=dict)
    format_version: int = HISTORY_VERSION
    # Those that may be run besides. The master fills this in when it is asked, and stores none.
    other_versions: tuple[str, ...] = ()
