"""The environment variables that keep a task's libraries within what it has reserved."""

from collections.abc import Sequence

from cartwheel.model.execution.tasks import Assignment, StageTask

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
# Each library reads its own, when it is loaded. pyarrow and PyTorch read the first.
_THREAD_POOLS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)


def variables_for(assignment: Assignment, workers_gpus: Sequence[str] | None) -> dict[str, str]:
    """The job's own `--env` wins, except over the GPUs of a step that states how many it needs."""
    reservation = assignment.reservation
    variables = {}
    if isinstance(assignment.task, StageTask):
        variables = dict.fromkeys(_THREAD_POOLS, str(reservation.needs.cpus))
    if workers_gpus is not None:
        variables[VISIBLE_GPUS] = ",".join(workers_gpus)
    given = assignment.environment.env
    if _THREAD_POOLS[0] in given:  # which is how people size them all
        variables |= dict.fromkeys(variables.keys() & _THREAD_POOLS, given[_THREAD_POOLS[0]])
    variables = {name: value for name, value in variables.items() if name not in given}
    if reservation.needs.gpus is not None:
        variables[VISIBLE_GPUS] = ",".join(reservation.gpu_ids)
    return variables
