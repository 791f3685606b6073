"""What a job was submitted with, checked against the world as it is now."""

import os
from dataclasses import fields, replace

from cartwheel.client.inputs.listing import InputLister, as_named_from
from cartwheel.client.request.checks import Options, check_detach
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.inputs import LocalFiles
from cartwheel.model.job.request import Arguments, JobRequest
from cartwheel.model.reporting.queries import JobDetails


def resumable_request(job: str, details: JobDetails) -> JobRequest:
    if details.report is None or details.report.status == "succeeded":
        state = "has succeeded" if details.report else "is still running"
        raise InvalidRequest(f"job {job} {state}, so there is nothing to resume")
    if details.request is None:
        raise InvalidRequest(
            f"job {job} ended more than a day ago, and cannot be resumed. Submit it anew"
        )
    return details.request


def plugin_of(request: JobRequest) -> str:
    if request.origin.plugin is None:
        raise InvalidRequest(
            "the job's plugin was not a file. Name it, as in resume(job, plugin=...)"
        )
    if request.origin.version:
        return f"{request.origin.plugin}@latest"
    return os.path.join(request.origin.folder, os.path.expanduser(request.origin.plugin))


def arguments_of(earlier: JobRequest, options: Options, lister: InputLister) -> Arguments:
    """Copies of streams are the job's own, and cannot have changed."""
    copies = {file.source: file.path for file in earlier.files() if not file.version}
    for name, given in earlier.origin.inputs.items():
        places = (
            as_named_from(earlier.origin.folder, text) for text in given if text not in copies
        )
        now = {(f.path, f.version): f for f in lister.files_of(places)}
        then = {(f.path, f.version): f for f in earlier.inputs[name] if f.version}
        for key in sorted(now.keys() ^ then.keys()):
            if key[1]:
                raise InvalidRequest(
                    f"the job cannot be resumed: its input {(then.get(key) or now[key]).source} "
                    "has been changed, added or removed since. Submit it anew"
                )
    seen, count = lister.local_files(), len(copies)
    local_files = LocalFiles(
        seen.machine,
        (*seen.paths, *copies.values()),
        seen.versions + ("",) * count,
        seen.devices + (0,) * count,
    )
    arguments = Arguments(
        **{field.name: getattr(earlier, field.name) for field in fields(Arguments)}
    )
    destination = earlier.destination
    if destination is not None and options.get("overwrite"):
        destination = replace(destination, overwrite=True)
    checked = earlier.options.updated(options)
    return replace(
        arguments,
        local_files=local_files,
        destination=destination,
        options=checked,
        skip_bad=checked.skip_bad,
        task_timeout=checked.task_timeout,
        is_detached=check_detach(options, destination),
    )
