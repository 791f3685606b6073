"""An old name, kept until its users have moved."""

from cartwheel.client.wheels.writer import build_wheel as build_wheel
