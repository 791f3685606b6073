"""Edits that reach a task in roundabout ways, and those that do not reach it."""

import textwrap

import pytest

import cartwheel
from cartwheel.engine.serialization.fingerprints import fingerprint_of
from tests.support.reusing import reused

MAP_ONLY = "\ndef Map(source, line): yield line, {}\nReduce = None\n"
FUNCTION = "def digit(): return DIGIT\n"
# In each, DIGIT becomes 1 and then 2, and the job's one value must follow.
EDITED = {
    "globals": FUNCTION + MAP_ONLY.format("globals()['dig' + 'it']()"),
    "sys.modules": "import sys\n"
    + FUNCTION
    + MAP_ONLY.format("getattr(sys.modules[__name__], 'dig' + 'it')()"),
    "a name in a text": "import pydoc\n"
    + FUNCTION
    + MAP_ONLY.format("pydoc.locate(__name__ + '.digit')()"),
    "a function that a pickle names": "from pickle import loads\n"
    + FUNCTION
    + MAP_ONLY.format("loads(b'cjob\\ndigit\\n.')()"),
    "a lookup that Flow hands on": FUNCTION
    + """
import sys
def Flow(text):
    here = sys.modules[__name__]
    return text.read().map(lambda _, line: [(line, getattr(here, "dig" + "it".lower())())])
""",
    "its own text": "# DIGIT" + MAP_ONLY.format("int(open(__file__).read()[2])"),
    "a setting made on import": "import decimal\ndecimal.getcontext().prec = DIGIT\n"
    + MAP_ONLY.format("len(str(1 / decimal.Decimal(3))) - 2"),
    "a function that is passed on as a value": FUNCTION
    + """
def Map(source, line): yield line, digit
def Reduce(key, functions): return functions[0]()
""",
    "a function among Items": FUNCTION
    + """
from cartwheel import Items
def Flow(text): return Items([digit]).read().map(lambda _, function: [("a", function())])
""",
    "a class inside Flow": """
def Flow(text):
    digit = DIGIT
    class Say:
        def __call__(self, source, line): yield line, digit
    return text.read().map(Say)
""",
    "a variable that Flow fills": """
SEEN = {}
def say(source, line): yield line, SEEN["digit"]
def Flow(text):
    SEEN["digit"] = DIGIT
    return text.read().map(say)
""",
    "an annotation inside Flow": """
def Flow(text):
    def digit() -> DIGIT: pass
    return text.read().map(lambda _, line: [(line, digit.__annotations__["return"])])
""",
    "a reader": """
def read(file): yield DIGIT
def Flow(text): return text.read(read).map(lambda _, digit: [("a", digit)])
""",
    "a setting of a step": """
from cartwheel import step
def say(sources, lines): yield "a", len(lines)
def Flow(text): return text.read(lambda file: [0, 0]).map(step(batch=DIGIT)(say))
""",
    "a list that Flow returns": "def Flow(text): return [('a', DIGIT)]",
}
# In each, the file `outside` has 1 and then 2, and is read when the module is imported.
READ = "DIGIT = int(open(OUTSIDE).read())\n"
IMPORTED = {
    "function": READ + MAP_ONLY.format("DIGIT"),
    "method": READ
    + "class Map:\n    def __call__(self, _, line): yield line, DIGIT\nReduce = None",
    "cached": f"import functools\n{READ}@functools.cache\n{FUNCTION}" + MAP_ONLY.format("digit()"),
    "helper": "import helper" + MAP_ONLY.format("helper.DIGIT"),
    "beside a lock": f"import threading\nLOCK = threading.Lock()\n{READ}"
    + MAP_ONLY.format("LOCK and DIGIT"),
    "in an object that has a lock": f"""import threading
{READ}
class Settings:
    def __init__(self, digit): self.all = {{"lock": threading.Lock(), "digit": digit}}
SETTINGS = Settings(DIGIT)
del DIGIT"""
    + MAP_ONLY.format("SETTINGS.all['digit']"),
    "cached property": f"""import functools
{READ}
class Settings:
    @functools.cached_property
    def digit(self): return DIGIT"""
    + MAP_ONLY.format("Settings().digit"),
}


def value_of(summary):
    return next(summary.results())[1]


@pytest.mark.parametrize("source", EDITED.values(), ids=EDITED)
def test_an_edit_is_noticed(source, local, write):
    write("text", "a")
    for digit in (1, 2):
        job = write("job.py", source.replace("DIGIT", str(digit)))
        assert value_of(local.submit(job, "text", reuse=True)) == digit


@pytest.mark.parametrize("source", IMPORTED.values(), ids=IMPORTED)
def test_a_value_that_was_computed_on_import_counts(source, local, write, tmp_path):
    outside = f"OUTSIDE = {str(tmp_path / 'outside')!r}\n"
    write("helper.py", outside + READ), write("job.py", outside + source), write("text", "a")
    for digit, taken in ((1, "none"), (2, "none"), (2, "all")):
        write("outside", str(digit))
        summary = local.submit("job.py", "text", reuse=True)
        assert (value_of(summary), reused(summary)) == (digit, [taken])


