"""One job in a list of jobs. A client imports this before it starts its cluster, so it is light."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cartwheel.model.wire import message

if TYPE_CHECKING:
    from cartwheel.model.reporting.report import Progress, Status


@message
class JobLine:
    """A resumed job has the time of its latest resume, and all its time under way."""

    job_id: str
    name: str
    status: Status
    submitted: float
    duration: float
    progress: Progress | None = None
