"""The verbs that take a plugin."""

import signal
from contextlib import closing
from typing import Any

import click

from cartwheel.cli import flags
from cartwheel.model.job.request import SOLE_INPUT


def _pairs(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    for text in given:
        if "=" not in text[1:]:
            raise click.BadParameter(f"write {option.metavar}, not {text!r}")
    return [tuple(text.split("=", 1)) for text in given]


@click.command()
@click.argument("plugin")
@click.argument("inputs", metavar="[INPUT]...", nargs=-1)
@click.option(
    "-i", "named", metavar="NAME=PATH", multiple=True, callback=_pairs, help="A flow's named input."
)
@click.option(
    "-o",
    "--output",
    metavar="OUTPUT",
    default="-",
    help="A .tsv, .csv, .jsonl, .parquet or .txt file, or a folder of parts; a path or a URL. "
    "Default: stdout.",
)
@click.option(
    "-p",
    "params",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_pairs,
    help="An option of the plugin. For a list, repeat it or use commas.",
)
@flags.env
@click.option("--name", metavar="NAME", help="The job's name. Default: the plugin's.")
@click.option("--maps", metavar="N", type=int, help="The most map tasks. Default: by input size.")
@click.option(
    "--reducers", metavar="N", type=int, help="How many reduce tasks. Default: by shuffle size."
)
@click.option("--max-tasks", metavar="N", type=int, help="The most tasks to run at once.")
@click.option("--memory", metavar="SIZE", help="The engine's buffers in each task. Default: 256M.")
@click.option("--encoding", metavar="E", help="The inputs' text encoding. Default: UTF-8.")
@click.option(
    "--format",
    metavar="F",
    help="tsv, csv, jsonl, parquet or txt, or one like csv.gz. "
    "Default: by the output's suffix, else tsv.",
)
@flags.overwrite
@flags.skip_bad
@flags.task_timeout
@flags.detach
@flags.cluster
@flags.report
@click.option("--dry-run", is_flag=True, help="List what would ship, and the stages. Runs no task.")
def run(
    plugin: str,
    inputs: tuple[str, ...],
    named: list[tuple[str, str]],
    params: list[tuple[str, str]],
    **options: Any,
) -> None:
    """Run PLUGIN over the inputs, and wait for it.

    PLUGIN is a .py file, a folder, a project or a wheel; PATH:MODULE names the job in it.
    It may also be the NAME or NAME@VERSION of a published one.
    An INPUT is a file, a folder, a glob, a URL, or - for stdin.
    """
    by_name = {SOLE_INPUT: list(inputs)}
    for name, path in named:
        by_name.setdefault(name, []).append(path)
    repeated = {name: [value for other, value in params if other == name] for name, _ in params}
    values = {name: given if len(given) > 1 else given[0] for name, given in repeated.items()}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with flags.exit_statuses():
        from cartwheel.api import Client

        with Client(options.pop("cluster"), _policy=flags.policy()) as client:
            summary = client.submit(plugin, by_name, params=values, **options)
        if summary.status == "running":
            print(summary.job_id)


@click.command()
@click.argument("plugin")
@flags.cluster
def describe(plugin: str, cluster: str | None) -> None:
    """Print PLUGIN's docstring, inputs and options, or the jobs in a folder or wheel."""
    from cartwheel.client.describe import show_description
    from cartwheel.clusters import choose_cluster

    with flags.exit_statuses(), closing(choose_cluster(cluster, flags.policy())) as chosen:
        show_description(plugin, chosen)


@click.command()
@click.argument("plugin")
@click.option("--name", metavar="NAME", help="Default: the plugin's own.")
@click.option("--version", metavar="VERSION", help="Default: the next number.")
@flags.cluster
def publish(plugin: str, name: str | None, version: str | None, cluster: str | None) -> None:
    """Store PLUGIN, built and with its exact dependencies, for anyone to run by name."""
    from cartwheel.api import Client

    with flags.exit_statuses(), Client(cluster, _policy=flags.policy()) as client:
        print(client.publish(plugin, name=name, version=version))
