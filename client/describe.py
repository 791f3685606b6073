"""What `describe` and `--dry-run` find out and print."""

from cartwheel.client.cluster import Cluster
from cartwheel.client.console.text import printable
from cartwheel.client.packaging.builder import AnyPlugin, SeveralJobs
from cartwheel.client.plugin_names import looked_up
from cartwheel.client.request.builder import Preparation
from cartwheel.common.home import own_folder
from cartwheel.common.storage.local_files import scratch_folder
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.plan import Description, FileRange, Plan, Stage
from cartwheel.model.job.environment import JobEnvironment

_SPLITS_SHOWN = 20


def describe(preparation: Preparation, cluster: Cluster) -> Description:
    report = cluster.run(preparation.job("describe"), lambda update: None)
    if report.plan is None or report.plan.description is None:
        raise InvalidRequest(report.error)
    return report.plan.description


def show_description(plugin: AnyPlugin, cluster: Cluster) -> None:
    with scratch_folder(own_folder(None, "client") / "scratch") as scratch:
        preparation = Preparation(looked_up(plugin, cluster), (), {}, scratch)
        try:
            preparation.build()
        except SeveralJobs as several:
            _show([], {"Jobs": [f"{plugin}:{job}" for job in several.jobs]})
            return
        with cluster.reserve():
            preparation.fit_to(cluster.describe())
            found = describe(preparation, cluster)
    options = []
    for option in found.options:
        default = "required" if option.default is None else f"default: {option.default or 'empty'}"
        options += [
            f"-p {option.name}=  {option.kind}; {default}",
            *[f"    {option.help}"] * bool(option.help),
        ]
    is_sole = len(found.inputs) == 1
    jobs = preparation.jobs
    sections = {
        "Inputs": [
            f"INPUT  {name}".strip() if is_sole else f"-i {name}=PATH" for name in found.inputs
        ],
        "Options": options,
        "Jobs": list(jobs) if len(jobs) > 1 else [],
    }
    _show([found.doc or f"{preparation.name} has no docstring.", ""], sections)


def show_shipping(
    environment: JobEnvironment, files: dict[str, int], left_out: dict[str, str]
) -> None:
    sections = {
        "Files": [f"{name} ({size:,} bytes)" for name, size in files.items()],
        "Left out": [f"{name} ({reason})" for name, reason in left_out.items()],
        "Packages": [f"{name}=={version}" for name, version in environment.versions.items()],
        "Environment": list(environment.env),
    }
    _show([f"Job: {environment.plugin.module}, on Python {environment.python}"], sections)


def show_plan(plan: Plan) -> None:
    lines = []
    for stage in plan.stages:
        ending = {"runs": "", "rows": ", for collect()", "parts": ", to the output"}[
            stage.output_kind
        ]
        lines.append(f"{stage.name}: {_source(stage, plan)}{ending}")
        for split in stage.splits[:_SPLITS_SHOWN]:
            more = f" and {len(split.file_ranges) - 1:,} more files" * (len(split.file_ranges) > 1)
            lines += [f"  {_piece(file_range)}{more}" for file_range in split.file_ranges[:1]]
        lines += [f"  and {len(stage.splits) - _SPLITS_SHOWN:,} more"] * (
            len(stage.splits) > _SPLITS_SHOWN
        )
    _show([], {"Stages" if plan.is_last else "Stages, as far as the first collect()": lines})


def _source(stage: Stage, plan: Plan) -> str:
    if stage.input_kind == "splits":
        return f"{len(stage.splits):,} split" + "s" * (len(stage.splits) > 1)
    parents = " and ".join(plan.stages[parent].name for parent in stage.parents)
    return f"shuffles {parents}" if stage.input_kind == "ranges" else f"follows {parents}"


def _piece(file_range: FileRange) -> str:
    return f"{file_range.file.source} [{file_range.start:,} to {file_range.end:,}]"


def _show(lines: list[str], sections: dict[str, list[str]]) -> None:
    for heading, items in sections.items():
        lines = lines + [f"{heading}:"] * bool(items) + [f"  {item}" for item in items]
    print(printable("\n".join(lines)))
