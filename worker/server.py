"""Builds a worker from its settings, and serves it."""

from cartwheel.worker.service import WorkerSettings as WorkerSettings
from cartwheel.worker.service import serving_worker as serving_worker
