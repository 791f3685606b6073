"""Each format's first rows are shown, and it downloads as written."""

import functools
import io
import json
import os
import zipfile
from datetime import date
from decimal import Decimal
from urllib.parse import urlsplit
from uuid import UUID

import pytest

from cartwheel import Plugin
from tests.support.processes import wait_for
from tests.support.workbooks import sheet_rows

ROW = {"day": date(2024, 1, 2), "id": UUID(int=1), "prices": {1: Decimal("1.10")}, "none": None}
PLUGIN = Plugin(lambda _, line, row=ROW: [((), {"line": line, **row})], None)


@pytest.mark.install
@pytest.mark.parametrize("format", ["parquet", "xlsx"])
def test_typed_cells_are_shown_as_their_text(site, consul, write, format):
    job = consul.submit(PLUGIN, write("text", "x"), output=f"out.{format}").job_id
    page = site.get(f"/jobs/{job}").text
    assert "<th>line</th><th>day</th>" in page
    assert f"<td>2024-01-02</td><td>{ROW['id']}</td><td>{{&#34;1&#34;: 1.10}}</td><td></td>" in page
    if format == "xlsx":
        assert sheet_rows(io.BytesIO(site.get(f"/jobs/{job}/result").content))[1][0] == "x"


def test_json_parts_are_shown_by_object_and_come_as_one_archive(site, consul, write):
    job = consul.submit(PLUGIN, write("text", "x\ny\n"), output="out", format="json", maps=2).job_id
    page = site.get(f"/jobs/{job}").text
    assert page.count("null}</td>") == 2
    assert "<td>[</td>" not in page
    with zipfile.ZipFile(io.BytesIO(site.get(f"/jobs/{job}/result").content)) as archive:
        parts = [json.loads(archive.read(name)) for name in archive.namelist()]
    assert [row["line"] for part in parts for row in part] == ["x", "y"]


def test_the_form_makes_one_array_of_several_tasks_and_so_does_running_again(site, consul, write):
    consul.publish(write("lines.py", "def Map(_, line): yield line, 1\nReduce = None"))
    form = {"input:": os.path.abspath(write("text", "x\ny\n")), "format": "json", "maps": "2"}
    first = urlsplit(site.post("/launch/lines", form).url).path
    for job in (lambda: first, lambda: urlsplit(site.post(f"{first}/again").url).path):
        result = wait_for(functools.partial(site.get, f"{job()}/result"))
        assert [row["key"] for row in result.json()] == ["x", "y"]


def test_files_from_the_form_are_listed_and_come_as_an_archive_with_their_folders(
    site, consul, write
):
    consul.publish(write("pages.py", "def Map(_, n): yield f'<{n}>/a.txt', n\nReduce = None"))
    assert '<option value="files"' in site.get("/launch/pages").text
    numbers = write("numbers", "".join(f"{n}\n" for n in range(30)))
    form = {"input:": os.path.abspath(numbers), "format": "files", "maps": "2"}
    job = urlsplit(site.post("/launch/pages", form).url).path
    result = wait_for(functools.partial(site.get, f"{job}/result"))
    with zipfile.ZipFile(io.BytesIO(result.content)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert files == {f"<{n}>/a.txt": b"%d" % n for n in range(30)}
    page = site.get(job).text
    assert "30 files" in page
    assert "<td>&lt;19&gt;/a.txt</td><td>2</td>" in page
    assert "&lt;20&gt;" not in page


def test_a_single_file_also_comes_as_an_archive(site, consul, write):
    plugin = Plugin(lambda _, line: [("a/b", line)], None)
    job = consul.submit(plugin, write("text", "x"), output="out", format="files").job_id
    with zipfile.ZipFile(io.BytesIO(site.get(f"/jobs/{job}/result").content)) as archive:
        assert archive.read("a/b") == b"x"
    write("out/a/b", "y")
    assert "has been changed or removed" in site.get(f"/jobs/{job}").text
