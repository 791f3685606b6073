"""The published plugins, and the form that launches one."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from flask import Blueprint, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import RequestEntityTooLarge

from cartwheel.client.cluster import Cluster
from cartwheel.client.console.text import size
from cartwheel.client.registry import described_again
from cartwheel.common.discovery.consul_access import ConsulUnavailable
from cartwheel.common.net.rpc import MasterUnreachable
from cartwheel.model.errors import CartwheelError, InvalidRequest
from cartwheel.model.job.options import JobOptions
from cartwheel.model.limits import LIMITS
from cartwheel.model.reporting.registry import PluginVersion
from cartwheel.web import docstrings, forms
from cartwheel.web.forms import LaunchForm
from cartwheel.web.job_lookup import view_of
from cartwheel.web.one_time_keys import OneTimeKeys, new_key
from cartwheel.web.option_fields import as_shown
from cartwheel.web.submitter import Submitter

# Enough for a form to take, and say so, several times as many files as a job may have
_FORM_PARTS = 5 * LIMITS.upload_files


class _Trouble(NamedTuple):
    """Why a form started no job. `details` are for whoever runs the cluster."""

    sentence: str
    details: str = ""


class _ShownPlugins:
    """Remembers each version whose form was shown, so as to show it again without a master."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._shown: dict[str, PluginVersion] = {}

    def find(self, name: str) -> PluginVersion:
        with self._cluster.master() as master:
            plugin = master.find_plugin(name)
        exact = f"{plugin.name}@{plugin.version}"
        if exact in self._shown:
            plugin = replace(plugin, description=self._shown[exact].description)
        is_vague = any(option.defaults is None for option in plugin.description.options)
        if is_vague and self._cluster.can_detach:
            with suppress(CartwheelError):  # With no worker up, what was stored must do.
                plugin = described_again(plugin, self._cluster)
        self._shown[exact] = plugin
        return plugin

    def as_last_shown(self, name: str) -> PluginVersion:
        return self._shown.get(name) or self.find(name)


def blueprint(cluster: Cluster, submitter: Submitter) -> Blueprint:
    pages = Blueprint("launch", __name__)
    pages.record_once(lambda state: state.app.config.update(MAX_FORM_PARTS=_FORM_PARTS))
    pages.add_app_template_global(new_key, "one_time_key")
    pages.context_processor(lambda: {"can_launch": cluster.can_detach, "docstrings": docstrings})
    shown = _ShownPlugins(cluster)
    keys = OneTimeKeys()

    @pages.app_template_filter()
    def as_given(value: object) -> str:
        """Show an upload, among a job's inputs or options, by the name that it came with."""
        upload = submitter.uploads.named_by(value) if isinstance(value, str) else None
        return upload.name if upload else as_shown(value)

    @pages.get("/launch")
    def plugins() -> str:
        with cluster.master() as master:
            return render_template("plugins.html", plugins=master.plugins())

    @pages.get("/launch/<name>")
    def form(name: str) -> str:
        try:
            plugin = shown.find(name)
        except InvalidRequest:
            with cluster.master() as master:
                if all(one.name != name.lower().partition("@")[0] for one in master.plugins()):
                    abort(404, f"There is nothing called {name} to launch.")
            raise
        filled = LaunchForm(plugin.description, submitter.uploads)
        if job := request.args.get("from"):
            earlier = view_of(cluster, job).history.request
            if earlier.origin.plugin != plugin.name or not submitter.is_from_a_form(earlier):
                abort(404, "That job was not started with this form.")
            filled.fill_from_job(earlier)
        return _form_page(plugin, filled, earlier_job=job)

    @pages.post("/launch/<name>")
    def launch(name: str) -> ResponseReturnValue:
        with keys.submission(request) as submission:
            if submission.job:
                return _to_page_of(submission.job)
            plugin = shown.as_last_shown(name)
            filled = LaunchForm(plugin.description, submitter.uploads)
            filled.fill_from_post(request.form, request.files)
            inputs, keywords = filled.job()
            if filled.errors:
                trouble = _Trouble("The job has not started. Mend what is marked below.")
                return _form_page(plugin, filled, trouble), 422
            try:
                with cluster.master() as master:
                    if master.is_withdrawn(exact := f"{plugin.name}@{plugin.version}"):
                        return after_withdrawal(plugin, filled), 422
                    master.find_plugin(exact)  # to cache its wheels again
                folder = str(submitter.uploads.folder)
                submission.job = submitter.submit(plugin, inputs, keywords, folder)
            except (MasterUnreachable, ConsulUnavailable) as error:
                sentence = "The cluster cannot take the job just now. Press Run again in a while."
                return _form_page(plugin, filled, _Trouble(sentence, str(error))), 503
            except CartwheelError as error:
                sentence = "The job was refused. Show the details to whoever runs the cluster."
                return _form_page(plugin, filled, _Trouble(sentence, str(error))), 422
            return _to_page_of(submission.job)

    def after_withdrawal(plugin: PluginVersion, filled: LaunchForm) -> str:
        """Move what was filled in to the form of the latest version, if one is left."""
        sentence = (
            f"The job has not started, since {plugin.name}@{plugin.version} has been withdrawn."
        )
        with suppress(InvalidRequest):
            plugin = shown.find(plugin.name)
            filled = filled.moved_to(plugin.description)
            sentence += f" This is the form of version {plugin.version}: check it, and press Run."
        return _form_page(plugin, filled, _Trouble(sentence))

    @pages.post("/jobs/<job>/again")
    def again(job: str) -> ResponseReturnValue:
        with keys.submission(request) as submission:
            submission.job = submission.job or submitter.run_again(view_of(cluster, job).history)
            return _to_page_of(submission.job)

    @pages.errorhandler(RequestEntityTooLarge)
    def too_large(error: RequestEntityTooLarge) -> ResponseReturnValue:
        message = (
            f"A form may send {LIMITS.upload_files:,} files, of {size(LIMITS.upload_bytes)} in "
            "all, and no very long text. Go back, and send less. Many files can go as one zip file."
        )
        return render_template("error.html", title="That is too much", message=message), 413

    return pages


def _to_page_of(job: str) -> ResponseReturnValue:
    return redirect(url_for("jobs.job", job=job), 303)


def _form_page(
    plugin: PluginVersion,
    filled: LaunchForm,
    trouble: _Trouble | None = None,
    earlier_job: str | None = None,
) -> str:
    return render_template(
        "launch.html",
        plugin=plugin,
        form=filled,
        trouble=trouble,
        earlier_job=earlier_job,
        forms=forms,
        defaults=JobOptions(name=plugin.name),
        limits=LIMITS,
    )
