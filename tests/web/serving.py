"""Starts `cartwheel ui` as its users do."""

import subprocess
from contextlib import contextmanager

from tests.support.commands import CARTWHEEL
from tests.support.processes import started


@contextmanager
def link_of_ui(cluster, *flags):
    command = [*CARTWHEEL, "ui", f"--cluster={cluster.url}", *flags]
    with started(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as ui:
        yield ui.stdout.readline().strip()
        ui.terminate()
        assert "Traceback" not in ui.stderr.read()
