"""What the tests of `--reuse` share."""

import json
import os
from pathlib import Path


def reused(summary):
    """Return "all", "some" or "none" for each stage."""
    return [
        "all" if stage["reused"] == stage["tasks"] else "some" if stage["reused"] else "none"
        for stage in summary.stats["stages"]
    ]


def reasons(summary):
    return [stage["why_not_reused"] for stage in summary.stats["stages"]]


def answer_of(summary):
    """Return all that must be the same as in a fresh run."""
    rejects = Path(summary.rejects).read_text().splitlines() if summary.rejects else []
    return list(summary.results()), summary.counters, list(map(json.loads, rejects))


def write_stealthily(name, text):
    """Write a file, unless it has that text. One that exists keeps its inode and its mtime."""
    path = Path(name)
    before = path.stat() if path.exists() else None
    if before and path.read_text() == text:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    if before:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def kept_files(folder, pattern="*"):
    return sorted(Path(folder).glob(f"**/{'[0-9a-f]' * 32}/{pattern}"))
