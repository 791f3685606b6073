"""A job gets exactly the dependencies that it declares, from its user's own indexes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

import cartwheel
from cartwheel.client.dependencies.lock_files import pins_in
from cartwheel.common.wheels.interpreters import this_interpreter
from cartwheel.model.errors import InvalidRequest
from tests.support.package_index import Index, header, reporting, said, sha256, write_project
from tests.support.shipping import said_by_wheels

VERSION_OF_LIB = reporting("lib.VERSION", "lib")


def commit(version):
    files = {"src/fromgit.py": f"VERSION = {version}"}
    write_project("repo", "fromgit", files, more='[project.optional-dependencies]\nmore = ["lib"]')
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "next"]):
        subprocess.run(["git", *identity, *command], cwd="repo", capture_output=True, check=True)


@pytest.fixture
def versions(index):
    return {version: index.add("lib", version) for version in ("1", "2")}


@pytest.fixture
def url(index, monkeypatch):
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.delenv("PIP_FIND_LINKS")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("UV_CACHE_DIR", os.path.abspath(".uv"))
    with index.served() as url:
        yield url


def test_a_header_brings_its_dependencies_and_theirs(consul, index, versions, write):
    windows_only = "absent; sys_platform == 'win32'"
    index.add("top", "3", requires=["lib<2", windows_only, "cartwheel>=9"])
    source = header("Top", "cartwheel") + VERSION_OF_LIB
    plugin = write("job.py", "\ufeff" + source.replace("\n", "\r\n"))
    summary = consul.submit(plugin, write("text", "x"), report="report.json")
    assert list(summary.results()) == [("said", "1")]
    assert summary.python == this_interpreter().minor
    assert summary.packages == {"lib": "1", "top": "3"}
    assert '"top": "3"' in Path("report.json").read_text()


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "# pinned\n-r more/base.txt\n", "more/base.txt": "lib==1"},
        {"pyproject.toml": '[project]\nname = "job"\nversion = "1"\ndependencies = ["lib==1"]'},
        {"plugin.py": "", "other.py": header("lib==1") + VERSION_OF_LIB},
    ],
    ids=["requirements", "pyproject", "header"],
)
def test_a_plain_folder_and_an_edit_to_its_requirements(versions, write, files):
    for wanted in ("1", "2"):
        for name, text in ({"plugin.py": VERSION_OF_LIB} | files).items():
            write(f"job/{name}", text.replace("lib==1", f"lib=={wanted}"))
        assert said_by_wheels("job") == wanted


@pytest.mark.parametrize(
    "setting", ["PIP_INDEX_URL", "pip.conf", "UV_DEFAULT_INDEX", "uv.toml", "header"]
)
def test_the_users_index_is_used_and_only_once(index, url, versions, write, monkeypatch, setting):
    more = ""
    if setting == "pip.conf":
        monkeypatch.setenv("PIP_CONFIG_FILE", write(setting, f"[global]\nindex-url = {url}"))
    elif setting == "uv.toml":
        write(setting, f'[[index]]\nurl = "{url}"\ndefault = true')
    elif setting == "header":
        more = f'[[tool.uv.index]]\nurl = "{url}"\ndefault = true'
    else:
        monkeypatch.setenv(setting, url)
    if setting not in ("PIP_INDEX_URL", "pip.conf"):
        monkeypatch.setenv("PIP_INDEX_URL", "http://127.0.0.1:1/overruled")
    assert said_by_wheels(write("job.py", header("lib", more=more) + VERSION_OF_LIB)) == "2"
    index.requests.clear()
    edited = header("lib", more=more) + reporting("lib.VERSION * 2", "lib")
    assert said_by_wheels(write("job.py", edited)) == "22"
    assert index.requests == []


def test_a_fetched_wheel_keeps_its_scripts_data_and_path_hooks(
    local, index, url, write, monkeypatch
):
    monkeypatch.setenv("PIP_INDEX_URL", url)
    files = {
        "tool.py": "def main(): print('entry point')",
        "tool-1.dist-info/entry_points.txt": "[console_scripts]\ngenerated = tool:main",
        "tool-1.data/scripts/plain": "#!python\nimport tool; print('script')",
        "tool-1.data/data/share/tool.txt": "data",
        "tool.pth": "import sys; sys.hooked = True",
    }
    index.add("tool", "1", files)
    outputs = (
        "[subprocess.check_output(name, text=True).strip() for name in ('generated', 'plain')]"
    )
    data = "(pathlib.Path(tool.__file__).parents[3] / 'share/tool.txt').read_text()"
    source = reporting(f"{outputs}, {data}, sys.hooked", "pathlib", "subprocess", "sys", "tool")
    printed, shared, is_hooked = said(local, write("job.py", header("tool") + source))
    assert printed == ["entry point", "script"]
    assert shared == "data"
    assert is_hooked is True


def test_an_error_from_an_index_hides_its_password(local, url, write, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", url.replace("open-sesame", "wrong-secret"))
    with pytest.raises(cartwheel.JobRefused, match="401") as caught:
        said(local, write("job.py", header("lib") + VERSION_OF_LIB))
    assert "wrong-secret" not in str(caught.value)


LOCKS = {
    "pylock.toml": '[[packages]]\nname = "lib"\nversion = "1"\nsdist.hashes.sha256 = "HASH"',
    "poetry.lock": '[[package]]\nname = "Lib"\nversion = "1"\nfiles = [{hash = "sha256:HASH"}]',
    "pdm.lock": '[[package]]\nname = "lib"\nversion = "1"\nfiles = [{hash = "sha256:HASH"}]',
    "uv.lock": """
        [[package]]
        name = "lib"
        version = "1"
        resolution-markers = ["sys_platform != 'win32'"]
        wheels = [{hash = "sha256:HASH"}]
        [[package]]
        name = "lib"
        version = "2"
        resolution-markers = ["sys_platform == 'win32'"]
        """,
    "requirements.txt": "lib==1 \\\n    --hash=sha256:HASH",
}


@pytest.mark.parametrize("lock", LOCKS)
def test_a_lock_fixes_versions_and_hashes(index, versions, write, lock):
    write("job/plugin.py", VERSION_OF_LIB)
    write("job/requirements.txt", "lib")
    write(f"job/{lock}", LOCKS[lock].replace("HASH", sha256(versions["1"])))
    assert said_by_wheels("job") == "1"
    index.add("lib", "1", {"added.py": ""})
    with pytest.raises(InvalidRequest, match="lib 1 does not match its locked hash"):
        said_by_wheels("job")


def test_a_lock_that_uv_wrote_holds_a_release_and_a_git_commit(index, url, write, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", url)
    index.add("lib", "1")
    commit(1)
    source = reporting("lib.VERSION, fromgit.VERSION", "lib", "fromgit")
    write("job.py", header("lib", f"fromgit @ git+{Path('repo').resolve().as_uri()}") + source)
    subprocess.run(
        [find_uv_bin(), "lock", "--script", "job.py", "--python", sys.executable], check=True
    )
    index.add("lib", "2")
    commit(2)
    assert said_by_wheels("job.py") == ("1", 1)


def test_a_pylock_that_uv_exported_holds_a_release_and_a_git_commit(index, url, write, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", url)
    index.add("lib", "1")
    commit(1)
    write("job/plugin.py", reporting("lib.VERSION, fromgit.VERSION", "lib", "fromgit"))
    needs = ["lib", f"fromgit @ git+{Path('repo').resolve().as_uri()}"]
    write("job/pyproject.toml", f'[project]\nname = "job"\nversion = "1"\ndependencies = {needs}')
    export = [find_uv_bin(), "export", "--output-file=pylock.toml", f"--python={sys.executable}"]
    subprocess.run(export, cwd="job", check=True)
    os.remove("job/uv.lock")
    index.add("lib", "2")
    commit(2)
    assert said_by_wheels("job") == ("1", 1)


@pytest.mark.parametrize(
    "entry",
    [
        'source = {git = "URL?subdirectory=inner&rev=main#abc"}',
        'vcs = {type = "git", url = "URL", commit-id = "abc", subdirectory = "inner"}',
        'source = {type = "git", url = "URL", resolved_reference = "abc", subdirectory = "inner"}',
        'git = "URL"\nrevision = "abc"\nsubdirectory = "inner"',
    ],
    ids=["uv", "pylock", "poetry", "pdm"],
)
def test_each_lock_format_gives_a_git_commit(write, entry):
    lock = write("lock", f'[[package]]\nname = "lib"\nversion = "1"\n{entry}')
    assert pins_in(Path(lock)).commits == [("lib", [], "git+URL@abc#subdirectory=inner")]


def test_a_local_wheel_rebuilt_under_the_same_name_is_not_stale(index, write):
    plugin = write("job.py", header("lib") + VERSION_OF_LIB)
    for code in ("old", "new"):
        index.add("lib", "1", {"lib.py": f"VERSION = {code!r}"})
        assert said_by_wheels(plugin) == code


@pytest.mark.parametrize("form", ["header", "requirements", "project"])
def test_a_path_dependency_is_the_folder_as_it_is_now(local, index, versions, write, form):
    index.add("inner", "7")
    sources = '[tool.uv.sources]\nlib = {path = "../lib", editable = true}'
    if form == "header":
        plugin = write("job/job.py", header("lib", more=sources) + VERSION_OF_LIB)
    elif form == "requirements":
        write("job/requirements.txt", "-e ../lib")
        plugin = Path(write("job/plugin.py", VERSION_OF_LIB)).parent
    else:
        plugin = write_project(
            "job", "job", {"src/job/__init__.py": VERSION_OF_LIB}, ["lib"], sources
        )
    for code in ("old", "new"):
        files = {"src/lib.py": f"import inner\nVERSION = {code!r} + inner.VERSION"}
        write_project("lib", "lib", files, ["inner"])
        assert said_by_wheels(plugin) == f"{code}7"
    if form == "header":  # A worker installs every form alike, so one is enough.
        assert said(local, plugin) == "new7"


def test_a_dependency_with_no_wheel_is_built_on_the_client(consul, index, write):
    index.add_source("pure", {"src/pure.py": "VERSION = 'built'"})
    index.add_source("compiled", {"src/compiled.py": "VERSION = 'built'", "binary": ""})
    source = reporting("pure.VERSION, compiled.VERSION", "pure", "compiled")
    assert said(consul, write("job.py", header("pure", "compiled") + source)) == ("built", "built")


@pytest.mark.parametrize(
    ("top", "message"),
    [
        (header("lib==1", "lib==2"), r"(?s)cannot be resolved.*lib==1.*lib==2.*unsatisfiable"),
        (header("lbi"), "(?s)cannot be resolved.*lbi was not found"),
        (header("lib=1"), "'lib=1' is not a requirement"),
        (header("--no-index"), "is not a requirement"),
        ("# /// script\n# dependencies = [lib]\n# ///\n", "header of job.py is not valid TOML"),
        ("# /// script\n# dependencies = ['lib']\n", "must have one header"),
        ("# /// script\n# dependecies = ['lib']\n# ///\n", "has 'dependecies'"),
        (header(more="requires-python = '3.11'"), "requires-python must be like"),
        (header(more="requires-python = 3.11"), "requires-python must be in quotes"),
        (header("lib", more="tool = 3"), "tool must be a table"),
        (header("lib", more="[tool.uv.index]"), "index must be a list"),
        ("", r'(?s)no module lib\b.*# /// script\n# dependencies = \["lib"\]\n# ///'),
        ("import yaml\n", r'dependencies = \["PyYAML"\]'),
    ],
)
def test_bad_requirements_are_refused_with_the_reason(local, versions, write, top, message):
    with pytest.raises(cartwheel.JobRefused, match=message):
        said(local, write("job.py", top + VERSION_OF_LIB))


def test_a_missing_import_in_a_task_says_where_to_declare_it(local, write):
    write("job/plugin.py", reporting("__import__('absent')"))
    with pytest.raises(
        cartwheel.JobFailed, match=r"(?s)line 1: .*no module absent.*requirements.txt"
    ):
        said(local, "job")


def test_a_damaged_dependency_is_named(local, versions, write):
    versions["2"].write_bytes(versions["2"].read_bytes().replace(b"VERSION", b"VERSIOM"))
    with pytest.raises(cartwheel.JobRefused, match=r"(?s)lib-2-py3-none-any.whl.*Bad CRC"):
        said(local, write("job.py", header("lib") + VERSION_OF_LIB))


def test_clashing_versions_run_side_by_side(consul, versions, write, gates, background):
    source = reporting("gates.arrive('map') or gates.hold() or lib.VERSION", "gates", "lib")
    text = write("text", "x")
    jobs = [
        background(consul.submit, write(f"v{v}.py", header(f"lib=={v}") + source), text)
        for v in "12"
    ]
    gates.wait("map", 2)
    gates.open()
    assert [list(job.result().results()) for job in jobs] == [[("said", "1")], [("said", "2")]]


@pytest.mark.install
def test_other_versions_of_cartwheels_own_libraries_from_the_real_index(local, write):
    source = """
