"""An old name, kept until its users have moved."""

from cartwheel.client.wheels.reader import contents_of as contents_of
from cartwheel.client.wheels.reader import name_and_version as name_and_version
