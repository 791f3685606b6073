"""The form's fields for dates, datetimes and decimals."""

from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.processes import wait_for

PLUGIN = """
import os
from datetime import date, datetime
from decimal import Decimal

def today():
    return date.fromordinal(os.getpid())

def Map(source, line, *, since: datetime, price: Decimal | None = None, day: date = today()):
    yield line, repr((day, since, price))

Reduce = None
"""


def test_the_form_checks_them_and_the_job_gets_the_date_that_was_shown(site, consul, write):
    consul.publish(write("moments.py", PLUGIN))
    form = site.get("/launch/moments").text
    shown = form.partition('" type="date"')[0][-10:]
    assert "such as 2024-05-31T14:30" in form

    def launch(**values):
        options = {f"option:{name}": text for name, text in values.items()}
        return site.post("/launch/moments", {"input:": str(path), "format": "tsv", **options})

    path = Path(write("in", "a")).resolve()
    refused = launch(day="31/05/2024", since="noon", price="1,5").text
    assert all(f"is not a {kind}, such as" in refused for kind in ("date", "time", "number"))
    page = launch(day=shown, since="2024-05-31T14:30", price="19.90")
    result = wait_for(lambda: site.get(urlsplit(page.url).path + "/result")).text
    expected = date.fromisoformat(shown), datetime(2024, 5, 31, 14, 30), Decimal("19.90")
    assert result == f"a\t{expected}\n"
