"""A job's page shows, and lets one download, the partitions that this job wrote."""

import io
import os
import zipfile

from cartwheel import Plugin
from tests.web.results import words_of, workbook_rows


def test_partitions_come_as_an_archive_with_their_folders(site, consul, write):
    def add(text, **options):
        options |= {"output": "lake", "format": "csv", "partition_by": "day"}
        return consul.submit(plugin, write("text", text), **options).job_id

    plugin = Plugin(lambda _, line: [((), {"day": line, "length": len(line)})], None)
    first, second = add("a/<b>"), add("\n".join("cdefghijklmn"))
    page = site.get(f"/jobs/{first}").text
    assert "<th>day</th><th>length</th>" in page
    assert "<td>a/&lt;b&gt;</td><td>5</td>" in page
    with zipfile.ZipFile(io.BytesIO(site.get(f"/jobs/{first}/result").content)) as archive:
        files = {os.path.dirname(name): archive.read(name) for name in archive.namelist()}
    assert files == {"day=a%2F%3Cb%3E": b"length\n5\n"}
    assert workbook_rows(site.get(f"/jobs/{first}/result.xlsx")) == [
        ["day", "length"],
        ["a/<b>", 5],
    ]
    words = words_of(site.get(f"/jobs/{second}"))
    assert "12 partitions written, by day; 1 other kept day = c day = d" in words
    assert "day = l and 2 more" in words
    add("c", overwrite=True)
    assert "has been changed or removed" in site.get(f"/jobs/{second}").text
