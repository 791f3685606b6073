"""The commands for a job that has been submitted."""

import json
import sys
from dataclasses import asdict
from typing import Any

import click

from cartwheel.cli import flags
from cartwheel.cli.invocation import open_client, open_cluster
from cartwheel.client.console.text import printable


@click.command()
@click.argument("search", required=False, default="")
@click.option("--limit", metavar="N", type=click.IntRange(1), default=20, help="Default: 20.")
@flags.as_json
@flags.cluster
def jobs(search: str, limit: int, as_json: bool, cluster: str | None) -> None:
    """List the jobs under way and the past ones, or those that match SEARCH's words and dates."""
    from cartwheel.client.console.tables import show_jobs

    with open_client(cluster) as client:
        lines = client.jobs(search, limit=limit + 1)  # An extra line shows that there are more.
    if as_json:
        print(json.dumps(list(map(asdict, lines[:limit])), indent=1))
    else:
        show_jobs(lines[:limit])
        if len(lines) > limit:
            click.echo(f"These are the newest {limit}. --limit lists more.", err=True)


@click.command()
@click.argument("job")
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=float,
    help="Exit with 124 after so long, and leave the job running.",
)
@flags.report
@flags.quiet
@flags.cluster
def wait(job: str, cluster: str | None, **options: Any) -> None:
    """Wait for JOB, and exit as `run` would. Ctrl-C leaves it running."""
    with open_client(cluster) as client:
        client.wait(job, results=False, **options)


@click.command()
@click.argument("job")
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@flags.cluster
def logs(job: str, follow: bool, cluster: str | None) -> None:
    """Print what JOB's tasks have printed."""
    with open_client(cluster) as client:
        for text in client.logs(job, follow=follow):
            click.echo(printable(text) if sys.stdout.isatty() else text.encode(), nl=False)


@click.command()
@click.argument("job")
@flags.quiet
@flags.cluster
def cancel(job: str, quiet: bool, cluster: str | None) -> None:
    """Cancel JOB. It can be resumed for a day, or on Slurm for a month."""
    with open_client(cluster) as client:
        client.cancel(job, quiet=quiet)


@click.command()
@click.argument("job")
@click.option("--plugin", metavar="PLUGIN", help="Default: the job's own, as it is now.")
@flags.job_options(resume_may_change=True)
@flags.env
@flags.overwrite
@flags.detach
@flags.report
@flags.quiet
@flags.cluster
def resume(job: str, plugin: str | None, cluster: str | None, **options: Any) -> None:
    """Go on with a failed or cancelled JOB, keeping its finished tasks."""
    with open_client(cluster) as client:
        summary = client.resume(job, plugin, results=False, **options)
        if summary.status == "running":
            print(summary.job_id)


@click.command()
@click.argument("job")
@click.option("--pdb", "debug", is_flag=True, help="Stop at the exception, in Python's debugger.")
@flags.cluster
def replay(job: str, debug: bool, cluster: str | None) -> None:
    """Run the task that failed JOB here, with the job's code, packages and input."""
    from cartwheel.cli.replay import replay

    with open_cluster(cluster) as chosen, chosen.master() as master:
        replay(job, master, debug=debug)
