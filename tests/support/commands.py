"""Ways to run the `cartwheel` command."""

import contextlib
import subprocess
import sys

from click.testing import CliRunner

from cartwheel import Client
from cartwheel.cli import main
from cartwheel.clusters import choose_cluster
from cartwheel.model.limits import Policy

CARTWHEEL = [sys.executable, "-P", "-m", "cartwheel"]

# Nearly every test has a plugin of its own, so processes started ahead would only go to waste.
BASE_POLICY = {"spare_processes": False}


def policy_with(**changes):
    return Policy(**BASE_POLICY | changes)


def local_client(**policy):
    """Return a client that has a `local` cluster of its own."""
    return Client(choose_cluster("local", policy_with(**policy)))


def with_policy(policy=None, limits=None):
    """Return the command line, with waits that a test can afford and sizes that it can reach."""
    script = f"""
from cartwheel.model import limits
limits.LIMITS = limits.Limits(**{limits or {}})
from cartwheel.cli import main
main(prog_name="cartwheel", obj=limits.Policy(**{BASE_POLICY | (policy or {})}))
"""
    return [sys.executable, "-P", "-c", script]


def cartwheel_command(*arguments, policy=None, **options):
    """Run the command in a new process, and check that it shows no traceback of Cartwheel's."""
    command = [*with_policy(policy), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert_no_traceback_of_ours(done.stderr)
    return done


def invoke(*arguments, input=None, cwd=".", policy=None):
    """Do as `cartwheel_command` does, but in this process, which saves importing Cartwheel again.

    Use it unless the test is about the process: its signals, descriptors, start or exit.
    """
    with contextlib.chdir(cwd):
        result = CliRunner().invoke(
            main,
            list(map(str, arguments)),
            input,
            catch_exceptions=False,
            prog_name="cartwheel",
            obj=policy_with(**policy or {}),
        )
    assert_no_traceback_of_ours(result.stderr)
    return subprocess.CompletedProcess(arguments, result.exit_code, result.stdout, result.stderr)


def assert_no_traceback_of_ours(stderr):
    frames = [line for line in stderr.splitlines() if "File " in line]
    assert "cartwheel/" not in "".join(frames)
