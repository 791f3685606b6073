"""Steps on a real Ray cluster, whose one node has two CPUs and two GPUs that no device backs."""

import json
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from cartwheel.model.limits import MiB
from tests.support.clusters import network_in
from tests.support.processes import is_gone, started, wait_for
from tools.ray_cluster import RayHosts

pytestmark = pytest.mark.ray

# A client on Ray's head, which answers each expression on its stdin
CLIENT = """
import json, sys, ray
from concurrent.futures import ThreadPoolExecutor
from cartwheel.model import limits
limits.LIMITS = limits.Limits(idle_worker_s=3)
import cartwheel

def run(plugin, lines, options):
    try:
        summary = client.submit(plugin, lines, **options)
    except cartwheel.JobRefused as refusal:
        print(refusal, file=sys.stderr)
        return {"refusal": str(refusal)}
    return {"rows": list(summary.results()), "stages": summary.stats["stages"]}

def reserved():
    total, free = ray.cluster_resources(), ray.available_resources()
    return [total[name] - free.get(name, 0) for name in ("CPU", "GPU", "memory")]

def awaited():
    groups = ray.util.placement_group_table().values()
    return [group["bundles"][0] for group in groups if group["state"] == "PENDING"]

ray.init(sys.argv[1], log_to_driver=False)
client = cartwheel.Client("ray")
threads = ThreadPoolExecutor()
for line in sys.stdin:
    exec(line)
    print(json.dumps(globals().pop("answer", None)), flush=True)
client.close()
"""
STEPS = """
import os
from cartwheel import step
from gates import arrive, hold

def gpus():
    return os.environ["CUDA_VISIBLE_DEVICES"]

def parse(_, line):
    arrive("parse")
    hold("parse")
    yield int(line), gpus()

@step({settings})
def work(number, seen):
    arrive("work")
    hold("work")
    yield number % 2, (*seen, gpus(), os.environ["OMP_NUM_THREADS"])

def gather(_, values):
    arrive("gather")
    hold("gather")
    return sorted({{(*value, gpus()) for value in values}})

def Flow(lines):
    arrive("flow")
    parsed = lines.read().map(parse).reduce(lambda _, seen: list(seen))
    parsed.collect()
    worked = parsed.map(work)
    return worked.reduce(gather)
"""
THREE_GPUS = """
import os
from cartwheel import step

@step(gpus=3)
def Map(_, line):
    yield line, os.environ["CUDA_VISIBLE_DEVICES"]

Reduce = None
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with (
        pytest.MonkeyPatch.context() as patch,
        closing(network_in(tmp_path_factory.mktemp("ray"))) as network,
    ):
        patch.setenv("RAY_worker_niceness", "0")  # or the tests in other processes starve them
        with closing(RayHosts(network)) as ray:
            ray.add_node("node", cpus=2, gpus=2)
            with client_of(ray) as tell:
                yield SimpleNamespace(ray=ray, tell=tell)


@contextmanager
def client_of(ray):
    command = [*ray.head.prefix, sys.executable, "-c", CLIENT, ray.address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with started(command, env=ray.environment, **pipes) as process:

        def tell(statement):
            print(statement, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield tell
        process.kill()  # since a test that has failed may have left a job waiting


@pytest.fixture
def submit(site, write):
    """Start a job on some numbers, and return a function that waits for its outcome."""

    def submit(source, count=4, **options):
        numbers = "".join(f"{number}\n" for number in range(count))
        paths = [
            str(Path(write(*file)).resolve()) for file in (("job.py", source), ("in", numbers))
        ]
        site.tell(f"job = threads.submit(run, *{paths}, {options})")
        return lambda: site.tell("answer = job.result()")

    return submit


def wait_until_reserved(site, cpus, gpus=0, memory=0):
    wait_for(lambda: site.tell("answer = reserved()") == [cpus, gpus, memory])


def assert_nothing_was_redone(outcome, gates):
    assert {stage["attempts"] - stage["tasks"] for stage in outcome["stages"]} == {0}
    assert len(gates.arrivals("flow")) == 1


def test_a_small_file_of_slow_lines_makes_the_cluster_grow(submit, gates):
    source = """
        import os, time
        from cartwheel import Sum as Reduce
        from gates import GATES, arrive

        def Map(_, line):
            arrive("map")
            if len({mark.split("-")[1] for mark in os.listdir(GATES)}) < 2:
                time.sleep(0.5)
            yield "sum", int(line)
        """
    outcome = submit(source, 200)()
    assert outcome["rows"] == [["sum", 19_900]]
    assert outcome["stages"][0]["divided"] > 0
    assert outcome["stages"][0]["workers"] == 2


def test_a_rate_is_shared_by_the_workers(submit):
    source = """
        import time
        from cartwheel import step

        @step(rate=20)
        async def Map(_, line):
            yield int(line), time.monotonic()

        Reduce = None
        """
    outcome = submit(source, 40, maps=2)()
    numbers, moments = zip(*outcome["rows"], strict=True)
    assert numbers == tuple(range(40))
    assert outcome["stages"][0]["workers"] == 2
    # A slow machine only spreads the calls further. With a rate for each worker, they take 1 s.
    assert max(moments) - min(moments) > 1.5


def test_a_step_that_no_node_can_hold_is_refused(submit):
    outcome = submit(THREE_GPUS)()
    assert "reserves 1 CPU, 3 GPUs, which no worker can hold" in outcome["refusal"]
    assert "1 with 2 CPUs, 2 GPUs, " in outcome["refusal"]


def test_a_wide_step_gets_the_cpus_of_the_workers_that_hold_its_input(site, submit, gates):
    finish = submit(STEPS.format(settings="cpus=2"), maps=2, reducers=2)
    gates.wait("parse", 2)
    for name in ("parse", "work", "gather"):
        gates.open(name)
    outcome = finish()
    assert outcome["rows"] == [[key, [["", "", "2", ""]]] for key in (0, 1)]
    assert_nothing_was_redone(outcome, gates)


def test_shares_of_a_gpu_go_back_to_ray_while_their_runs_are_needed(site, submit, gates):
    gates.open("parse")
    finish = submit(STEPS.format(settings="gpus=0.25, memory='100M'"), maps=2, reducers=2)
    on_gpu = gates.wait("work", 2)
    wait_until_reserved(site, cpus=2, gpus=0.5, memory=200 * MiB)
    gates.open("work")
    gates.wait("gather", 2)
    wait_until_reserved(site, cpus=2)
    assert all(is_gone(task) and not is_gone(worker) for worker, task in on_gpu)
    gates.open("gather")
    outcome = finish()
    assert outcome["rows"] == [[key, [["", "0", "1", ""]]] for key in (0, 1)]
    assert_nothing_was_redone(outcome, gates)
    wait_until_reserved(site, cpus=0)


def test_where_ray_may_add_nodes_a_step_waits_for_one(site, submit):
    (site.ray.head.disk / "ray_bootstrap_config.yaml").touch()  # as `ray up` leaves it
    site.tell("client.close(); client = cartwheel.Client('ray')")
    finish = submit(THREE_GPUS, 1)
    wait_for(lambda: site.tell("answer = awaited()") == [{"CPU": 1, "GPU": 3}])
    site.ray.add_node("late", gpus=3)
    assert finish()["rows"] == [["0", "0,1,2"]]
    site.tell("client.close()")
    wait_until_reserved(site, cpus=0)
