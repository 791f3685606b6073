"""The right files go into a plugin's wheel, and exactly those run."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import cartwheel
from tests.support.shipping import prepared

ECHO = "def Map(source, line): yield 'said', WORD\nReduce = None\n"


@pytest.fixture
def text(write):
    return write("text", "x")


def said(client, plugin, text):
    return dict(client.submit(plugin, text).results())["said"]


def wheel_of(plugin, **options):
    job = prepared(plugin, **options)
    return job.wheel_cache.path(job.request.environment.user_wheels[0])


def shipped(plugin, **options):
    with zipfile.ZipFile(wheel_of(plugin, **options)) as wheel:
        return [name for name in wheel.namelist() if ".dist-info/" not in name]


def test_a_script_takes_the_siblings_it_imports(client, write, text):
    write("job.py", "import first\nWORD = first.word()\n" + ECHO)
    write("first.py", "def word():\n    from package.second import WORD\n    return WORD")
    write("package/__init__.py", "")
    write("package/second.py", "from loose import third\nWORD = third.WORD")
    write(
        "loose/third.py", "import pathlib\nWORD = pathlib.Path(__file__).with_name('w').read_text()"
    )
    write("loose/w", "hello")
    write("unrelated.py", "")
    assert said(client, "job.py", text) == "hello"
    write("datasets/prepare.py", "")
    write("first.py", "from datasets import load_dataset")
    assert shipped("job.py") == ["first.py", "job.py"]


@pytest.mark.parametrize(
    ("entry", "statement"),
    [
        ("plugin.py", "from helper import WORD"),
        ("__init__.py", "from .helper import WORD"),
        ("__init__.py", "from helper import WORD"),
    ],
)
def test_a_folder(client, write, text, entry, statement):
    write(f"my job/{entry}", f"{statement}\n{ECHO}")
    write("my job/helper.py", "WORD = 'hello'")
    assert said(client, "my job", text) == "hello"


@pytest.mark.parametrize("name", ["random.py", "2 word-count.v2.py", "cartwheel.py", "słowa.py"])
def test_a_script_may_have_any_name(local, write, text, name):
    plugin = write(name, "import random\nWORD = random.Random.__name__\n" + ECHO)
    assert said(local, plugin, text) == "Random"


def test_a_folders_files_keep_their_names_and_can_be_run(local, write, text):
    os.chmod(write("job/100%25.sh", "#!/bin/sh\necho ran"), 0o755)
    script = "pathlib.Path(__file__).with_name('100%25.sh')"
    source = f"import pathlib, subprocess\nWORD = subprocess.check_output({script})\n"
    write("job/plugin.py", source + ECHO)
    assert said(local, "job", text) == b"ran\n"


def test_a_sibling_that_hides_the_standard_library_is_refused(inline, write, text):
    write("statistics.py", "WORD = 1")
    with pytest.raises(cartwheel.JobRefused, match=r"'statistics'.*Rename it"):
        inline.submit(write("job.py", "from statistics import WORD\n" + ECHO), text)


def test_secrets_venvs_and_the_jobs_own_data_never_ship(write):
    private = [".env", ".git/config", "cluster.key", "id_rsa", "env/pyvenv.cfg", "env/lib.py"]
    for name in ["plugin.py", "stop.txt", "input.txt", "out/part", "__pycache__/a.pyc", *private]:
        write(f"job/{name}", "")
    os.symlink(os.path.abspath(write("outside", "")), "job/leads-outside")
    os.symlink(".git/config", "job/leads-to-a-secret")
    os.symlink(".", "job/loop")
    write("job/uv.toml", 'index-url = "https://me:secret@host"')
    write("job/prod.env", "")
    write("job/account.json", '{"key": "-----BEGIN PRIVATE KEY-----"}')
    parts = [{"name": "part", "bytes": 0, "crc32": 0}]
    manifest = {"version": 1, "job_id": "", "format": "tsv", "parts": parts}
    write("job/out/_SUCCESS", json.dumps(manifest))
    names = shipped("job", inputs="job/input.txt", output="job/out", overwrite=True)
    assert names == ["plugin.py", "stop.txt"]


def test_the_wheel_is_valid_and_depends_only_on_content(write):
    first = wheel_of(write("job.py", ECHO)).read_bytes()
    os.utime("job.py", (1e9, 1e9))
    path = wheel_of("job.py")
    assert path.read_bytes() == first
    assert {member.date_time[0] for member in zipfile.ZipFile(path).infolist()} == {1980}
    subprocess.run([sys.executable, "-m", "wheel", "unpack", path], check=True)  # verifies RECORD


def test_an_edit_that_keeps_size_and_time_still_runs(client, write, text):
    write("job.py", "import helper\nWORD = helper.WORD + 'v1'\n" + ECHO)
    write("helper.py", "WORD = 'v1'")
    assert said(client, "job.py", text) == "v1v1"
    for edited, expected in {"job.py": "v1v2", "helper.py": "v2v2"}.items():
        times = os.stat(edited)
        write(edited, Path(edited).read_text().replace("v1", "v2"))
        os.utime(edited, ns=(times.st_atime_ns, times.st_mtime_ns))
        assert said(client, "job.py", text) == expected


def test_two_versions_at_once_each_run_their_own_code(consul, write, text, gates, background):
    jobs = []
    for version in (1, 2):
        source = f"""
            import gates

            def Map(source, line):
                gates.arrive("map")
                gates.hold()
                yield "said", {version}

            Reduce = None
            """
        jobs.append(background(said, consul, write("job.py", source), text))
        gates.wait("map", version)
    gates.open()
    assert [job.result() for job in jobs] == [1, 2]
