"""Starts jobs for the UI, and keeps their uploads and results."""

import os
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from cartwheel.client.cluster import Cluster
from cartwheel.client.job_runner import JobRunner
from cartwheel.client.request.keywords import Inputs, SubmitKeywords
from cartwheel.common.home import own_folder
from cartwheel.common.storage.local_files import private_folder
from cartwheel.model.errors import CartwheelError, InvalidRequest
from cartwheel.model.execution.plan import Description
from cartwheel.model.job.formats import DEFAULT_FORMAT, PAIRS
from cartwheel.model.job.request import SOLE_INPUT, JobRequest, Origin
from cartwheel.model.redaction import Secrets
from cartwheel.model.reporting.history import JobHistory
from cartwheel.model.reporting.registry import PluginVersion
from cartwheel.web.uploads import DAYS_KEPT, Uploads

# A folder of these would download as a zip of parts, where people expect one file.
_WANTED_WHOLE = ("json", "xlsx")


class Submitter:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.uploads = Uploads(own_folder(None, "ui") / "uploads")
        self._results = private_folder(own_folder(None, "ui") / "results")
        self._jobs_being_fetched: set[str] = set()

    def submit(
        self, plugin: PluginVersion, inputs: Inputs, keywords: SubmitKeywords, folder: str
    ) -> str:
        """Start a detached job, and return its id. Its output is new, and replaces nothing."""
        output = self._results / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        # A flow may have several outputs, which need a folder.
        may_be_one = plugin.description.inputs == (SOLE_INPUT,) and not keywords.get("part_rows")
        if keywords.get("format") in _WANTED_WHOLE and may_be_one:
            output = output.with_suffix(f".{keywords['format']}")
        runner = JobRunner(lambda: self._cluster, keywords | {"output": output, "detach": True})
        job = runner.submit(plugin, inputs, folder).job_id
        assert job is not None
        if runner.job_needs_client:
            self.fetch_output(job)
        return job

    def run_again(self, history: JobHistory) -> str:
        """Run a past job's code, with its options and side files, on its inputs as they are now."""
        if obstacle := self.obstacle_to_running_again(history):
            raise InvalidRequest(f"the job cannot be run again: {obstacle}")
        request = history.request
        origin = request.origin
        self.uploads.renew_inputs(origin)
        self.uploads.renew(filter(None, map(self.uploads.named_by, request.side_files)))
        if origin.version:
            with self._cluster.master() as master:
                master.find_plugin(f"{origin.plugin}@{origin.version}")  # to cache its wheels again
        wrote_a_file = request.destination and not request.destination.is_folder
        plugin = PluginVersion(
            name=origin.plugin or request.name,
            version=origin.version,
            at=0,
            description=Description("", (SOLE_INPUT,) if wrote_a_file else (), ()),
            environment=request.environment,
            side_files=request.side_files,
        )
        # Keep the name and format that it had. Their defaults came from its path and its output.
        format = DEFAULT_FORMAT.name if request.format == PAIRS.name else request.suffix
        options = replace(request.options, name=request.name, format=format)
        keywords = cast(SubmitKeywords, vars(options) | {"params": request.params})
        return self.submit(plugin, origin.inputs, keywords, origin.folder)

    def fetch_output(self, job: str) -> None:
        """Take the job's output in the background, when the cluster cannot reach this disk."""

        def wait() -> None:
            with suppress(CartwheelError):  # The job's page says how it ended.
                JobRunner(lambda: self._cluster, {}).wait(job, takes_pairs=False)
            self._jobs_being_fetched.discard(job)

        if job not in self._jobs_being_fetched:
            self._jobs_being_fetched.add(job)
            threading.Thread(target=wait, daemon=True).start()

    def has_submitted(self, history: JobHistory) -> bool:
        destination = history.request.destination
        return destination is not None and Path(destination.path).parent == self._results.resolve()

    def is_from_a_form(self, request: JobRequest) -> bool:
        return bool(request.origin.version) and Path(request.origin.folder) == self.uploads.folder

    def can_reopen(self, history: JobHistory) -> bool:
        """Return whether the job came from a form that can be shown again, filled in as it was."""
        has_form = self._cluster.can_detach and self.is_from_a_form(history.request)
        return has_form and not self._is_withdrawn(history.request.origin)

    def obstacle_to_running_again(self, history: JobHistory) -> str | None:
        request = history.request
        origin = request.origin
        if not self._cluster.can_detach:
            return f"this page cannot start jobs on {self._cluster.name}"
        if request.environment.env:
            return "it was given environment variables, whose values are not kept"
        given = (*origin.inputs.values(), *request.params.values())
        texts = (text for one in given for text in (one if isinstance(one, tuple) else [one]))
        if any(Secrets.is_masked_url(str(text)) for text in texts):
            return "part of an address that it was given may be a password, and so was not kept"
        if history.had_stream:
            return "its input was a stream, which is not kept"
        if self.uploads.have_inputs_expired(origin):
            return (
                f"its uploads have been deleted, as all are {DAYS_KEPT} days after their last use"
            )
        if self._is_withdrawn(origin):
            return f"its plugin, {origin.plugin}@{origin.version}, has been withdrawn"
        return None

    def _is_withdrawn(self, origin: Origin) -> bool:
        if not origin.version:
            return False
        with self._cluster.master() as master:
            return master.is_withdrawn(f"{origin.plugin}@{origin.version}")
