"""The code that a job runs, and the Pythons that can run it."""

from cartwheel.model.wire import message, stored_message

ANY_PLATFORM = "any"


@message
class Interpreter:
    """`version` is like 3.12.4. `platform` is in uv's words, like x86_64-manylinux_2_28."""

    version: str
    platform: str

    @property
    def minor(self) -> str:
        return self.version.rpartition(".")[0]


@stored_message("Wheel")
class Wheel:
    filename: str
    digest: str


@stored_message("Plugin")
class PluginModule:
    """`module` defines the job. `packages` are the top-level names of the plugin's own code.

    `declaring` tells its author how to add a dependency, with NAME in the dependency's place.
    """

    module: str
    packages: tuple[str, ...]
    declaring: str


@stored_message("Software")
class JobEnvironment:
    """`own` wheels change with each edit, and `dependencies`, given for each platform, seldom do.

    `python` is one minor version. Pickled code can go to the client only if `client_python` is too.
    """

    plugin: PluginModule
    own: tuple[Wheel, ...]
    dependencies: dict[str, tuple[Wheel, ...]]
    versions: dict[str, str]
    python: str
    requires_python: str
    client_python: str
    env: dict[str, str]
    # How many resumes have changed `env`. A digest of it would let its values be guessed.
    env_edits: int = 0

    @property
    def identity(self) -> tuple[object, ...]:
        return self.own, self.dependencies, self.env_edits

    def dependencies_on(self, platform: str) -> tuple[Wheel, ...]:
        return self.dependencies.get(platform, ())

    def all_wheels(self) -> tuple[Wheel, ...]:
        return tuple(dict.fromkeys(sum(self.dependencies.values(), self.own)))
