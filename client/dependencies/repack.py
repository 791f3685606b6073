"""An old name, kept until its users have moved."""

from cartwheel.client.wheels.repack import repack as repack
from cartwheel.client.wheels.repack import wheel_name as wheel_name