import cloudpickle, google.protobuf, grpc

def Flow(text):
    found = lambda: (cloudpickle.__version__, google.protobuf.__version__, grpc.__version__)
    return text.read().map(lambda *_: [("said", found)]).reduce(lambda _, values: values[0]())
"""
    pinned = header("cloudpickle==2.2.1", "protobuf==4.25.3", "grpcio==1.70.0")
    assert said(local, write("job.py", pinned + source)) == ("2.2.1", "4.25.3", "1.70.0")


def test_a_git_branch_is_followed_until_it_is_locked_and_keeps_its_extras(index, write):
    index.add("lib", "1")
    source = reporting("lib.VERSION, fromgit.VERSION", "lib", "fromgit")
    write("job.py", header(f"fromgit[more] @ git+{Path('repo').resolve().as_uri()}") + source)
    for version in (1, 2):
        commit(version)
        assert said_by_wheels("job.py") == ("1", version)
    lock = [find_uv_bin(), "lock", "--script=job.py", f"--python={sys.executable}", "--no-index"]
    subprocess.run([*lock, f"--find-links={index.folder}"], check=True)
    commit(3)
    assert said_by_wheels("job.py") == ("1", 2)


def test_a_wheel_republished_at_its_url_is_not_stale(index, url, write):
    for code in ("old", "new"):
        wheel = index.add("lib", "1", {"lib.py": f"VERSION = {code!r}"})
        plugin = write("job.py", header(f"lib @ {url}/{wheel.name}") + VERSION_OF_LIB)
        assert said_by_wheels(plugin) == code


@pytest.mark.install
def test_requirements_that_a_path_dependency_computes_are_not_stale(write):
    index = Index(Path("wheels").resolve())
    write(
        "computing/setup.py",
        "import setuptools\n"
        "setuptools.setup(name='computing', install_requires=[open('needs').read()])",
    )
    write("job/plugin.py", reporting("cartwheel_test_lib.VERSION", "cartwheel_test_lib"))
    write("job/requirements.txt", "../computing")
    for version in ("1", "2"):
        write(
            "computing/needs",
            f"cartwheel_test_lib @ {index.add('cartwheel_test_lib', version).as_uri()}",
        )
        assert said_by_wheels("job") == version


def test_a_headers_own_folder_of_wheels_is_watched(index, write):
    folder = Index(Path("own"))
    plugin = write("job.py", header("lib", more='[tool.uv]\nfind-links = ["own"]') + VERSION_OF_LIB)
    for version in ("1", "2"):
        folder.add("lib", version)
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("PIP_FIND_LINKS")
            assert said_by_wheels(plugin) == version


def test_a_lock_with_clashing_groups(index, url, versions, write, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", url)
    index.add("plain", "1")
    write("job/plugin.py", reporting("plain.VERSION", "plain"))
    project = '[project]\nname = "job"\nversion = "1"\ndependencies = ["plain"]\n'
    groups = '[dependency-groups]\na = ["lib==1"]\nb = ["lib==2"]\n'
    write(
        "job/pyproject.toml",
        project + groups + '[tool.uv]\nconflicts = [[{group = "a"}, {group = "b"}]]',
    )
    subprocess.run([find_uv_bin(), "lock", "--python", sys.executable], cwd="job", check=True)
    index.add("plain", "2")
    assert said_by_wheels("job") == "1"
    write("job/pyproject.toml", project.replace('"plain"', '"plain>=2"'))
    with pytest.raises(InvalidRequest, match=r"uv.lock fixes the versions, so lock again"):
        said_by_wheels("job")


def test_extras_do_not_hide_a_projects_requirements_file(versions, write):
    folder = write_project("job", "job", {"src/job.py": VERSION_OF_LIB}, ["pytest; extra == 'dev'"])
    write("job/requirements.txt", "lib==1")
    assert said_by_wheels(folder) == "1"
