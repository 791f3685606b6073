"""Starts jobs for the UI, and keeps their uploads and results."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cartwheel.client.cluster import Cluster
from cartwheel.client.job_runner import JobRunner
from cartwheel.client.request.checks import Options
from cartwheel.common.home import own_folder
from cartwheel.common.storage.local_files import private_folder
from cartwheel.model.errors import CartwheelError, InvalidRequest
from cartwheel.model.execution.plan import Description
from cartwheel.model.limits import LIMITS
from cartwheel.model.redaction import HIDDEN
from cartwheel.model.reporting.history import JobHistory
from cartwheel.model.reporting.registry import PluginVersion


class Launcher:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, folder = cluster, own_folder(None, "ui")
        self._uploads, self._results = (private_folder(folder / n) for n in ("uploads", "results"))
        self._awaited: set[str] = set()

    def new_upload_folder(self) -> Path:
        for old in self._uploads.iterdir():
            with suppress(OSError):
                if time.time() - old.stat().st_mtime > LIMITS.uploads_kept_s:
                    shutil.rmtree(old)
        return Path(tempfile.mkdtemp(prefix="", dir=self._uploads))

    def launch(
        self,
        plugin: PluginVersion,
        inputs: Mapping[str, Sequence[str]],
        options: Options,
        folder: str,
    ) -> str:
        """Its output is a new folder, so no job from here replaces anything."""
        output = self._results / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        options = options | {"output": output, "detach": True}
        summary = JobRunner(lambda: self._cluster, options).submit(plugin, inputs, folder)
        assert summary.job_id is not None
        if summary._report.needs_client:
            self.fetch_output(summary.job_id)
        return summary.job_id

    def run_again(self, history: JobHistory) -> str:
        """The same code and side files, on its inputs as they are now."""
        if obstacle := obstacle_to_running_again(history):
            raise InvalidRequest(obstacle)
        request, origin = history.request, history.request.origin
        plugin = PluginVersion(
            origin.plugin or request.name,
            origin.version,
            0,
            Description("", (), ()),
            request.environment,
        )
        options: Options = {
            "name": request.name,
            "params": request.params,
            "format": "tsv" if request.format == "pairs" else request.suffix,
            "encoding": request.encoding,
            "maps": request.maps,
            "reducers": request.reducers,
            "max_tasks": request.max_tasks,
            "memory": request.memory,
            "skip_bad": request.skip_bad,
            "task_timeout": request.task_timeout,
        }
        return self.launch(
            replace(plugin, side_files=request.side_files), origin.inputs, options, origin.folder
        )

    def fetch_output(self, job: str) -> None:
        def wait() -> None:
            with suppress(CartwheelError):  # its page says how it ended
                JobRunner(lambda: self._cluster, {}).wait(job, takes_pairs=False)
            self._awaited.discard(job)

        if job not in self._awaited:
            self._awaited.add(job)
            threading.Thread(target=wait, daemon=True).start()

    def is_own(self, history: JobHistory) -> bool:
        destination = history.request.destination
        return destination is not None and Path(destination.path).parent == self._results.resolve()


def obstacle_to_running_again(history: JobHistory) -> str | None:
    request = history.request
    inputs = [text for given in request.origin.inputs.values() for text in given]
    if request.environment.env or HIDDEN in str([inputs, request.params]):
        return "it was given --env values or credentials, which are not kept. Submit it yourself"
    if history.had_stream:
        return "its input was a stream, which is not kept"
    return None
