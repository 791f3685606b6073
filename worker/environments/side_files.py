"""An old name, kept until its users have moved."""

from cartwheel.worker.environments.install import forbid_writing as forbid_writing
