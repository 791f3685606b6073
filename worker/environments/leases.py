"""Holds each job's venv, from its first attempt on this worker until the job ends."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

from cartwheel.model.job.environment import JobEnvironment
from cartwheel.worker.environments.venvs import Venv, Venvs


class _Hold(NamedTuple):
    environment: JobEnvironment
    venv: asyncio.Future[Venv]
    layers: ExitStack


class JobVenvs:
    def __init__(self, venvs: Venvs) -> None:
        self._venvs = venvs
        self._holds: dict[str, _Hold] = {}
        # Installs have their own threads, so that long ones do not hold up the serving of runs.
        self._installers = ThreadPoolExecutor()

    async def of(self, job: str, environment: JobEnvironment) -> Venv:
        hold = self._holds.get(job)
        if hold is None or hold.environment != environment:  # a resume may bring other code
            self.release(job)
            layers = ExitStack()
            venv = asyncio.get_running_loop().run_in_executor(
                self._installers, layers.enter_context, self._venvs.use(environment, job)
            )
            hold = self._holds[job] = _Hold(environment, venv, layers)
        try:
            return await asyncio.shield(hold.venv)  # other attempts wait for it too
        except Exception:
            self.release(job)  # so that the next attempt tries afresh
            raise

    def release(self, job: str) -> None:
        if hold := self._holds.pop(job, None):
            hold.venv.add_done_callback(
                lambda done: None if done.exception() else self._close(hold)
            )

    def _close(self, hold: _Hold) -> None:
        if hold.environment.side_pieces:  # Unlinking very many would hold up the heartbeats.
            self._installers.submit(hold.layers.close)
        else:
            hold.layers.close()
