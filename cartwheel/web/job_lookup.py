"""Finds the job that an address names."""

import re

from flask import abort

from cartwheel.client.cluster import Cluster
from cartwheel.model.job.request import JOB_ID
from cartwheel.model.reporting.queries import JobView


def view_of(cluster: Cluster, job: str) -> JobView:
    if not re.fullmatch(JOB_ID, job):
        abort(404, "There is no such job.")
    with cluster.master(job) as master:
        return master.view(job)
