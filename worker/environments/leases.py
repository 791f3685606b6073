"""Each job's hold on its venv: taken by its first attempt here, and kept until the job ends."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from cartwheel.model.job.environment import JobEnvironment
from cartwheel.worker.environments.venvs import Venv, Venvs


class JobVenvs:
    def __init__(self, venvs: Venvs) -> None:
        self._venvs = venvs
        self._holds: dict[str, tuple[asyncio.Future[Venv], ExitStack]] = {}
        self._environment: dict[str, JobEnvironment] = {}
        # Threads of their own, so that long installs do not hold up the serving of runs.
        self._installers = ThreadPoolExecutor()

    async def of(self, job: str, environment: JobEnvironment) -> Venv:
        if self._environment.get(job) != environment:  # it may have been resumed with other code
            self.release(job)
            self._environment[job] = environment
            stack, loop = ExitStack(), asyncio.get_running_loop()
            using = self._venvs.use(environment, job)
            self._holds[job] = (
                loop.run_in_executor(self._installers, stack.enter_context, using),
                stack,
            )
        try:
            return await asyncio.shield(self._holds[job][0])  # other attempts wait for it too
        except Exception:
            self.release(job)  # so that the next attempt tries afresh
            raise

    def release(self, job: str) -> None:
        self._environment.pop(job, None)
        if hold := self._holds.pop(job, None):
            installing, stack = hold
            installing.add_done_callback(lambda done: None if done.exception() else stack.close())
