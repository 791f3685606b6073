"""The file that `--report` names."""

import json
import os
from pathlib import Path

from cartwheel.cluster.folders import write_whole
from cartwheel.model.failures import CartwheelError, Refused
from cartwheel.model.report import Report

_FIELDS = {"job_id", "status", "counters"}


class ReportFile:
    def __init__(self, path: str, output: str | None) -> None:
        """Raises Refused now for what would go wrong, or lose a file, after the job."""
        self._path = Path(path).expanduser()
        self._is_stream = self._path.is_char_device() or self._path.is_fifo()
        if self._is_stream:
            return
        self._path = Path(os.path.realpath(self._path))
        if output and self._path.is_relative_to(os.path.realpath(os.path.expanduser(output))):
            raise Refused(f"the report {path} would be written over or into the output. Move it")
        if not (self._path.parent.is_dir() and os.access(self._path.parent, os.W_OK)):
            raise Refused(f"cannot write the report {path}. Check that its folder exists")
        if self._path.exists() and not self._is_replaceable():
            raise Refused(f"{path} exists and is not a report. Choose another file for the report")

    def _is_replaceable(self) -> bool:
        try:
            with self._path.open("rb") as file:
                data = file.read(1 << 26)
            return not data or json.loads(data).keys() >= _FIELDS
        except (OSError, ValueError, AttributeError, RecursionError):
            return False

    def write(self, report: Report, skipped: tuple[str, ...]) -> None:
        text = json.dumps(report.as_json() | {"skipped": skipped}, indent=1) + "\n"
        try:
            if self._is_stream:
                self._path.write_text(text)
            else:
                write_whole(self._path, text.encode())
        except OSError as error:
            raise CartwheelError(
                f"cannot write the report {self._path} ({error.strerror})"
            ) from None
