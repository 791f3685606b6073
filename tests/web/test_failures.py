"""A failed job's page leads with a plain sentence and a way to mend it."""

import html
import re

import openpyxl
import pytest
from playwright.sync_api import expect

from cartwheel import JobFailed, JobRefused
from tools import ROOT

FUSSY = """
import json, os
from cartwheel import Csv

def check(source, line):
    if line == "object":
        raise ValueError(f"That is not allowed for {os.environ.get('KEY')}.")
    if line == "import":
        import no_such_module
    if line == "crash":
        os._exit(3)
    yield 0, json.loads(line)

class Holder:
    def __call__(self, source, line):
        return check(source, line)

    def close(self):
        yield 0, 0

def Flow(text, *, size: int = 1, table: bool = False, holds: bool = False):
    if holds:
        return text.read().map(Holder)
    assert size >= 0, "The size cannot be negative."
    1 / size
    return text.read(Csv({"amount": int})) if table else text.read().map(check)
"""


@pytest.fixture
def fail(site, consul, write):
    """Run a job that fails, and return its card's text above the fold, and below it."""

    def fail(files, **options):
        inputs = [write(name, content) for name, content in files.items()]
        with pytest.raises((JobFailed, JobRefused)) as failed:
            consul.submit(write("fussy.py", FUSSY), inputs, output="out", **options)
        page = site.get(f"/jobs/{failed.value.summary.job_id}").text
        card = page.partition('id="failure"')[2].partition("</section>")[0]
        above, below = (
            html.unescape(re.sub("<.*?>", "", part)) for part in card.split("<details>")
        )
        assert not re.search(r"Traceback|Error|\w\(|--\w", above)
        return " ".join(above.split()), below

    return fail


@pytest.mark.parametrize(
    ("files", "options", "said"),
    [
        (
            {"a.txt": "1\nthree\n"},
            {},
            "stopped at a.txt, line 2, which the plugin could not use. three Correct it",
        ),
        (
            {"a.txt": "object"},
            {"env": {"KEY": "hunter-two"}},
            "stopped at a.txt, line 1: That is not allowed for ***.",
        ),
        ({"a.txt": "1"}, {"params": {"size": -1}}, "The size cannot be negative. Change the"),
        ({"a.txt": "1"}, {"params": {"size": 0}}, "could not do its work with these files"),
        (
            {"a.txt": '"é"', "b.txt": '1\n"é"'.encode("cp1252")},
            {},
            "b.txt, line 2 is not valid UTF-8. Save that file as UTF-8, which a spreadsheet calls "
            "“CSV UTF-8”, and choose it again. The setting “Text encoding” applies to all",
        ),
        ({"a.xlsx": "1"}, {}, "a.xlsx is an Excel workbook, by its suffix .xlsx, and not text. In"),
        (
            {"no. 1.csv": "amount\n5\nsix. or so\n"},
            {"params": {"table": True}},
            "no. 1.csv, line 3 has 'six. or so' in the column 'amount', which is not a valid int. "
            "Correct the file",
        ),
        ({"a.txt": "crash"}, {}, "crashed each time"),
        ({"a.txt": "import"}, {}, "could not do its work with these files and settings. Check"),
        ({"a.txt": "1"}, {"format": "files"}, "written in this format: the key 0 cannot name a"),
    ],
    ids=[
        "bad line",
        "objection",
        "assert",
        "bug",
        "encoding",
        "workbook",
        "cell",
        "crash",
        "import",
        "format",
    ],
)
def test_the_cause_is_put_plainly(fail, files, options, said):
    assert said in fail(files, **options)[0]


def test_setting_aside_is_offered_only_while_it_may_help(fail):
    assert "Bad records to set aside" in fail({"a.txt": "x"})[0]
    above, _ = fail({"a.txt": "x"}, params={"holds": True}, skip_bad=5, overwrite=True)
    assert "stopped at a.txt, line 1" in above
    assert "set aside" not in above


def test_only_commands_that_work_are_offered(fail):
    _, details = fail({"a.txt": "x\n"})
    assert "yield 0, json.loads(line)" in details
    assert "cartwheel replay" in details

    above, details = fail(
        {"a.txt": "1\nx\n", "b.txt": "1\ny\n"}, skip_bad=1, maps=2, overwrite=True
    )
    assert "More records are bad than the 1 that may be set aside" in above
    assert re.search(r"cartwheel resume \S+ --cluster consul://\S+ --skip-bad N", details)
    assert "replay" not in details


@pytest.mark.browser
@pytest.mark.install
def test_a_typo_in_a_matrix_is_mended_without_choosing_the_other_again(page, site, consul, write):
    consul.publish(ROOT / "plugins" / "matrix_multiply.py")
    page.goto(f"{site.url}/launch/matrix_multiply")
    page.get_by_label("A", exact=True).set_input_files(write("a.csv", "1,2,3\r\n4,5,6\r\n"))
    page.get_by_label("B", exact=True).set_input_files(write("b.csv", "7,8\n9,ten\n11,12\n"))
    page.get_by_role("button", name="Run").click()
    expect(page.locator(".cause")).to_have_text(
        "In b.csv, line 2, column 2 has “ten”, which is not a number."
    )
    expect(page.locator("#failure pre")).to_be_hidden()

    page.get_by_role("link", name="Change files or settings").click()
    page.get_by_label("B", exact=True).set_input_files(write("b.csv", "7,8\n9,10\n11,12\n"))
    page.get_by_role("button", name="Run").click()
    expect(page.locator(".preview td")).to_have_text(["58", "64", "139", "154"])
    with page.expect_download() as download:
        page.locator(".downloads .primary").click()
    download.value.save_as("product.xlsx")
    _, *rows = openpyxl.load_workbook("product.xlsx").active.values
    assert rows == [(58, 64), (139, 154)]
