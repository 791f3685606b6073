"""The published plugins, and the form that launches one."""

import shutil

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from cartwheel.client.cluster import Cluster
from cartwheel.model.errors import CartwheelError
from cartwheel.model.job.options import JobOptions
from cartwheel.model.limits import LIMITS
from cartwheel.web.forms import (
    FORMATS,
    JOB_FIELDS,
    PRESELECTED_FORMAT,
    FilledForm,
    choices_of,
    prefilled,
)
from cartwheel.web.submitter import Submitter


def blueprint(cluster: Cluster, submitter: Submitter) -> Blueprint:
    pages = Blueprint("launch", __name__)

    @pages.get("/launch")
    def plugins() -> str:
        with cluster.master() as master:
            return render_template("plugins.html", plugins=master.plugins())

    @pages.route("/launch/<name>", methods=["GET", "POST"])
    def form(name: str) -> ResponseReturnValue:
        with cluster.master() as master:
            plugin = master.find_plugin(name)
        errors: dict[str, str] = {}
        if request.method == "POST":
            filled = FilledForm(request.form, request.files, submitter.new_upload_folder(), errors)
            inputs = filled.inputs(plugin.description)
            keywords = filled.keywords(plugin.description)
            try:
                if not errors:
                    job = submitter.submit(plugin, inputs, keywords, str(filled.folder))
                    return redirect(url_for("jobs.job", job=job), 303)
            except CartwheelError as error:
                errors[""] = str(error)
            shutil.rmtree(filled.folder, ignore_errors=True)
        page = render_template(
            "launch.html",
            plugin=plugin,
            values=request.form,
            errors=errors,
            formats=FORMATS,
            default_format=PRESELECTED_FORMAT,
            job_fields=JOB_FIELDS,
            defaults=JobOptions(name=plugin.name),
            choices_of=choices_of,
            prefilled=prefilled,
            file_limit=LIMITS.upload_files,
            upload_limit=LIMITS.upload_bytes,
        )
        return page, 422 if errors else 200

    return pages
