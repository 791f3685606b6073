"""The published plugins, and the form that launches one."""

import shutil

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from cartwheel.client.cluster import Cluster
from cartwheel.model.errors import CartwheelError
from cartwheel.model.limits import LIMITS
from cartwheel.web.forms import FORMATS, Filled, choices_of, prefilled
from cartwheel.web.submitter import Launcher


def blueprint(cluster: Cluster, launcher: Launcher) -> Blueprint:
    pages = Blueprint("launch", __name__)

    @pages.get("/launch")
    def plugins() -> str:
        with cluster.session() as session:
            return render_template("plugins.html", plugins=session.plugins())

    @pages.route("/launch/<name>", methods=["GET", "POST"])
    def form(name: str) -> ResponseReturnValue:
        with cluster.session() as session:
            plugin = session.find_plugin(name)
        errors: dict[str, str] = {}
        if request.method == "POST":
            filled = Filled(request.form, request.files, launcher.new_upload_folder(), errors)
            inputs, options = filled.inputs(plugin.description), filled.options(plugin.description)
            try:
                if not errors:
                    job = launcher.launch(plugin, inputs, options, str(filled.folder))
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
            choices_of=choices_of,
            prefilled=prefilled,
            file_limit=LIMITS.upload_files,
            upload_limit=LIMITS.upload_bytes,
        )
        return page, 422 if errors else 200

    return pages
