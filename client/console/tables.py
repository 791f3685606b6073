"""The tables that `jobs` and `status` print."""

from collections.abc import Sequence

from cartwheel.client.console import text
from cartwheel.client.console.text import printable
from cartwheel.model.reporting.queries import ClusterStatus, JobLine


def show_jobs(lines: Sequence[JobLine]) -> None:
    rows = [("JOB", "STATUS", "SUBMITTED", "TIME", "NAME")]
    for line in lines:
        progress = (
            f" {line.progress.fraction:.0%}" if line.progress and line.progress.stages else ""
        )
        times = text.moment(line.submitted), text.duration(line.duration)
        rows.append((line.job_id, line.status + progress, *times, line.name))
    _show(rows)


def show_status(cluster: str, status: ClusterStatus) -> None:
    print(f"{cluster}: {status.running_jobs:,} running, {status.queued_jobs:,} queued\n")
    rows = [("WORKER", "HEALTH", "BUSY", "DISK FREE", "PYTHONS", "ADDRESS")]
    for worker in status.workers:
        load = f"{worker.busy_slots} of {worker.slots}", text.size(worker.disk_free)
        rows.append((worker.name, worker.health, *load, ", ".join(worker.pythons), worker.address))
    _show(rows)
    for address, problem in status.problems.items():
        print(printable(f"The worker at {address} cannot be used: {problem}"))


def _show(rows: Sequence[Sequence[str]]) -> None:
    cells = [[" ".join(printable(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
