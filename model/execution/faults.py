"""What failed a job, in parts from which a page can tell someone who reads no tracebacks."""

from typing import Literal

from cartwheel.model.wire import stored_message

FaultKind = Literal[
    # An input is not in the job's encoding, is a spreadsheet's own file, or cannot be parsed.
    "encoding",
    "workbook",
    "unreadable",
    # The plugin's own code raised an exception, whose message is meant for its user.
    "objection",
    # Its code, or what that called, failed in a way that it did not expect.
    "error",
    # The result does not fit its format, or cannot be partitioned as was asked.
    "format",
    "partitions",
    # With `--skip-bad`, every record of an input was bad.
    "no good record",
    # A task's process died each time, or else the cluster let the job down.
    "crash",
    "cluster",
]


@stored_message("Fault")
class Fault:
    """`place` and `record` are the input that was being read, if any. `said` is a sentence."""

    kind: FaultKind
    said: str = ""
    place: str = ""
    record: str = ""
