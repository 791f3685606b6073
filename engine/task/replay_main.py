"""The task process of `cartwheel replay`. Its arguments are DESCRIPTOR [pdb].

It has the user's terminal, takes one assignment over that socket, and answers with its outcome.
"""

import faulthandler
import os
import pdb
import socket
import sys
from contextlib import ExitStack, closing

from cartwheel.engine.errors import NotStarted
from cartwheel.engine.progress import Meter
from cartwheel.engine.redaction import hide_in_printing, set_secrets
from cartwheel.engine.task.execute import execute, failure_of
from cartwheel.engine.task.read_only import ReadOnlyFolder, mount_read_only
from cartwheel.model import wire
from cartwheel.model.execution.failures import Outcome
from cartwheel.model.execution.task_protocol import LocalAssignment
from cartwheel.model.job.inputs import Block
from cartwheel.model.job.request import SIDE_FILES


def main() -> None:
    control, debugs = socket.socket(fileno=int(sys.argv[1])), "pdb" in sys.argv[2:]
    del sys.argv[1:]
    faulthandler.enable(all_threads=False)
    local = wire.receive(control, LocalAssignment)

    def fetch(block: Block) -> bytes:
        control.sendall(wire.frame(block))
        return wire.receive(control, bytes)

    outcome: Outcome
    with ExitStack() as stack:
        if env := local.assignment.environment.env:
            set_secrets(env.values())
            hide_in_printing(until=stack)
        if os.path.exists(SIDE_FILES):
            mount_read_only(SIDE_FILES)
            stack.enter_context(closing(ReadOnlyFolder(SIDE_FILES)))
        try:
            outcome = execute(local, Meter(), fetch)
        except BaseException as error:
            outcome = failure_of(error, local.assignment.environment.plugin)
            if debugs:
                print(outcome.message, file=sys.stderr, flush=True)
                cause = error.__cause__ if isinstance(error, NotStarted) else error
                pdb.post_mortem((cause or error).__traceback__)
    control.sendall(wire.frame(outcome))


if __name__ == "__main__":
    main()
