"""A clock that stands still between a job's end and its resume."""

from bisect import bisect_right
from itertools import accumulate

from cartwheel.model.reporting.history import JobHistory
from cartwheel.model.reporting.job_events import Resumed


class JobClock:
    def __init__(self, history: JobHistory) -> None:
        resumes = [event for event in history.events if isinstance(event, Resumed)]
        self._resumed = [resume.at for resume in resumes]
        self._idle_s = [0, *accumulate(resume.at - resume.ended for resume in resumes)]

    def reading(self, at: float) -> float:
        """Return that time, less all the time for which the job had lain idle by then."""
        return at - self._idle_s[bisect_right(self._resumed, at)]
