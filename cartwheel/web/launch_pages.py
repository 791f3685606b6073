"""The published plugins, and the form that launches one."""

import shutil

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from cartwheel.client.cluster import Cluster
from cartwheel.model.errors import CartwheelError
from cartwheel.model.job.options import JobOptions
from cartwheel.model.limits import LIMITS
from cartwheel.web import forms
from cartwheel.web.job_lookup import view_of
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
            folder = submitter.new_upload_folder()
            filled = forms.FilledForm(request.form, request.files, folder, errors)
            inputs = filled.inputs(plugin.description)
            keywords = filled.keywords(plugin.description)
            try:
                if not errors:
                    job = submitter.submit(plugin, inputs, keywords, str(folder))
                    return redirect(url_for("jobs.job", job=job), 303)
            except CartwheelError as error:
                errors[""] = str(error)
            shutil.rmtree(folder, ignore_errors=True)
        page = render_template(
            "launch.html",
            plugin=plugin,
            values=request.form,
            errors=errors,
            forms=forms,
            defaults=JobOptions(name=plugin.name),
            limits=LIMITS,
        )
        return page, 422 if errors else 200

    @pages.post("/jobs/<job>/again")
    def again(job: str) -> ResponseReturnValue:
        return redirect(
            url_for("jobs.job", job=submitter.run_again(view_of(cluster, job).history)), 303
        )

    return pages
