import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cartwheel.model.execution.plan import Split
from cartwheel.model.execution.tasks import Assignment, AttemptId, StageTask
from cartwheel.model.job.environment import JobEnvironment, PluginModule
from cartwheel.worker.attempts import Attempts
from cartwheel.worker.shuffle.store import ShuffleStore

ASSIGNMENT = Assignment(
    1,
    AttemptId("job", 0, 0, 1),
    JobEnvironment(PluginModule("job", (), ""), (), {}, {}, "3.11", "", "3.11", {}),
    StageTask(b"", Split(()), samples=0, output_kind="runs", staging=None),
)


class EndlessInstall:
    def __init__(self):
        self.has_begun = asyncio.Event()

    async def of(self, job, environment):
        self.has_begun.set()
        await asyncio.Future()


@pytest.mark.parametrize("cancellations", [1, 2, 10])
def test_an_attempt_cleans_up_however_often_it_is_cancelled(tmp_path, cancellations):
    """The master's call, the end of the job and the loss of the master can each cancel it."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()

    async def cancel_while_every_thread_is_busy():
        loop = asyncio.get_running_loop()
        go_on = threading.Event()
        venvs = EndlessInstall()
        loop.set_default_executor(ThreadPoolExecutor(1))
        loop.run_in_executor(None, go_on.wait)
        attempts = Attempts(venvs, None, ShuffleStore(tmp_path / "runs"), None, None, scratch)
        running = asyncio.create_task(attempts.run(ASSIGNMENT, send=None))
        await venvs.has_begun.wait()
        assert len(list(scratch.iterdir())) == 1
        for _ in range(cancellations):
            running.cancel()
            await asyncio.sleep(0)
        go_on.set()
        await asyncio.wait([running])
        assert running.cancelled()
        assert not list(scratch.iterdir())

    asyncio.run(cancel_while_every_thread_is_busy())
