"""An old name, kept until its users have moved."""

from cartwheel.client.console.text import say
from cartwheel.client.wheels import build_cache
from cartwheel.client.wheels.build_cache import stamps as stamps

CachedBuild = build_cache.BuildResult


class BuildCache(build_cache.BuildCache):
    recall = build_cache.BuildCache.get

    def __init__(self, *unused: object) -> None:
        super().__init__(say)
        self.wheel_cache = self.wheels
