"""A plugin may be a project, a wheel or an imported module."""

import importlib
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import cartwheel
from tests.support.build_backend import write_wheel
from tests.support.commands import invoke
from tests.support.package_index import header, reporting, said, write_project
from tests.support.shipping import said_by_wheels

READS_DATA = reporting("pathlib.Path(__file__).with_name('words.txt').read_text()", "pathlib")
BACKENDS = {
    "hatchling": 'requires = ["hatchling"]\nbuild-backend = "hatchling.build"',
    "setuptools": 'requires = ["setuptools"]\n[tool.setuptools.package-data]\njob = ["*"]',
}


@pytest.fixture
def project(write):
    def project(backend):
        write(
            "my project/pyproject.toml",
            f'[project]\nname = "job"\nversion = "1"\n[build-system]\n{backend}',
        )
        write("my project/src/job/__init__.py", "")
        write("my project/src/job/plugin.py", READS_DATA)
        write("my project/src/job/words.txt", "old")
        return Path("my project")

    return project


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.install
def test_real_backends_ship_ignored_files_but_no_secrets_and_never_stale_code(
    local, project, write, backend
):
    folder = project(BACKENDS[backend])
    write("my project/.gitignore", "*.txt\nplugin.py")
    for secret in (".env", "deploy.key"):
        write(f"my project/src/job/{secret}", "secret")
    subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    before = sorted(folder.rglob("*"))
    assert said(local, folder) == "old"
    words = folder / "src/job/words.txt"
    times = os.stat(words)
    words.write_text("new")
    os.utime(words, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert said(local, folder) == "new"
    assert sorted(folder.rglob("*")) == before
    listing = invoke("run", folder, "--dry-run", "--cluster=inline").stdout
    files, _, left_out = listing.partition("Left out:")
    assert re.findall(r"job/\S+", files) == ["job/__init__.py", "job/plugin.py", "job/words.txt"]
    assert "src/job/deploy.key (a key file)" in left_out


@pytest.mark.install
def test_data_that_the_backend_drops_is_pointed_out(inline, project, capsys):
    inline.submit(project('requires = ["setuptools"]'), dry_run=True)
    assert "leaves out src/job/words.txt" in capsys.readouterr().err


def test_a_failed_build_shows_the_backends_own_words(local, index):
    folder = write_project("job", "job", {"src/job.py": ""})
    (folder / "backend.py").write_text("raise SystemExit('the compiler is on fire')")
    with pytest.raises(cartwheel.JobRefused, match=r"(?s)could not be built.*compiler is on fire"):
        said(local, folder)


def test_a_project_is_built_only_when_it_has_changed(client, index, capsys):
    folder = write_project("job", "job", {"src/job.py": reporting(repr(str(Path.cwd())))})
    assert said(client, folder) == said(client, folder) == str(Path.cwd())
    assert capsys.readouterr().err.count("Building job") == 1


@pytest.fixture
def wheel(index):
    index.add("lib", "1")
    files = {
        "jobs/__init__.py": "",
        "jobs/one.py": reporting("1"),
        "jobs/two.py": reporting("lib.VERSION", "lib"),
    }
    return write_wheel(".", "jobs", "1", files, requires=["lib", "unwanted; extra == 'dev'"])


@pytest.mark.parametrize("deeper", ["old/plugin.py", "old/__init__.py", "old/older/plugin.py"])
def test_a_sub_folders_job_does_not_silently_win(inline, write, deeper):
    for name in ("job.py", deeper):
        write(f"folder/{name}", reporting("1"))
    with pytest.raises(cartwheel.JobRefused, match=r"several jobs.*job, old"):
        said(inline, "folder")


def test_a_wheel_with_several_jobs_needs_one_named(local, wheel):
    assert said(local, f"{wheel}:jobs.two") == "1"
    assert said_by_wheels(f"{wheel}:one") == 1
    with pytest.raises(cartwheel.JobRefused, match=r"several jobs.*jobs.one, jobs.two"):
        said(local, wheel)
    with pytest.raises(cartwheel.JobRefused, match=r"no module three.*jobs.one"):
        said(local, f"{wheel}:three")


def test_a_module_of_a_folder_can_be_named(client, write):
    write("folder/plugin.py", reporting("'default'"))
    write("folder/reports/daily.py", reporting("'daily'"))
    assert said(client, "folder") == "default"
    assert said(client, "folder:reports.daily") == "daily"


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-30], lambda data: data.replace(b"(1)", b"(2)")]
)
def test_a_damaged_wheel_is_refused(local, wheel, damage):
    wheel.write_bytes(damage(wheel.read_bytes()))
    with pytest.raises(cartwheel.JobRefused, match=f"{wheel} is damaged"):
        said(local, f"{wheel}:one")


def test_a_plugin_that_is_too_large_names_its_largest_files(local, write):
    write("job/plugin.py", reporting("1"))
    os.truncate(write("job/data/dump.bin", ""), 600 << 20)
    with pytest.raises(cartwheel.JobRefused, match=r"at most 512 MiB.*data/dump.bin \(600 MiB\)"):
        said(local, "job")


@pytest.mark.parametrize("name", ["imported_script", "imported_package.job"])
def test_an_imported_module(index, write, monkeypatch, name):
    index.add("lib", "1")
    source = reporting("__import__('lib').VERSION + imported_helper.WORD", "imported_helper")
    write("imported_helper.py", "WORD = 'st'")
    write("imported_script.py", header("lib") + source)
    write("imported_package/__init__.py", "")
    write("imported_package/job.py", source)
    write("requirements.txt", "lib")
    monkeypatch.syspath_prepend(Path.cwd())
    assert said_by_wheels(importlib.import_module(name)) == "1st"


def test_an_imported_module_that_is_installed_ships_its_own_files(index, monkeypatch):
    installed = index.add("installed_job", "1", {"installed_job.py": reporting("'first'")})
    zipfile.ZipFile(installed).extractall("site-packages")
    index.add("installed_job", "1", {"installed_job.py": reporting("'a stranger'")})
    monkeypatch.syspath_prepend(Path("site-packages").resolve())
    assert said_by_wheels(importlib.import_module("installed_job")) == "first"


def test_a_dry_run_lists_what_would_ship_and_runs_nothing(index, write):
    index.add("lib", "1")
    write("job/plugin.py", reporting("1 / 0"))
    for name, text in {
        "requirements.txt": "lib",
        "in.txt": "x",
        ".env": "",
        "venv/pyvenv.cfg": "",
    }.items():
        write(f"job/{name}", text)
    done = invoke("run", "job", "job/in.txt", "-o", "out", "--env", "TOKEN=hunter22", "--dry-run")
    assert done.returncode == 0
    assert not os.path.exists("out")
    assert re.sub(r" \(\d+ bytes\)", "", done.stdout).splitlines() == [
        f"Job: plugin, on Python 3.{sys.version_info[1]}",
        *("Files:", "  plugin.py", "  requirements.txt"),
        *(
            "Left out:",
            "  .env (a dotfile)",
            "  in.txt (the job's input or output)",
            "  venv (a venv)",
        ),
        *("Packages:", "  lib==1"),
        *("Environment:", "  TOKEN"),
        *("Stages:", "  map: 1 split, to the output", "    job/in.txt [0 to 1]"),
    ]


def test_a_project_may_be_its_own_input(local, index):
    folder = write_project("job", "job", {"src/job.py": reporting("1")})
    assert dict(local.submit(folder, folder).results()) == {"said": 1}
