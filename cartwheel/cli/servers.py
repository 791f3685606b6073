"""The commands that set up and run a cluster."""

from collections.abc import Callable, Coroutine
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from cartwheel.cli import flags
from cartwheel.cli.invocation import (
    current_policy,
    exit_statuses,
    open_cluster,
    treat_sigterm_as_ctrl_c,
)
from cartwheel.client.console.text import say
from cartwheel.common.net.addresses import Address, parse_address
from cartwheel.model.limits import LIMITS, Policy

_consul = click.option(
    "--consul",
    metavar="ADDRESS",
    help="The Consul agent to register with: HOST:PORT, or consul+https://HOST:PORT. "
    "Default: CONSUL_HTTP_ADDR.",
)
_PEM_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_listen = click.option(
    "--listen",
    metavar="HOST:PORT",
    default="127.0.0.1:0",
    help="Where to listen. Default: loopback, on a free port.",
)
_metrics = click.option(
    "--metrics",
    metavar="[HOST:]PORT",
    help="Serve Prometheus metrics there. Default host: loopback.",
)


@click.command()
def init() -> None:
    """Create the cluster key, unless there is one."""
    from cartwheel.common.net.tls import create_key, key_path

    with exit_statuses():
        verb = "Created" if create_key() else "Keeping"
    say(f"{verb} {key_path()}. Whoever holds a copy is a member, and can run code on the cluster.")


@click.command()
@_consul
@_listen
@_metrics
@click.option("--store", metavar="DIR_OR_URL", help="Where to keep jobs, their reports and logs.")
@click.option(
    "--max-jobs",
    type=click.IntRange(1),
    metavar="N",
    default=Policy.running_jobs,
    help=f"Jobs at once. Later ones queue. Default: {Policy.running_jobs}.",
)
def master(
    consul: str | None, listen: str, metrics: str | None, store: str | None, max_jobs: int
) -> None:
    """Run a master, in the foreground. A second one on the same store stands by."""
    from cartwheel.common.process import quick_imports

    with quick_imports():
        from cartwheel.daemons.master import run_master

    policy = replace(current_policy(), running_jobs=max_jobs)
    _serve(run_master, consul, listen, metrics, store, policy)


@click.command()
@_consul
@_listen
@_metrics
@click.option(
    "--slots", type=click.IntRange(1), metavar="N", help="Tasks at once. Default: one per core."
)
@click.option(
    "--gpus", metavar="ID,...", help="Its GPUs, by index or UUID. Default: all that it may use."
)
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to keep venvs and runs.",
)
@click.option(
    "--python", "pythons", metavar="PATH", multiple=True, help="Another Python to offer to jobs."
)
@click.option(
    "--task-memory", metavar="SIZE", help="The most for one task. Default: 80% of what it may use."
)
@click.option(
    "--drain",
    metavar="SECONDS",
    type=click.FloatRange(0),
    default=LIMITS.drain_s,
    help=f"How long to stay after SIGTERM, while jobs need it. Default: {LIMITS.drain_s:.0f}.",
)
def worker(
    consul: str | None,
    listen: str,
    metrics: str | None,
    slots: int | None,
    gpus: str | None,
    pythons: tuple[str, ...],
    folder: Path | None,
    task_memory: str | None,
    drain: float,
) -> None:
    """Run a worker, in the foreground."""
    from cartwheel.common import sizes
    from cartwheel.common.home import own_folder
    from cartwheel.common.process import quick_imports
    from cartwheel.common.wheels.interpreters import named_pythons

    with quick_imports():
        from cartwheel.daemons.worker import run_worker
        from cartwheel.worker.resources import find_resources
        from cartwheel.worker.server import WorkerSettings

    with exit_statuses():
        settings = WorkerSettings(
            own_folder(folder, "worker"),
            find_resources(slots, gpus),
            (*pythons, *named_pythons()),
            sizes.task_memory(task_memory),
            current_policy(),
        )
    _serve(run_worker, consul, listen, metrics, settings, drain)


@click.command()
@_listen
@click.option(
    "--allow-host",
    "hosts",
    metavar="NAME",
    multiple=True,
    help="Another name that browsers know it by.",
)
@click.option("--tls-cert", type=_PEM_FILE, help="Serve HTTPS with this certificate and its chain.")
@click.option("--tls-key", type=_PEM_FILE, help="Its key. Default: in the certificate's file.")
@click.option(
    "--behind-proxy", metavar="URL", help="The https:// address at which a proxy serves it."
)
@flags.cluster
def ui(
    listen: str,
    hosts: tuple[str, ...],
    tls_cert: Path | None,
    tls_key: Path | None,
    behind_proxy: str | None,
    cluster: str | None,
) -> None:
    """Serve the web UI, in the foreground, and print its link."""
    from cartwheel.web.server import Entrance, serve

    treat_sigterm_as_ctrl_c()
    with open_cluster(cluster) as chosen:
        entrance = Entrance(_address(listen), tls_cert, tls_key, behind_proxy)
        serve(chosen, entrance, hosts, click.echo)


def _serve(
    daemon: Callable[..., Coroutine[Any, Any, None]],
    consul: str | None,
    listen: str,
    metrics: str | None,
    *settings: object,
) -> None:
    import asyncio

    from cartwheel.common.discovery.consul import Consul
    from cartwheel.common.discovery.other_versions import warning_of_other_versions
    from cartwheel.common.log_setup import configure_logging
    from cartwheel.common.net.tls import load_key

    configure_logging()
    with exit_statuses():
        agent = Consul(consul, current_policy())
        addresses = _address(listen), _address(metrics) if metrics else None
        with agent.watching("master", warning_of_other_versions(load_key().fingerprint)):
            asyncio.run(daemon(agent, *addresses, *settings))


def _address(text: str) -> Address:
    return parse_address(f"127.0.0.1:{text}" if text.isdecimal() else text, default_port=0)
