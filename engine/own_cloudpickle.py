"""cloudpickle under a name of ours, so that a job may depend on any version of the real one.

In a job's venv, the worker puts cloudpickle's one source file in this file's place.
"""

import cloudpickle.cloudpickle as _original

exec(_original.__loader__.get_code(_original.__name__))
