"""The UI's guards, forms and downloads, over plain HTTP."""

import http.client
import io
import json
import os
import subprocess
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow.parquet as pq
import pytest
import requests

from cartwheel import Plugin
from tests.support.commands import invoke, with_policy
from tests.support.jobs import WORDCOUNT
from tests.support.processes import started, wait_for
from tests.support.servers import web_site
from tests.web.site import Site


@pytest.fixture(scope="module")
def job(consul, tmp_path_factory):
    """A finished job, for tests that change nothing."""
    folder = tmp_path_factory.mktemp("job")
    (folder / "text").write_text("a b")
    return consul.submit(WORDCOUNT, folder / "text", output=folder / "out.tsv", reducers=2).job_id


def result_after(site, page):
    """Wait for the job whose page this is, and return its result."""
    return wait_for(lambda: site.get(urlsplit(page.url).path + "/result")).text


def test_nothing_is_served_without_the_token(site, job):
    with requests.Session() as stranger:
        stranger.trust_env = False
        for path in ("/", "/?token=wrong", "/static/site.css", f"/jobs/{job}/result", "/nowhere"):
            answer = stranger.get(site.url + path)
            assert answer.status_code == 401
            assert job not in answer.text
        entry = stranger.get(
            site.link.replace("/?", "//elsewhere.invalid/?q=x&"), allow_redirects=False
        )
    assert entry.headers["Location"] == "/elsewhere.invalid/?q=x"
    assert "HttpOnly" in entry.headers["Set-Cookie"]
    assert site.link.partition("token=")[2] not in str(entry.headers)


def test_another_host_name_and_another_sites_form_are_refused(site, job):
    assert site.url.startswith("http://127.0.0.1:")
    assert site.get("/", headers={"Host": "rebound.invalid"}).status_code == 400
    again = f"/jobs/{job}/again"
    assert site.post(again, {"form_key": "guess"}).status_code == 403
    assert site.post(again, headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
    assert site.get(again).status_code == 405
    assert "default-src 'none'" in site.get("/").headers["Content-Security-Policy"]


def test_an_upload_past_the_limit_is_refused_before_it_is_sent(site):
    connection = http.client.HTTPConnection(urlsplit(site.url).netloc)
    connection.request("POST", "/launch/kinds", headers={"Content-Length": str(10**9 + 1)})
    assert connection.getresponse().status == 413


def test_each_kind_of_option_arrives_as_its_type(site, write):
    values = {
        "times": "2",
        "ratio": "0.5",
        "loud": "true",
        "mode": "b",
        "sizes": "3, 4",
        "prefix": "",
    }
    form = {f"option:{name}": value for name, value in values.items()}
    form |= {"input:": os.path.abspath(write("text", "x")), "format": "txt"}
    page = site.post("/launch/kinds", form, files={"option:extra": ("../../side.txt", b"more")})
    assert result_after(site, page) == "(2, 0.5, True, 'b', [3, 4], '', 'more')\n"
    again = site.post(urlsplit(page.url).path + "/again")
    assert result_after(site, again).endswith("'more')\n")


def test_a_side_file_may_be_a_url(site, write):
    form = {"option:times": "1", "input:": os.path.abspath(write("text", "x")), "format": "txt"}
    with web_site() as web:
        web.files["/extra"] = b"far"
        page = site.post("/launch/kinds", form | {"option:extra": f"{web.url}/extra"})
        assert result_after(site, page).endswith("'far')\n")
        page = site.post("/launch/kinds", form | {"option:extra": f"{web.url}/absent"})
        assert "404 Not Found" in page.text


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("option:times", "", "This is required"),
        ("option:ratio", "1,5", "is not a number"),
        ("option:sizes", "1,x", "is not a whole number"),
        ("option:extra", "/nowhere", "does not exist"),
        ("input:", "/nowhere", "does not exist"),
        ("input:", "-", "is not a file or a folder"),
        ("input:", "file://-", "is not a file or a folder"),
        ("input:", "file:///dev/null", "is not a file or a folder"),
        ("input:", "~\0", "has a NUL"),
        ("option:extra", "~\0", "does not exist"),
        ("encoding", "klingon", "no text encoding"),
        ("skip_bad", "-1", "Give a number"),
    ],
)
def test_errors_stand_beside_their_fields(site, field, value, message):
    page = site.post("/launch/kinds", {"option:times": "1", "input:": str(WORDCOUNT), field: value})
    assert page.status_code == 422
    assert page.text.count("aria-invalid") == 1
    assert message in page.text.partition(f'id="about:{field}"')[2].partition("</div>")[0]


