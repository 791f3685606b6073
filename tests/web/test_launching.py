"""The launch form without JavaScript: nothing is lost, and a form starts one job."""

import html
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from cartwheel.client.inputs.web_uploads import WebUpload
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.limits import LIMITS
from cartwheel.web.submitter import Submitter
from tests.web.launching import ECHO, Unreliable, site_on
from tests.web.results import words_of


@pytest.fixture(scope="module", autouse=True)
def echo(consul, tmp_path_factory):
    plugin = tmp_path_factory.mktemp("echo") / "echo.py"
    plugin.write_text(ECHO)
    consul.publish(plugin)


@pytest.fixture
def rows_of(consul):
    """`rows_of(page)` waits for the job whose page that is, and returns its TSV's rows."""

    def rows_of(page):
        output = Path(consul.wait(job_on(page)).output)
        text = "".join(part.read_text() for part in sorted(output.glob("part-*")))
        return [tuple(map(str.strip, line.split("\t"))) for line in text.splitlines()]

    return rows_of


def launch(site, values=(), files=(), plugin="echo@1"):
    uploads = [("input:", file) for file in files]
    return site.post(f"/launch/{plugin}", {"format": "tsv", **dict(values)}, files=uploads)


def job_on(page):
    assert "/jobs/" in page.url, problems_on(page)
    return urlsplit(page.url).path.removeprefix("/jobs/")


def kept_on(page):
    kept = {}
    for key, text in re.findall(r'name="(kept:.*?)" value="(.*?)"', page.text):
        kept.setdefault(key, []).append(html.unescape(text))
    return kept


def problems_on(page):
    found = re.findall(r'id="about:([^"]*)"[^>]*>\s*<p class="problem">(.*?)</p>', page.text)
    return {key: html.unescape(problem) for key, problem in found}


def folder_of(text, home):
    return home / "ui" / "uploads" / WebUpload.parse(text).folder


def test_an_error_keeps_the_files_which_can_be_removed_and_replaced(site, rows_of):
    files = [("a.txt", b"old"), ("b.txt", b"unwanted"), ("c.txt", b"kept")]
    page = launch(site, {"option:times": "two", "option:note": "mine"}, files)
    assert problems_on(page) == {"option:times": "“two” is not a whole number."}
    assert 'value="mine"' in page.text
    kept = kept_on(page)
    page = launch(site, kept | {"remove": kept["kept:input:"][1]}, [("a.txt", b"new")])
    assert rows_of(page) == [("a.txt", "new  a"), ("c.txt", "kept  a")]


def test_a_master_that_is_down_loses_nothing(site, consul, rows_of):
    cluster = Unreliable(consul._chosen_cluster())
    with site_on(cluster) as own:
        form = dict(re.findall(r'name="(\w+_key)" value="(.+?)"', own.get("/launch/echo").text))
        cluster.is_down = True
        files = {"input:": ("a.txt", b"x"), "option:extra": ("side.txt", b"side")}
        page = own._session.post(f"{own.url}/launch/echo@1", form | {"limit": "7"}, files=files)
        assert page.status_code == 503
        assert "The cluster cannot take the job" in page.text
        assert 'value="7"' in page.text
        cluster.is_down = False
        assert rows_of(launch(own, kept_on(page))) == [("a.txt", "x  a side")]


def test_a_kept_id_names_nothing_but_an_upload(site, write):
    (kept,) = kept_on(launch(site, {"limit": "x"}, [("a.txt", b"x")]))["kept:input:"]
    folder = kept.partition("/")[0]
    others = [os.path.abspath(write("other", "x")), "../../cluster.key", folder, f"{folder}/.."]
    others += [f"{folder}/../../../cluster.key", f"{folder}/", f"{kept}\0", f"../uploads/{kept}"]
    page = launch(site, {"kept:input:": others})
    assert problems_on(page) == {"input:": "Choose a file, or give a path."}


def test_names_arrive_as_given_and_when_run_again(site, rows_of):
    names = ["n" * 80 + ".txt", "-", "-x", ".hidden", "東京" * 60 + ".txt", "twice", "twice"]
    names += ["_SUCCESS", "part-00000", "[a]*?.txt", "~", "***", " a, b "]
    page = launch(site, files=[(name, str(n).encode()) for n, name in enumerate(names)])
    expected = [(name.strip(), f"{n}  a") for n, name in enumerate(names)]
    assert rows_of(page) == expected
    assert "<dd>" + ", ".join(names[:10]) in page.text
    assert rows_of(site.post(f"/jobs/{job_on(page)}/again")) == expected


