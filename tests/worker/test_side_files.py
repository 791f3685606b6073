import os
import subprocess
import sys
from pathlib import Path

import pytest

import cartwheel
from tests.support.package_index import header, said

LISTING = """
import os
from pathlib import Path

def listing(folder):
    return sorted(
        (os.fsencode(path.relative_to(folder)), path.is_dir() or path.read_bytes(),
         os.access(path, os.X_OK))
        for parent, folders, files in os.walk(folder, followlinks=True)
        for path in (Path(parent, name) for name in folders + files)
    )
"""


def doing(statement, parameter="side: Path"):
    return (
        f"import os, shutil, subprocess\n{LISTING}\n"
        f"def Map(source, line, *, {parameter}):\n    yield 'said', ({statement})\nReduce = None\n"
    )


@pytest.fixture(params=["inline", "local"])
def client(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def side(write):
    write("side/words", "original")
    return {"side": "side"}


def test_a_folder_arrives_as_it_is(client, write, side):
    names = [".zarray", "answers.key", "__pycache__/a.pyc", ".git/HEAD", "a.dist-info/RECORD"]
    names += ["100%25", "a\\b", "two\nlines", " -é東 ", "東" * 80, "run.sh"]
    if sys.platform == "linux":
        names.append(os.fsdecode(b"latin-\xe9"))
    for name in names:
        write(f"side/{name}", os.fsencode(name))
    Path("side/run.sh").chmod(0o755)
    Path("side/empty/too").mkdir(parents=True)
    Path("side/link").symlink_to(Path(write("outside/file", "far")).absolute())
    Path("side/linked folder").symlink_to("../outside")
    here = {}
    exec(LISTING, here)
    arrived = said(client, write("side_files.py", doing("listing(side)")), params=side)
    assert arrived == here["listing"](Path("side"))


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda odd: odd.symlink_to("absent"), "is a link to absent, which leads nowhere"),
        (lambda odd: odd.symlink_to("odd"), "is a link to odd, which leads nowhere"),
        (lambda odd: odd.symlink_to("."), "is a link to a folder that holds it"),
        (lambda odd: odd.symlink_to("../.."), "is a link to a folder that holds it"),
        (os.mkfifo, "is a socket, a pipe"),
    ],
)
def test_what_cannot_be_copied_is_refused_by_name(inline, write, side, make, problem):
    make(Path("side/odd"))
    with pytest.raises(cartwheel.JobRefused, match=f"the side file side/odd {problem}"):
        said(inline, write("job.py", doing("1")), params=side)


@pytest.mark.parametrize(
    "statement",
    [
        "(side / 'new').write_text('x')",
        "open(side / 'words', 'r+')",
        "os.open(side / '..' / 'side' / 'words', os.O_WRONLY)",
        "(side / 'new').mkdir()",
        "(side / 'words').unlink()",
        "(side / 'words').chmod(0o644)",
        "(side / 'words').rename('moved')",
        "shutil.copy(source, side)",
        "shutil.rmtree(side)",
        "os.symlink(side / 'words', 'link') or open('link', 'w')",
    ],
)
def test_a_write_fails_at_the_write_and_spares_the_original(inline, write, side, statement):
    with pytest.raises(cartwheel.JobFailed, match=r"(?s)wrote to side.*read-only.*in Map"):
        said(inline, write("job.py", doing(statement)), params=side)
    assert [(path.name, path.read_text()) for path in Path("side").iterdir()] == [
        ("words", "original")
    ]


def test_a_write_is_no_bad_record(local, write, side):
    with pytest.raises(cartwheel.JobFailed, match=r"(?s)wrote to side/new.*in Map"):
        said(local, write("job.py", doing("open(side / 'new', 'w')")), params=side, skip_bad=5)


def test_a_subprocess_cannot_write_unnoticed(client, write, side):
    """The write itself fails, but for root where it has no mount of its own."""
    statement = "subprocess.check_call(['cp', '/dev/null', side / 'words'])"
    failures = (cartwheel.JobFailed, subprocess.CalledProcessError)
    with pytest.raises(failures, match=r"wrote to side/words|non-zero exit status"):
        said(client, write("job.py", doing(statement)), params=side)
    assert Path("side/words").read_text() == "original"


def test_two_defaults_for_one_side_file_are_refused(inline, write, side):
    reduce = "def Reduce(key, values, *, side=Path('side/words')): return side.exists()"
    plugin = write("job.py", doing("1", "side=Path('side')") + reduce)
    with pytest.raises(cartwheel.JobRefused, match="Give it one default"):
        said(inline, plugin)


def test_a_job_does_not_see_what_another_writes_in_its_venv(local, index, write, gates, background):
    index.add("lib", "1")
    source = """
import gates, lib, pathlib

def Map(source, line):
    marks = [pathlib.Path(file).with_name("mark") for file in (__file__, lib.__file__)]
    gates.arrive(line)
    gates.hold(line)
    yield "said", [mark.exists() for mark in marks]
    for mark in marks:
        mark.touch()

Reduce = None
"""
    plugin = write("job.py", header("lib") + source)
    jobs = {}
    for name in ("first", "second"):
        jobs[name] = background(local.submit, plugin, write(name, name))
        gates.wait(name)
    for name, job in jobs.items():
        gates.open(name)
        assert dict(job.result().results())["said"] == [False, False]


def test_files_left_by_a_relative_path_are_named(local, write):
    source = """
        import os, pathlib, tempfile

        def leave(source, line):
            os.makedirs("plots", exist_ok=True)
            pathlib.Path("plots/a.png").touch()
            tempfile.mkstemp()

        def Flow(text):
            pathlib.Path("../model.bin").touch()
            return text.read().map(leave)
        """
    (warning,) = local.submit(write("job.py", source), write("text", "x")).warnings
    assert "are not kept: ../model.bin, plots/a.png. To keep one" in warning


def test_a_default_of_the_working_folder_sends_nothing(local, write, side):
    plugin = write("job.py", doing("(side / 'job.py').exists()", "side=Path('.')"))
    assert said(local, plugin) is False


def test_a_relative_default_is_copied_too(local, write, side):
    plugin = write("job.py", doing("side[0].read_text()", "side=[Path('side/words')]"))
    assert said(local, plugin) == "original"


def test_a_plugin_is_asked_for_its_options_again_only_if_a_default_may_have_changed(inline, write):
    job = """
        import pathlib
        with open("imports", "a") as imports:
            imports.write("x")

        def Map(source, line, *, words: pathlib.Path = pathlib.Path(open("today").read())):
            yield words.read_text(), 1

        Reduce = None
    """

    def run(today, **params):
        write("today", today)
        write("imports", "")
        summary = inline.submit(write("job.py", job), write("text", "a"), params=params)
        return next(iter(summary.results()))[0], len(Path("imports").read_text())

    write("monday", "first")
    write("tuesday", "second")
    asked = run("monday", words="tuesday")[1]
    assert run("monday", words="monday") == ("first", asked - 1)
    assert [run("monday"), run("tuesday")] == [("first", asked), ("second", asked)]