@pytest.mark.parametrize(
    "change",
    [
        lambda: Path("out.tsv").write_text("secret!\n"),
        lambda: (os.rename("out.tsv", "moved"), os.symlink("moved", "out.tsv")),
        lambda: os.unlink("out.tsv"),
    ],
    ids=["rewritten", "replaced by a link", "removed"],
)
def test_only_the_jobs_own_output_is_served(site, consul, write, change):
    job = consul.submit(WORDCOUNT, write("text", "a b"), output="out.tsv", reducers=2).job_id
    assert site.get(f"/jobs/{job}/result").text == "a\t1\nb\t1\n"
    assert site.get(f"/jobs/{job}/result?output=../text").status_code == 400
    change()
    for path in (f"/jobs/{job}/result", f"/jobs/{job}"):
        page = site.get(path).text
        assert "has been changed or removed" in page
        assert "secret!" not in page


def test_a_folder_is_served_only_by_its_own_manifest(site, consul, write):
    job = consul.submit(WORDCOUNT, write("text", "a"), output="out").job_id
    manifest = json.loads(Path("out/_SUCCESS").read_text())
    manifest["parts"] = [{"name": "../text", "bytes": 1, "crc32": 0xE8B7BE43}]
    write("out/_SUCCESS", json.dumps(manifest))
    assert site.get(f"/jobs/{job}/result").status_code == 400


def download_from_a_url(site, consul, bucket, write, format):
    """Run a flow that has two outputs, check its preview, and download the one that has rows."""
    flow = Plugin(flow=lambda text: {"lines": text.read().columns("a\nb", "c"), "none": []})
    text = write("text", "x\ny\n")
    job = consul.submit(flow, text, output=f"{bucket.url}/out", format=format, maps=2).job_id
    assert "<td>y</td>" in site.get(f"/jobs/{job}").text
    return site.get(f"/jobs/{job}/result?output=lines").content


def test_csv_parts_at_a_url_come_as_one_file(site, consul, bucket, write):
    data = download_from_a_url(site, consul, bucket, write, "csv")
    assert data == b'"a\nb",c\ntext,x\ntext,y\n'


@pytest.mark.install  # The workers install pyarrow.
def test_parquet_parts_at_a_url_come_as_one_archive(site, consul, bucket, write):
    data = download_from_a_url(site, consul, bucket, write, "parquet")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        tables = [pq.read_table(io.BytesIO(archive.read(name))) for name in archive.namelist()]
    assert [table["c"][0].as_py() for table in tables] == ["x", "y"]


def test_on_local_it_shows_past_jobs_and_runs_new_ones(write, own_home):
    invoke("run", WORDCOUNT, write("text", "a"), "--name=earlier")
    with started(
        [*with_policy(), "ui"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as ui:
        site = Site(ui.stdout.readline().strip())
        assert "earlier" in site.get("/").text
        invoke("publish", WORDCOUNT, "--name=kinds")
        page = site.post("/launch/kinds", {"input:": os.path.abspath("text")})
        assert result_after(site, page) == "key,value\na,1\n"
        ui.terminate()
        assert site.link.partition("token=")[2] not in "".join(ui.communicate())


def test_a_large_output_is_not_previewed_once_another_job_has_replaced_it(site, consul, write):
    plugin = write(
        "big.py", "def Map(s, l, *, c='A'): yield from [(0, c * 1000)] * 35_000\nReduce = None"
    )
    job = consul.submit(plugin, write("text", "x"), output="big.tsv").job_id
    assert "AAAA" in site.get(f"/jobs/{job}").text
    consul.submit(plugin, "text", output="big.tsv", params={"c": "B"}, overwrite=True)
    assert "has been changed or removed" in site.get(f"/jobs/{job}").text


def test_sources_keep_their_names_in_an_upload_and_when_run_again(site, consul, write):
    plugin = write("sources.py", "def Map(source, line): yield source, 1\nReduce = None")
    job = consul.submit(plugin, write("a.txt", "x"), output="out.tsv").job_id
    assert result_after(site, site.post(f"/jobs/{job}/again")) == "a.txt\t1\n"
    consul.publish(plugin)
    page = site.post("/launch/sources", {"format": "tsv"}, files={"input:": ("b.txt", b"x")})
    assert result_after(site, page) == "b.txt\t1\n"


def test_every_output_is_offered_and_an_empty_archive_is_one(site, consul, write):
    flow = Plugin(flow=lambda text: {f"o{n}": text.read() for n in range(12)})
    job = consul.submit(flow, write("text", ""), output="out", format="tsv.zst").job_id
    assert "output=o11" in site.get(f"/jobs/{job}").text
    assert site.get(f"/jobs/{job}/result?output=o11").content.startswith(b"\x28\xb5\x2f\xfd")


def test_a_counters_name_does_not_show_a_secret(consul, write):
    plugin = write(
        "counts.py",
        "import os, cartwheel\nReduce = None\n"
        "def Map(s, l): cartwheel.count(os.environ['KEY']); yield 1, 1",
    )
    counters = consul.submit(plugin, write("text", "x"), env={"KEY": "s3cretvalue"}).counters
    assert list(counters.values()) == [1]
    assert "s3cret" not in str(counters)
