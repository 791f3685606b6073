import enum
from pathlib import Path

import pytest

import cartwheel
from tests.support.commands import invoke
from tests.support.package_index import said

PLUGIN = '''
"""Says its options."""
from __future__ import annotations
import enum
from pathlib import Path
from typing import Annotated, Literal

class Unit(enum.Enum):
    METRE = "m"
    FOOT = "ft"

def Map(
    source: Unknown,
    line,
    *,
    size: Annotated[int, "How large"] = 1,
    rate: float | None = None,
    loud=False,
    label: str = "",
    mode: Literal["fast", 2] = "fast",
    unit: Unit = Unit.METRE,
    ids: list[int] = [1, 2],
    tags: list[str] | None = [],
    pair: tuple[str, int] = (),
    files: list[Path] = [],
):
    files = [path.name + ":" + path.read_text() for path in files]
    yield "said", {**locals(), "unit": unit.name}

Reduce = None
'''


class Unit(enum.Enum):
    FOOT = "ft"


@pytest.fixture
def plugin(write):
    return write("job.py", PLUGIN)


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("size", "3", 3),
        ("rate", "0.5", 0.5),
        ("rate", 2, 2.0),
        ("rate", "none", None),
        ("loud", "Yes", True),
        ("label", "7,8", "7,8"),
        ("label", "job.py", "job.py"),
        ("mode", "2", 2),
        ("mode", "FAST", "fast"),
        ("unit", "ft", "FOOT"),
        ("unit", Unit.FOOT, "FOOT"),
        ("ids", "3, 4", [3, 4]),
        ("ids", [3], [3]),
        ("ids", "", []),
        ("tags", "none", None),
    ],
)
def test_options_take_their_declared_types(inline, plugin, name, given, expected):
    assert repr(said(inline, plugin, params={name: given})[name]) == repr(expected)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"sise": 1}, r"no option 'sise'. Its options are: size \(int\), rate \(float or none\)"),
        ({"size": "big"}, "takes int, not 'big'"),
        ({"size": 1.5}, "takes int, not 1.5"),
        ({"size": True}, "takes int, not True"),
        ({"size": [1, 2]}, "takes int"),
        ({"unit": "yard"}, "takes one of m, ft, not 'yard'"),
        ({"ids": "1,x"}, "takes a list of int"),
        ({"files": "absent"}, "that exists, not 'absent'"),
        ({"pair": "a,2"}, "cannot be a tuple"),
        ({"size": {}}, "not a dict"),
    ],
)
def test_bad_options_are_refused_with_the_valid_ones(inline, plugin, params, message):
    with pytest.raises(cartwheel.JobRefused, match=message):
        said(inline, plugin, params=params)


def test_side_files_are_copied_and_other_options_are_not(client, plugin, write, home):
    write("a, b.txt", "first")
    write("other/c", "second")
    write("unshipped", "private")
    params = {"files": [Path("a, b.txt"), "other/c"], "label": "unshipped"}
    assert said(client, plugin, params=params)["files"] == ["a, b.txt:first", "c:second"]
    write("other/c", "edited")
    assert said(client, plugin, params={"files": "other/c,other/c"})["files"] == ["c:edited"] * 2
    assert not list(home.rglob("unshipped"))


def test_a_flows_side_file_is_found_on_every_worker(cluster, write):
    cluster.venvs = None  # so that each worker has the file in another place
    consul = cartwheel.Client(cluster.start(workers=2).url)
    source = """
        from pathlib import Path

        def Flow(text, *, side: Path):
            name = str(side / "word")
            return text.read().map(lambda *_: [(open(name).read(), Path(name).resolve().parts)])
        """
    write("folder/word", "hello")
    summary = consul.submit(
        write("job.py", source), write("text", "\n\n"), params={"side": "folder"}, maps=2
    )
    (first, here), (second, there) = summary.results()
    assert first == second == "hello"
    assert here != there


def test_an_output_never_replaces_a_side_file(local, plugin, write):
    with pytest.raises(cartwheel.JobRefused, match=r"would replace the side file side.txt"):
        local.submit(
            plugin,
            plugin,
            params={"files": write("side.txt", "")},
            output="side.txt",
            overwrite=True,
        )


def test_a_repeated_flag_makes_a_list(plugin, write):
    done = invoke(
        "run", plugin, write("text", "x"), "-p", "ids=5", "-p", "ids=6", "--cluster=inline"
    )
    assert '"ids": [5, 6]' in done.stdout


def test_describe(plugin):
    assert invoke("describe", plugin).stdout.splitlines() == [
        *("Says its options.", "", "Inputs:", "  INPUT", "Options:"),
        *("  -p size=  int; default: 1", "      How large"),
        "  -p rate=  float or none; default: none",
        "  -p loud=  bool; default: false",
        "  -p label=  str; default: empty",
        "  -p mode=  one of fast, 2; default: fast",
        "  -p unit=  one of m, ft; default: m",
        "  -p ids=  a list of int; default: 1,2",
        "  -p tags=  a list of str or none; default: empty",
        "  -p pair=  tuple; default: empty",
        "  -p files=  a list of file; default: empty",
    ]


def test_describe_lists_the_jobs_of_a_folder(write):
    for name in ("daily", "weekly"):
        write(f"jobs/{name}.py", "def Flow(users, orders, *, top: int): ...")
    assert invoke("describe", "jobs").stdout == "Jobs:\n  jobs:daily\n  jobs:weekly\n"
    described = invoke("describe", "jobs:daily").stdout
    assert "  -i users=PATH\n  -i orders=PATH\nOptions:\n  -p top=  int; required\n" in described
