"""What a task sees of the cores and GPUs that it has reserved. No device backs these ids."""

import os

import pytest

from cartwheel import Items, JobFailed, JobRefused, Plugin, step
from tests.support.commands import local_client
from tests.support.jobs import zipped


@pytest.fixture(scope="module")
def machine():
    with local_client() as client:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CARTWHEEL_SLOTS", "3")
            patch.setenv("CARTWHEEL_GPUS", "4,7")
            client.jobs()  # starts the cluster
        yield client


def test_a_step_sees_its_own_gpus_and_threads_and_any_other_sees_all_gpus(machine):
    def flow(items):
        def noting(position, seen):
            names = ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
            yield position, [*seen, " ".join(os.environ[name] for name in names)]

        data = items.read().map(noting)
        for settings in ({"gpus": 1}, {"gpus": 2, "cpus": 3}, {"gpus": 0}, {"cpus": 2}):
            data = data.map(step(**settings)(noting))
        return data

    summary = machine.submit(Plugin(flow=flow), Items([[]]))
    assert list(summary.results()) == [(0, ["4,7 1 1", "4 1 1", "4,7 3 3", " 1 1", "4,7 2 2"])]
    summary = machine.submit(Plugin(flow=flow), Items([[]]), env={"OMP_NUM_THREADS": "5"})
    assert dict(summary.results())[0][1] == "4 5 5"


@pytest.mark.parametrize(("gpus", "ids"), [(1, ["4", "7"]), (0.5, ["4", "4", "7"])])
def test_tasks_that_run_at_once_have_their_own_gpus_or_shares(
    machine, write, gates, background, gpus, ids
):
    job = f"""
        import cartwheel, os
        from gates import arrive, hold

        @cartwheel.step(gpus={gpus})
        def Map(position, item):
            arrive("task")
            hold()
            yield position, os.environ["CUDA_VISIBLE_DEVICES"]

        Reduce = None
    """
    result = background(machine.submit, write("job.py", job), Items(ids))
    gates.wait("task", len(ids))
    gates.open()
    assert sorted(gpu for _, gpu in result.result().results()) == ids


def test_a_class_is_made_once_a_process_and_leaves_the_gpu_before_the_next_step(machine, write):
    job = """
        import cartwheel, functools, os, uuid

        @cartwheel.step(gpus=2)
        class Model:
            def __init__(self, *, name):
                self.name, self.id = name, uuid.uuid4()

            def __call__(self, position, item):
                yield self.name, (self.id, os.getpid())

        @cartwheel.step(gpus=1)
        def after(name, made):
            yield made[0], os.path.exists(f"/proc/{made[1]}")

        def Flow(items):
            return items.read().map(functools.partial(Model, name="small")).map(after)
    """
    summary = machine.submit(write("job.py", job), Items(range(6)), maps=6)
    assert summary.stats["stages"][0]["tasks"] == 6
    assert len(set(summary.results())) == 1
    assert not any(dict(summary.results()).values())


def test_a_class_that_a_loop_defines_anew_is_made_anew(client):
    def flow(items):
        found = []
        for factor in (2, 3):

            @step
            class Scale:
                def __init__(self):
                    self.factor = factor  # noqa: B023 - captured when it is passed

                def __call__(self, position, item):
                    yield position, item * self.factor

            found += items.read().map(Scale).collect()
        return found

    assert list(client.submit(Plugin(flow=flow), Items([1])).results()) == [(0, 2), (0, 3)]


def test_a_step_that_no_worker_can_hold_is_refused(machine):
    with pytest.raises(JobRefused, match=r"reserves 1 CPU, 3 GPUs.* 1 with 3 CPUs, 2 GPUs, \d"):
        machine.submit(Plugin(step(gpus=3)(zipped), None), Items([1]))


def test_inline_gives_a_step_its_gpu_for_the_time_of_its_task(inline, monkeypatch):
    monkeypatch.setenv("CARTWHEEL_GPUS", "4,7")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "as before")
    plugin = Plugin(step(gpus=1)(lambda *_: [(os.environ["CUDA_VISIBLE_DEVICES"], 1)]), None)
    assert list(inline.submit(plugin, Items([1])).results()) == [("4", 1)]
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "as before"


def test_two_uses_of_a_class_that_take_turns_are_each_made_once(inline, write):
    job = """
        import cartwheel, functools

        @cartwheel.step
        class Model:
            def __init__(self, *, language):
                cartwheel.count(language)

            def __call__(self, position, item): ...

        def Flow(items):
            for language in ["en", "de"] * 3:
                items.read().map(functools.partial(Model, language=language)).collect()
            return []
    """
    assert inline.submit(write("job.py", job), Items([1])).counters == {"de": 1, "en": 1}


def test_a_resume_that_asks_for_more_than_any_worker_has_is_refused(machine, write):
    job = "import cartwheel\nMap = cartwheel.step(gpus={})(lambda *_: 1 / 0)\nReduce = None"
    with pytest.raises(JobFailed) as failure:
        machine.submit(write("job.py", job.format(1)), Items([1]))
    write("job.py", job.format(4))
    with pytest.raises(JobRefused, match="no worker can hold"):
        machine.resume(failure.value.summary.job_id)
