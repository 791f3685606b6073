"""What every command needs while it runs: its policy, its cluster, and its exit status."""

import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import click

from cartwheel.client.console.text import say
from cartwheel.model.errors import CartwheelError, InvalidRequest, WaitTimedOut
from cartwheel.model.limits import Policy

if TYPE_CHECKING:
    from cartwheel.api import Client
    from cartwheel.client.cluster import Cluster

_EXIT_FAILED = 1
_EXIT_REFUSED = 2
_EXIT_TIMED_OUT = 124  # as for the `timeout` command
_EXIT_INTERRUPTED = 130


def current_policy() -> Policy:
    """Return the command's policy. A test passes its own, as `main(obj=policy)`."""
    return click.get_current_context().ensure_object(Policy)


def treat_sigterm_as_ctrl_c() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@contextmanager
def exit_statuses() -> Iterator[None]:
    """Turn an error that is meant for the user into its message and an exit status."""
    try:
        yield
    except WaitTimedOut as error:
        say(f"Error: {error}")
        sys.exit(_EXIT_TIMED_OUT)
    except CartwheelError as error:
        from cartwheel.client.summary import JobRefused

        say(f"Error: {error}")
        sys.exit(_EXIT_REFUSED if isinstance(error, InvalidRequest | JobRefused) else _EXIT_FAILED)
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)


@contextmanager
def open_client(cluster: str | None) -> Iterator["Client"]:
    treat_sigterm_as_ctrl_c()
    with exit_statuses():
        from cartwheel.api import Client

        with Client(cluster, _policy=current_policy()) as client:
            yield client


@contextmanager
def open_cluster(name: str | None) -> Iterator["Cluster"]:
    from cartwheel.clusters import choose_cluster

    with exit_statuses(), closing(choose_cluster(name, current_policy())) as cluster:
        yield cluster
