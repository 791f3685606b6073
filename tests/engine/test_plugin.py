"""What a plugin may say, and the slips that are refused before any task starts."""

import ast
from pathlib import Path

import pytest

import cartwheel

MAP = "def Map(source, line): yield line, 1\n"
REDUCE = "def Reduce(key, values): return sum(values)\n"
IMPORT = "from cartwheel import *\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (REDUCE, "has no Map"),
        (MAP, "has no Reduce.*Reduce = None"),
        (MAP + "def reducer(key, values): ...", "defines reducer but no Reduce"),
        (MAP + REDUCE + "sort_values = True", "defines sort_values but no SortValues"),
        (MAP + REDUCE + "sort_values = abs", "defines sort_values but no SortValues"),
        (MAP + REDUCE + "combiner = Sum", "defines combiner but no Combine"),
        ("def Map(line): ...\n" + REDUCE, r"function of \(source, record\), but it takes \(line\)"),
        (MAP + "Reduce = max", "Use cartwheel.Max"),
        (MAP + "Reduce = list", "class with such a __call__"),
        (MAP + "Reduce = 3", "not 3"),
        (MAP + "Reduce = Top", r"Top\(10\)"),
        (MAP + "Reduce = Top(0)", "from 1 up"),
        (MAP + REDUCE + "def Combine(key, values): yield 1", "without `yield`"),
        (MAP + REDUCE + "Combine = Mean", "Mean cannot be Combine"),
        (MAP + "Combine = Sum\nReduce = Count", "Count combines by itself"),
        (MAP + REDUCE + "Combine = Reduce\nSortValues = True", "before SortValues"),
        (MAP + "Reduce = None\nCombine = Sum", "Combine has no effect"),
        (MAP + REDUCE + "Input = 'csv'", r"must be Lines\(\)"),
        (MAP + REDUCE + "Columns = 'word'", "list of names"),
        ("def flow(text): ...", "defines flow but no Flow"),
        ("def Flow(text, top=3): ...", "put a \\* before it"),
        (MAP + "def Flow(text): ...", "both Flow and Map"),
        ("def Flow(users, orders): ...", "-i users=PATH -i orders=PATH"),
        ("def Map(source, line, *, size): ...\n" + REDUCE, "-p size=VALUE"),
    ],
)
def test_slips_are_refused_with_their_fix(inline, write, source, message):
    with pytest.raises(cartwheel.JobRefused, match=message):
        inline.submit(write("job.py", IMPORT + source), write("text", "a"))


def test_imported_names_are_not_near_misses(inline, write):
    source = "partition = str.partition\ndef _combine(): ...\n" + MAP + REDUCE
    assert list(inline.submit(write("job.py", source), write("text", "a")).results()) == [("a", 1)]


def test_a_built_in_combiner_hands_reduce_one_exact_value(inline, write):
    source = (
        "def Map(s, line): yield 0, 0.1\nCombine = Sum\nReduce = lambda k, values: list(values)"
    )
    summary = inline.submit(write("job.py", IMPORT + source), write("text", "\n" * 10), maps=3)
    assert list(summary.results()) == [(0, [1.0])]


def test_counting_outside_a_job_does_nothing_but_check():
    assert cartwheel.count("lines") is None
    with pytest.raises(cartwheel.CartwheelError, match="int or a finite float"):
        cartwheel.count("lines", "one")


def test_the_public_names_are_those_that_type_checkers_see():
    tree = ast.parse(Path(cartwheel.__file__).read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    names = [alias.asname for node in imports for alias in node.names if alias.asname]
    assert sorted(names) == dir(cartwheel) == sorted(cartwheel.__all__)


def test_results_bring_the_plugins_functions_modules_and_generic_classes(inline, write):
    source = """
        import functools, typing
        import helper

        T = typing.TypeVar("T")

        class Box(typing.Generic[T]):
            def size(self): return helper.SIZE

        @functools.cache
        def double(number): return 2 * number

        def Map(source, line): yield 0, (Box(), double, helper, T)
        Reduce = None
    """
    write("helper.py", "SIZE = 3")
    ((_, (box, double, helper, variable)),) = inline.submit(
        write("job.py", source), write("text", "a")
    ).results()
    assert double(box.size()) == 6
    assert helper.SIZE == 3
    assert variable.__name__ == "T"


def test_results_bring_a_class_whose_instances_the_kernel_has_encoded_again(local, write):
    source = """
        from cartwheel import Max

        class Word(str):
            pass

        def Map(source, line): yield len(line), Word(line)
        Combine = Max
        def Reduce(key, values): return values[0]
    """
    summary = local.submit(write("job.py", source), write("text", "a\nb\ncc\n"), reducers=2)
    assert list(summary.results()) == [(1, "b"), (2, "cc")]
    assert len({type(word) for _, word in summary.results()}) == 1