def test_a_failed_jobs_form_is_reopened_and_its_file_mended(site, consul, home, rows_of):
    values = {
        "option:times": "2",
        "option:tags": ["", "b,c"],
        "encoding": "cp1252",
        "format": "tsv",
    }
    files = [("input:", ("a.txt", b"bad")), ("input:", ("b.txt", b"good"))]
    failed = job_on(
        site.post("/launch/echo", values, files=[*files, ("option:extra", ("s", b"s"))])
    )
    with pytest.raises(Exception, match="AssertionError"):
        consul.wait(failed)
    cluster = consul._chosen_cluster()
    with cluster.master() as master:
        assert Submitter(cluster).can_reopen(master.view(failed).history)

    form = site.get(f"/launch/echo@1?from={failed}")
    for shown in ('value="2"', 'value="b,c" checked', 'value="cp1252"', "<details open>"):
        assert shown in form.text
    assert 'value="tsv" selected' in form.text
    kept = kept_on(form)
    folders = [folder_of(text, home) for texts in kept.values() for text in texts]
    for folder in folders[1:]:  # These are about to expire.
        os.utime(folder, (0, 0))
    page = launch(site, values | kept, [("a.txt", b"fine")])
    assert rows_of(page) == [("a.txt", "fine fine  b,c s"), ("b.txt", "good good  b,c s")]
    assert [folder.exists() for folder in folders] == [True, True, True]

    with pytest.raises(Exception, match="AssertionError"):
        consul.wait(job_on(site.post(f"/jobs/{failed}/again")))
    assert site.get(f"/launch/kinds?from={failed}").status_code == 404


def test_expired_uploads_are_named_as_the_cause(site, home, rows_of):
    page = launch(site, files=[("a.txt", b"x")])
    rows_of(page)
    job = job_on(page)
    kept = kept_on(site.get(f"/launch/echo?from={job}"))
    os.utime(folder_of(kept["kept:input:"][0], home), (0, 0))
    launch(site)  # Any form that is sent removes what has expired.
    assert "its uploads have been deleted" in site.get(f"/jobs/{job}").text
    for form in (site.get(f"/launch/echo?from={job}"), launch(site, kept)):
        assert problems_on(form)["input:"].startswith("“a.txt” has been deleted")
    assert rows_of(launch(site, kept, [("a.txt", b"y")])) == [("a.txt", "y  a")]


def test_one_file_too_many_is_counted_and_all_are_kept(site, home):
    page = launch(site, files=[(f"{n}.txt", b"x") for n in range(LIMITS.upload_files + 1)])
    assert problems_on(page)["input:"].startswith("That is 1,001 files")
    kept = kept_on(page)["kept:input:"]
    assert len(kept) == 1001
    for text in kept:
        shutil.rmtree(folder_of(text, home))
    page = launch(site, files=[("a", b"")] * 6000)
    assert page.status_code == 413
    assert "may send 1,000 files" in page.text


@pytest.mark.parametrize(
    ("values", "field", "problem"),
    [
        ({"input:": "data.csv"}, "input:", "“data.csv” does not exist on .* starts in /"),
        ({"input:": "/no/*.csv"}, "input:", "serves this page\\. If the file is on your own"),
        ({"option:extra": "stop.txt"}, "option:extra", "“stop.txt” does not exist on"),
        ({"limit": "0"}, "limit", "from 1 up"),
        ({"partition_by": "a, a"}, "partition_by", "each column once"),
        ({"partition_by": "a/b"}, "partition_by", "must begin with a letter"),
        ({"partition_by": "key", "format": "xlsx"}, "partition_by", "format must be TSV, CSV"),
        ({"part_rows": "5", "format": "files"}, "part_rows", "has no rows"),
    ],
)
def test_an_error_gives_its_cause_at_its_field_and_names_no_flag(site, values, field, problem):
    problems = problems_on(launch(site, {"input:": __file__} | values))
    assert list(problems) == [field]
    assert re.search(problem, problems[field])
    assert not re.search(r" --?\w", problems[field])


def test_a_form_that_is_sent_twice_starts_one_job_unless_it_differs(site, rows_of):
    def send(content):
        return launch(site, {"one_time_key": "k"}, [("a.txt", content)])

    def again(key):
        return site.post(f"/jobs/{job_on(first)}/again", {"one_time_key": key})

    with ThreadPoolExecutor() as pool:
        first, second, other = pool.map(send, [b"x", b"x", b"y"])
        assert first.url == second.url
        assert rows_of(first) == [("a.txt", "x  a")]
        assert rows_of(other) == [("a.txt", "y  a")]
        assert 'name="one_time_key"' in site.get(f"/jobs/{job_on(first)}").text
        reruns = list(pool.map(again, "kkl"))
    assert reruns[0].url == reruns[1].url != reruns[2].url
    assert rows_of(reruns[0]) == rows_of(reruns[2])


