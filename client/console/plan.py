"""Prints what `describe` and `--dry-run` have found out, on stdout."""

from collections.abc import Iterator, Sequence

from cartwheel.client.console.text import counted, printable
from cartwheel.model.execution.plan import Description, Plan, Split, Stage
from cartwheel.model.job.environment import JobEnvironment

_SPLITS_SHOWN = 20
_DESTINATIONS = {"runs": "", "rows": ", for collect()", "chunks": "", "parts": ", to the output"}


def show_description(name: str, description: Description, jobs: Sequence[str]) -> None:
    if len(description.inputs) == 1:
        inputs = [f"INPUT  {description.inputs[0]}".strip()]
    else:
        inputs = [f"-i {each}=PATH" for each in description.inputs]
    options = []
    for option in description.options:
        default = "required" if option.default is None else f"default: {option.default or 'empty'}"
        options.append(f"-p {option.name}=  {option.kind}; {default}")
        if option.help:
            options.append(f"    {option.help}")
    print(printable(description.doc or f"{name} has no docstring."), end="\n\n")
    show_section("Inputs", inputs)
    show_section("Options", options)
    if len(jobs) > 1:
        show_section("Jobs", jobs)


def show_shipping(
    environment: JobEnvironment, sizes: dict[str, int], left_out: dict[str, str]
) -> None:
    """Show the size of each of the user's files that ships, and why each other one does not."""
    packages = environment.versions
    print(printable(f"Job: {environment.plugin.module}, on Python {environment.python}"))
    show_section("Files", [f"{name} ({size:,} bytes)" for name, size in sizes.items()])
    show_section("Left out", [f"{name} ({reason})" for name, reason in left_out.items()])
    show_section("Packages", [f"{name}=={version}" for name, version in packages.items()])
    show_section("Environment", list(environment.env))


def show_plan(plan: Plan) -> None:
    heading = "Stages" if plan.is_last else "Stages, as far as the first collect()"
    show_section(heading, [line for stage in plan.stages for line in _lines_of(stage, plan)])


def _lines_of(stage: Stage, plan: Plan) -> Iterator[str]:
    yield f"{stage.name}: {_source_of(stage, plan)}{_DESTINATIONS[stage.output_kind]}"
    for split in stage.splits[:_SPLITS_SHOWN]:
        if split.file_ranges:
            yield f"  {_files_of(split)}"
    if len(stage.splits) > _SPLITS_SHOWN:
        yield f"  and {len(stage.splits) - _SPLITS_SHOWN:,} more"


def _source_of(stage: Stage, plan: Plan) -> str:
    if stage.input_kind == "splits":
        return counted(len(stage.splits), "split")
    parents = " and ".join(plan.stages[parent].name for parent in stage.parents)
    return f"shuffles {parents}" if stage.input_kind == "ranges" else f"follows {parents}"


def _files_of(split: Split) -> str:
    first, *others = split.file_ranges
    text = f"{first.file.source} [{first.start:,} to {first.end:,}]"
    text = f"{text} and {len(others):,} more files" if others else text
    sample = split.sample
    return f"records {sample.start + 1:,} to {sample.stop:,} of {text}" if sample else text


def show_section(heading: str, items: Sequence[str]) -> None:
    if items:
        print(printable("\n  ".join([f"{heading}:", *items])))
