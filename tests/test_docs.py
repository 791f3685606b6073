import re
import shutil
from pathlib import Path

import pytest

from tools import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(
        code,
        id=f"{page.stem}-{number}",
        marks=[pytest.mark.install] if "dependencies = " in code else [],
    )
    for page in PAGES
    for number, code in enumerate(re.findall(r"(?s)```python\n(.*?)```", page.read_text()))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_examples_run(local, write, code):
    for name in ("docs", "plugins"):
        shutil.copytree(ROOT / name, name)
    shutil.copy(ROOT / "README.md", ".")
    if "submit(" in code:
        names = {}
        exec(code, names)
        assert names["summary"].status == "succeeded"
    else:
        assert list(local.submit(write("example.py", code), "README.md").results())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w/.]*)#?([\w-]*)\)", page.read_text()):
        text = Path(page.parent, target or page.name).read_text(errors="replace")
        headings = re.findall(r"(?m)^#+ (.*)", text)
        assert anchor in [
            "",
            *(heading.lower().replace(",", "").replace(" ", "-") for heading in headings),
        ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_source_paths_that_it_names_exist(page):
    folders = "benchmarks|cartwheel|client|cluster|common|engine|master|model|plugins|tests|worker"
    named = re.findall(rf"`((?:{folders})/[a-z_/.]*)`", page.read_text())
    assert [path for path in named if not (ROOT / path).exists()] == []
