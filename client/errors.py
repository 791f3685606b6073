"""The ways in which a client can stop following a job before it has the job's report."""

from cartwheel.model.errors import CartwheelError
from cartwheel.model.reporting.report import Report


class MasterLost(CartwheelError):
    """The client has given up on finding a master, but the job may still go on."""


class Interrupted(KeyboardInterrupt):
    """The user pressed Ctrl-C, and `report` says how the job then ended."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report