def test_either_version_is_launched_and_a_withdrawn_ones_form_moves_on(
    site, consul, write, rows_of
):
    for number in (1, 2):
        source = f"def Map(source, line): yield {number}, line\nReduce = None"
        consul.publish(write("twofold.py", source))
    assert "Version 2, and 1 earlier" in site.get("/launch").text
    assert "nothing called threefold to launch" in site.get("/launch/threefold").text
    assert 'href="/launch/twofold@1"' in site.get("/launch/twofold").text
    assert 'href="/launch/twofold@2"' in site.get("/launch/twofold@1").text
    assert rows_of(launch(site, files=[("a", b"x")], plugin="twofold@1")) == [("1", "x")]
    consul.unpublish("twofold@1")
    page = launch(site, files=[("a", b"x")], plugin="twofold@1")
    assert 'action="/launch/twofold@2"' in page.text
    assert rows_of(launch(site, kept_on(page), plugin="twofold@2")) == [("2", "x")]


def test_a_plugin_of_which_less_was_stored_is_described_again(site, consul, write):
    source = "def Map(s, l, *, places=['Paris, France']): yield 1, 1\nReduce = None"
    name = consul.publish(write("places.py", source))
    with consul._chosen_cluster().master() as master:
        plugin = master.find_plugin(name)
        (option,) = plugin.description.options
        options = (replace(option, defaults=None, can_give_default=False),)
        description = replace(plugin.description, options=options)
        master.publish(replace(plugin, name="older", description=description))
    assert ">Paris, France</textarea>" in site.get("/launch/older").text


def test_a_plain_query_is_run_again_and_a_credential_is_not_kept(site, rows_of):
    plain = "https://example.test/?city=Paris&page=2"
    page = launch(site, {"option:note": plain}, [("a", b"x")])
    assert rows_of(page) == [("a", f"x {plain} a")]
    assert "Run again" in site.get(f"/jobs/{job_on(page)}").text
    assert rows_of(site.post(f"/jobs/{job_on(page)}/again")) == rows_of(page)

    page = launch(site, {"option:note": f"{plain}&token=hush"}, [("a", b"x")])
    rows_of(page)
    assert "may be a password" in site.post(f"/jobs/{job_on(page)}/again").text
    form = site.get(f"/launch/echo?from={job_on(page)}")
    assert "hush" not in form.text
    assert "Paste the whole address again" in problems_on(form)["option:note"]


def test_a_format_says_what_it_leaves_out(site):
    form = site.get("/launch/echo").text
    assert '<option value="csv" selected>' in form
    assert '<option value="txt">Text: leaves out the keys' in form


def test_a_cluster_that_cannot_detach_says_so_and_has_no_form(consul):
    cluster = Unreliable(consul._chosen_cluster())
    cluster.can_detach = False
    with site_on(cluster) as own:
        for path in ("/launch", "/launch/echo"):
            page = own.get(path).text
            assert "Jobs cannot be started from these pages on unreliable" in page
            assert "<form" not in page


def test_a_missing_default_file_is_asked_for_and_unseen_values_are_shown(site, consul, write):
    source = """
from pathlib import Path
def Map(source, line, *, sep: str = "\\t", n: int | None = None, side: Path = Path("absent.txt")):
    yield line, 1
Reduce = None
"""
    consul.publish(write("unseen.py", source))
    refused = launch(site, files=[("a.txt", "a")], plugin="unseen@1")
    assert "Choose a file" in problems_on(refused)["option:side"]
    values = kept_on(refused) | {"option:side": str(Path(write("side.txt", "")).absolute())}
    assert "sep <tab> n (not set)" in words_of(launch(site, values, plugin="unseen@1"))


def test_a_refusal_is_a_sentence_and_is_not_called_an_outage(consul, site, monkeypatch):
    assert "The reason: echo has no version '99'" in words_of(site.get("/launch/echo@99"))

    def refuse(*_):
        raise InvalidRequest("there is no room")

    monkeypatch.setattr(Submitter, "submit", refuse)
    with site_on(consul._chosen_cluster()) as own:
        page = launch(own, files=[("a.txt", "a")])
    assert "The job was refused" in page.text
    assert kept_on(page)
