"""The tables that `jobs` and `status` print."""

from collections.abc import Sequence

from cartwheel.client.console import text
from cartwheel.client.console.text import printable
from cartwheel.model.reporting.job_line import JobLine
from cartwheel.model.reporting.queries import ClusterStatus


def show_jobs(lines: Sequence[JobLine]) -> None:
    rows = [("JOB", "STATUS", "SUBMITTED", "TIME", "NAME")]
    for line in lines:
        status: str = line.status
        if line.progress and line.progress.stages:
            status += f" {line.progress.amount}"
        submitted = text.moment(line.submitted)
        rows.append((line.job_id, status, submitted, text.duration(line.duration), line.name))
    show_table(rows)


def show_status(cluster: str, status: ClusterStatus) -> None:
    print(f"{cluster}: {status.running_jobs:,} running, {status.queued_jobs:,} queued\n")
    rows = [("WORKER", "HEALTH", "BUSY", "MEMORY", "GPUS", "DISK FREE", "PYTHONS", "ADDRESS")]
    for worker in status.workers:
        busy = f"{worker.busy_slots} of {worker.slots}"
        room = (text.size(worker.memory), str(len(worker.gpus)), text.size(worker.disk_free))
        pythons = ", ".join(worker.pythons)
        rows.append((worker.name, worker.health, busy, *room, pythons, worker.address))
    show_table(rows)
    for lost in status.lost_workers:
        print(
            printable(
                f"The worker {lost.name} at {lost.address} was lost at {text.moment(lost.at)}"
            )
        )
    for address, problem in status.problems.items():
        print(printable(f"The worker at {address} cannot be used: {problem}"))


def show_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    cells = [[" ".join(printable(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())
