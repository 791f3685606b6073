"""Chooses the module of a plugin's wheel that defines its job."""

from cartwheel.model.errors import InvalidRequest


class SeveralJobs(InvalidRequest):
    def __init__(self, name: str, jobs: tuple[str, ...]) -> None:
        super().__init__(
            f"{name} has several jobs. Name one, as in PATH:{jobs[0]}, of: {', '.join(jobs)}"
        )
        self.jobs = jobs


def module_of(member: str) -> str:
    return member.partition(".")[0].removesuffix("/__init__").replace("/", ".")


def named_module(module: str, members: list[str]) -> str:
    """Find the module that the user named, who may leave off the name of its package."""
    modules = set(map(module_of, members))
    if module in modules:
        return module
    inside = [name for name in modules if name.partition(".")[2] == module]
    if len(inside) != 1:
        raise InvalidRequest(
            f"the plugin has no module {module}. It has: {', '.join(sorted(modules)[:20])}"
        )
    return inside[0]


def default_module(plugin_name: str, jobs: tuple[str, ...], members: list[str]) -> str:
    """Choose a module when the user named none. `jobs` are those that seem to define a job."""
    # A package stands for the whole plugin only if no job lies outside it.
    is_one_package = len({job.partition(".")[0] for job in jobs}) <= 1
    usual = {
        module_of(member)
        for member in members
        if member == "plugin.py"
        or (is_one_package and member.partition("/")[2] in ("plugin.py", "__init__.py"))
    }
    likely = usual.intersection(jobs) or set(jobs) or usual
    plugin_files = {module for module in likely & usual if module.rpartition(".")[2] == "plugin"}
    # A plugin.py at the top goes before a deeper one, and that before the __init__.py around it.
    for candidates in (plugin_files & {"plugin"}, plugin_files, likely):
        if len(candidates) == 1:
            return candidates.pop()
    if jobs:
        raise SeveralJobs(plugin_name, jobs)
    raise InvalidRequest(
        f"{plugin_name} has no plugin.py or __init__.py with a job. Add one, or write PATH:MODULE"
    )
