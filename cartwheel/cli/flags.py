"""Options and exit statuses that the verbs share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from cartwheel.client.console.text import say
from cartwheel.model.errors import CartwheelError, InvalidRequest
from cartwheel.model.limits import Policy

EXIT_FAILED, EXIT_REFUSED, EXIT_INTERRUPTED = 1, 2, 130

cluster = click.option(
    "--cluster", metavar="C", help="local, inline, consul://HOST:PORT, ray or ray:ADDRESS."
)
report = click.option(
    "--report", metavar="FILE", help="Write the summary there as JSON, also on failure."
)
env = click.option(
    "--env", metavar="NAME[=VALUE]", multiple=True, help="An environment variable for the tasks."
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace an earlier job's output.")
skip_bad = click.option(
    "--skip-bad",
    metavar="N",
    type=int,
    help="Set aside up to N records that fail to parse or to map.",
)
task_timeout = click.option(
    "--task-timeout",
    metavar="SECONDS",
    type=float,
    help="Try a task again after so long without progress.",
)
detach = click.option("--detach", is_flag=True, help="Print the job's id, and leave it running.")


def policy() -> Policy:
    """Return the command's policy. A test passes its own, as `main(obj=policy)`."""
    return click.get_current_context().ensure_object(Policy)


@contextmanager
def exit_statuses() -> Iterator[None]:
    try:
        yield
    except CartwheelError as error:
        from cartwheel.client.summary import JobRefused

        say(f"Error: {error}")
        sys.exit(EXIT_REFUSED if isinstance(error, InvalidRequest | JobRefused) else EXIT_FAILED)
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
