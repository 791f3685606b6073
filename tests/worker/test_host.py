"""What differs between the task hosts of a worker, `inline` and `cartwheel replay`."""

import asyncio
import os
import signal
import subprocess

import pytest

import cartwheel
from tests.support.commands import CARTWHEEL
from tests.support.package_index import reporting, said
from tests.support.processes import started


def test_inline_leaves_the_event_loop_to_the_job(inline, write):
    source = reporting("asyncio.run(asyncio.sleep(0, 'slept'))", "asyncio")
    assert said(inline, write("job.py", source)) == "slept"


def test_inline_runs_inside_the_callers_event_loop(inline, write):
    async def notebook_cell():
        return said(inline, write("job.py", reporting("'ran'")))

    assert asyncio.run(notebook_cell()) == "ran"


@pytest.mark.parametrize("kind", [FileNotFoundError, StopIteration, KeyboardInterrupt])
def test_inline_raises_the_jobs_own_exception_whatever_its_kind(inline, write, kind):
    source = f"def Map(source, line): raise {kind.__name__}('mine')\nReduce = None"
    with pytest.raises(kind, match="mine"):
        inline.submit(write("job.py", source), write("text", "x"))


def test_a_child_that_an_inline_job_forks_leaves_the_tasks_files_alone(inline, write):
    source = """
        import os

        def Map(source, line):
            if not os.fork():
                raise ChildProcessError
            os.wait()
            yield line, 1

        Reduce = None
        """
    parent = os.getpid()
    try:
        summary = inline.submit(write("job.py", source), write("text", "x"))
    finally:
        if os.getpid() != parent:
            os._exit(0)
    assert list(summary.results()) == [("x", 1)]


def test_a_replayed_task_gets_ctrl_c_and_its_death_is_reported(local, write, gates):
    source = """
        import os, gates

        def Map(source, line):
            if os.getpgid(0) == os.getpid():  # as on a worker
                raise ValueError
            try:
                gates.arrive("replay")
                gates.hold()
            except KeyboardInterrupt:
                os._exit(7)

        Reduce = None
        """
    with pytest.raises(cartwheel.JobFailed, match="ValueError") as caught:
        local.submit(write("job.py", source), write("text", "x"))
    command = [*CARTWHEEL, "replay", caught.value.summary.job_id]
    with started(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as replay:
        gates.wait("replay")
        os.killpg(replay.pid, signal.SIGINT)
        assert "its process ended with status 7" in replay.communicate()[1]
    assert replay.returncode == 1
