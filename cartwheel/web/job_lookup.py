"""Finds the job that an address names."""

from cartwheel.client.cluster import Cluster
from cartwheel.model.reporting.queries import JobView


def view_of(cluster: Cluster, job: str) -> JobView:
    """Raises NoSuchJob, which every page answers with 404."""
    with cluster.master(job) as master:
        return master.view(job)
