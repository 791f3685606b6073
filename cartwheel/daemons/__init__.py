"""The master and the worker as long-running processes, wired to a way of finding each other."""

from cartwheel.daemons.master import run_master as run_master
from cartwheel.daemons.worker import run_worker as run_worker
