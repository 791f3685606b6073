"""What `step` accepts, and what it leaves as it was."""

import asyncio
import functools
import json

import pytest

from cartwheel import Items, JobFailed, JobRefused, Plugin, Sum, step
from tests.support.jobs import zipped


def double(key, value):
    return [(key, 2 * value)]


def test_a_marked_function_or_class_is_called_as_before():
    @step(batch=8, gpus=1)
    class Model:
        """Its docstring."""

        def __call__(self, keys, values):
            return len(values)

    @step
    async def fetch(key, url, *, suffix="!"):
        return url + suffix

    assert (Model()([1], [2]), Model.__doc__) == (1, "Its docstring.")
    assert (asyncio.run(fetch(0, "a")), fetch.__name__) == ("a!", "fetch")
    assert step(retries=1)(double)(1, 2) == [(1, 4)]


def shown(key, value):
    return [((), repr(value))]


def test_marking_a_function_leaves_its_other_uses_alone(inline):
    def flow():
        data = Items([1, 2, 3]).read()
        uses = [
            use
            for function in (shown, lambda _, value: shown(0, value))
            for use in (step(batch=3)(function), step(batch=2)(function), function)
        ]
        return [pair for use in uses for pair in data.map(use).collect(limit=1)]

    summary = inline.submit(Plugin(flow=flow))
    assert [value for _, value in summary.results()] == ["[1, 2, 3]", "[1, 2]", "1"] * 2


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("batch=0", "batch must be a whole number from 1 to 1,000,000, not 0"),
        ("batch=True", "batch must be a whole number"),
        ("batch='64'", "batch must be a whole number"),
        ("concurrency=10**6", "concurrency must be a whole number from 1 to 10,000"),
        ("rate=0", "rate must be a number of calls a second, above 0"),
        ("rate=float('nan')", "rate must be"),
        ("retries=-1", "retries must be a whole number from 0 to 100"),
        ("cpus=0.5", "cpus must be a whole number"),
        ("gpus=1.5", "gpus must be a whole number, or a fraction of one GPU"),
        ("memory='lots'", "memory must be a size of 1M or more, such as \"20G\", not 'lots'"),
        ("memory=20", "memory must be a size of 1M or more"),
        ("max_tasks=0", "max_tasks must be a whole number from 1"),
        ("backups='no'", "backups must be True or False"),
        ("name='a\\nb'", "name must be a line of up to 60 characters"),
        ("batch_size=8", "step has no setting 'batch_size'. Its settings are batch, concurrency"),
        ("64", "step marks a function or a class, not 64. Give its settings by name"),
        ("cpus=4096", "reserves 4096 CPUs, which no worker can hold. The workers are: 1 with"),
    ],
)
@pytest.mark.parametrize(
    "plugin",
    [
        "@step({})\ndef Map(key, value): raise SystemExit\nReduce = None",
        "def Flow(items): return items.read().map(step({})(lambda key, value: 1 / 0))",
    ],
    ids=["Map", "Flow"],
)
def test_a_setting_out_of_range_is_refused(inline, write, plugin, setting, message):
    job = write("job.py", "from cartwheel import step\n" + plugin.format(setting))
    with pytest.raises(JobRefused) as refusal:
        inline.submit(job, Items([1]))
    assert message in str(refusal.value)


class Positional:
    def __init__(self, model): ...
    def __call__(self, key, value): ...


async def awaited(*arguments):
    return 1


def plain(*arguments):
    return 1


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"map": Positional}, "Positional is made with no arguments but the job's options"),
        ({"reduce": step(batch=2)(plain)}, "batch is only for a map, and Reduce gets one key"),
        ({"combine": step(retries=1)(plain)}, "Combine must be a plain function, without `step`"),
        ({"combine": awaited}, "Combine must be a plain function, without `async`"),
        ({"partition": step(plain)}, "Partition must be a plain function"),
        ({"sort_values": awaited}, "SortValues must be a plain function"),
        ({"input": awaited}, "an input's reader must be a plain function"),
        ({"flow": step(gpus=1)(lambda items: [])}, "Flow must be a plain function"),
        (
            {"flow": lambda x: x.read().join(x.read(), reduce=step(batch=2)(plain))},
            "batch is only for a map, and join's reduce",
        ),
        ({"flow": lambda x: x.read().reduce(step(cpus=1)(Sum))}, "Sum runs in the kernel"),
    ],
)
def test_a_setting_that_makes_no_sense_for_its_function_is_refused(inline, write, parts, message):
    plugin = Plugin(**parts if "flow" in parts else {"map": double, "reduce": plain} | parts)
    with pytest.raises(JobRefused, match=message):
        inline.submit(plugin, write("text", "a"))


def names_of(summary):
    return [stage["name"] for stage in summary.stats["stages"]]


def test_stages_are_named_after_their_functions(inline):
    def flow(items):
        totals = items.read().map(double).map(functools.partial(double)).reduce(Sum).map(double)
        named = totals.reduce(step(name="the [end]")(plain)).map(double)
        return named.reduce(lambda key, values: 1).reduce(lambda key, values: 1).sort()

    summary = inline.submit(Plugin(flow=flow), Items([1]))
    assert names_of(summary) == ["double", "Sum+double", "the [end]", "reduce", "reduce 2", "sort"]
    assert names_of(inline.submit(Plugin(double, Sum), Items([1]))) == ["map", "reduce"]


def test_a_step_that_reserves_something_has_a_stage_of_its_own(inline):
    def flow(items):
        alone = step(max_tasks=1, name="alone")(double)
        return items.read().map(double).map(step(batch=1)(zipped)).map(alone).map(alone).map(double)

    summary = inline.submit(Plugin(flow=flow), Items([1, 2]))
    assert names_of(summary) == ["double+zipped", "alone", "alone 2", "double"]
    assert list(summary.results()) == [(0, 16), (1, 32)]


def test_a_librarys_function_can_be_a_step_and_keeps_its_options(local, write):
    write("library.py", "def scale(key, value, *, by: 'int' = 1):\n    yield key, value * by")
    job = "import cartwheel, library\nMap = cartwheel.step(retries=1)(library.scale)\nReduce = None"
    summary = local.submit(write("job.py", job), Items([1]), params={"by": "3"}, report="report")
    assert list(summary.results()) == [(0, 3)]
    with open("report") as report:
        assert json.load(report)["stats"]["stages"][0]["repeated"] == 0


def test_a_plain_function_around_an_async_one_is_told_what_to_do(inline):
    with pytest.raises(JobFailed, match="must be `async def` too"):
        inline.submit(Plugin(lambda key, value: awaited(value), None), Items([1]))