def test_ordinary_things_in_a_module_do_not_stand_in_the_way(local, write):
    job = """
    "Counts lines. Reduce gives the total."
    import abc, dataclasses, enum, functools, logging, random, re, threading, typing
    from os import environ
    from pathlib import Path
    import cartwheel

    HERE = Path(__file__).parent
    LOG, WORD, LOCAL = logging.getLogger("job"), re.compile("a"), threading.local()
    STOP = {"the", "of", "and"}
    Kind = enum.Enum("Kind", "SHORT LONG")

    class Point(typing.NamedTuple):
        x: int

    @dataclasses.dataclass(frozen=True)
    class Row(abc.ABC):
        tags: list = dataclasses.field(default_factory=list)
        size = property(lambda self: len(self.tags))

    class Model:
        def eval(self): return self

    @functools.lru_cache(5)
    def known(word): return word in STOP and HERE and LOCAL

    @cartwheel.step(retries=1)
    def Map(source, line):
        LOG.debug("%s", (Kind.SHORT, Point(1), Row().size, known(line), random.random()))
        LOG.debug("eval %s", (vars(Row()), environ.get("A"), Model().eval()))
        yield WORD.sub("b", line), 1

    def Reduce(key, values): return sum(values)

    def main(): cartwheel.submit(__file__, cartwheel.Items([Reduce]))

    if __name__ == "__main__":
        main()
    """
    local.submit(write("job.py", job), write("text", "a"), reuse=True)
    summary = local.submit(write("job.py", job.replace("sum(", "max(")), "text", reuse=True)
    assert reused(summary) == ["all", "none"]


def test_an_edit_to_the_end_of_a_flow_keeps_its_loop_its_join_and_its_items(local, write):
    flow = """
    from cartwheel import Items, Sum
    def both(key, left, right): yield key, sum(left) + sum(right)
    def Flow(text):
        data = text.read().map(lambda _, line: [(int(line), 1)])
        grid = Items([5, 6]).read().map(lambda position, item: [(position, item)])
        for _ in range(3):
            most = max(value for _, value in data.collect())
            data = data.map(lambda key, value: [(key, value + most)]).join(grid, reduce=both)
        return data.reduce(Sum).map(lambda key, value: [(key, value * 1)])
    """
    first = local.submit(write("job.py", flow), write("text", "0\n1\n"), reuse=True)
    second = local.submit(write("job.py", flow.replace("* 1", "* 2")), "text", reuse=True)
    assert list(second.results()) == [(key, value * 2) for key, value in first.results()]
    assert reused(second) == ["all"] * (len(reused(second)) - 1) + ["none"]


def test_functions_from_a_notebook(local, write):
    def run(cell):
        names = {"__name__": "__main__"}
        exec(textwrap.dedent(cell), names)
        summary = local.submit(cartwheel.Plugin(names["f"], names["g"]), "text", reuse=True)
        return value_of(summary), reused(summary)

    write("text", "a")
    cell = """
    class Box:
        size = 3
    factor = 1
    def f(source, line): yield line, Box.size * factor
    def g(key, values): return sum(values)
    """
    assert run(cell) == (3, ["none", "none"])
    assert run(cell) == (3, ["all", "all"])
    assert run(cell.replace("sum(", "-sum(")) == (-3, ["all", "none"])
    assert run(cell.replace("factor = 1", "factor = 2")) == (6, ["none", "none"])
    assert run(cell.replace("size = 3", "size = 4")) == (4, ["none", "none"])


@pytest.mark.parametrize("module", ["job", "cartwheel_functions"])
def test_a_fingerprint_is_the_same_in_another_process(module):
    """A pydantic schema has its class's address, and a notebook's sets are in its own order."""
    cell = """
    import pydantic, typing
    T = typing.TypeVar('T')
    class Row(pydantic.BaseModel):
        size: int = 1
    ROWS = pydantic.TypeAdapter(list[Row])
    STOP = set(ORDER)
    def f() -> T: return ROWS, STOP, Row
    """

    def fingerprint(cell, order):
        names = {"__name__": module, "ORDER": order}
        exec(textwrap.dedent(cell), names)
        held.append(names)
        return fingerprint_of(names["f"], (module,)).whole

    held = []
    first = fingerprint(cell, [0, 8])
    assert fingerprint(cell, [0, 8]) == first
    assert fingerprint(cell, [0, 16]) != first
    assert fingerprint(cell.replace("= 1", "= 2"), [0, 8]) != first
    assert fingerprint(cell.replace(": int", ": float"), [0, 8]) != first
    assert (fingerprint(cell, [8, 0]) == first) == (module != "job")


def test_items_count_by_their_content(local, write):
    job = write("job.py", "def Map(position, item): yield 'a', item\nReduce = None")
    runs = [local.submit(job, cartwheel.Items([item]), reuse=True) for item in (1, 2, 1)]
    assert [value_of(run) for run in runs] == [1, 2, 1]
    assert reused(runs[2]) == ["all"]
