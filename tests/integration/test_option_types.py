"""Options that are dates, datetimes and decimals."""

from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from cartwheel import JobRefused
from tests.support.commands import invoke
from tests.support.jobs import rows

PLUGIN = """
from datetime import date, datetime
from decimal import Decimal

def Map(
    source,
    line,
    *,
    day: date = date(2024, 1, 31),
    since: datetime | None = None,
    price=Decimal("1.10"),
    days: list[date] = [],
    rates: tuple[Decimal, ...] | None = None,
    until=datetime(2024, 1, 31, 12),
):
    yield line, repr(locals()[line])

Reduce = None
"""
EAST = timezone(timedelta(hours=2))


@pytest.fixture
def plugin(write):
    return write("job.py", PLUGIN)


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("day", "2024-02-29", date(2024, 2, 29)),
        ("day", date(2024, 2, 29), date(2024, 2, 29)),
        ("since", "2024-02-29", datetime(2024, 2, 29)),
        ("since", "2024-02-29 10:30Z", datetime(2024, 2, 29, 10, 30, tzinfo=UTC)),
        ("since", datetime(2024, 1, 1, 0, 0, 0, 7, EAST), datetime(2024, 1, 1, 0, 0, 0, 7, EAST)),
        ("since", "none", None),
        ("price", "19.90", Decimal("19.90")),
        ("price", Decimal("0." + "1" * 40), Decimal("0." + "1" * 40)),
        ("price", 0.1, Decimal("0.1")),
        ("price", 3, Decimal(3)),
        ("days", "2024-01-01, 2024-01-03", [date(2024, 1, 1), date(2024, 1, 3)]),
        ("rates", [Decimal("1.0"), "2"], (Decimal("1.0"), Decimal(2))),
    ],
)
def test_an_option_arrives_as_its_type(inline, write, plugin, name, given, expected):
    assert rows(inline, plugin, write("in", name), params={name: given}) == [(name, repr(expected))]


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("day", "2023-02-29", "takes date, not '2023-02-29'. Write a date, such as"),
        ("day", datetime(2024, 1, 1, 10), "takes date, not '2024-01-01T10:00:00'"),
        ("day", 20240101, "takes date, not 20240101"),
        ("since", "2024-01-01T00:00:00.123456789", "takes datetime or none"),
        ("price", "1,5", "takes Decimal, not '1,5'. Write a number"),
        ("price", "nan", "takes Decimal"),
        ("price", True, "takes Decimal"),
        ("days", "2024-01-01,31/01/2024", "takes a list of date"),
    ],
)
def test_a_value_that_would_change_is_refused(inline, write, plugin, name, given, message):
    with pytest.raises(JobRefused, match=message):
        inline.submit(plugin, write("in", name), params={name: given})


def test_a_published_plugin_describes_and_takes_them(write, plugin, consul, shared_cluster):
    name = consul.publish(plugin, name="dated")
    cluster = f"--cluster={shared_cluster.url}"
    described = invoke("describe", name, cluster).stdout
    assert "-p day=  date; default: 2024-01-31\n" in described
    assert "-p price=  Decimal; default: 1.10\n" in described
    assert "-p until=  datetime; default: 2024-01-31T12:00:00\n" in described
    days = "-pdays=2024-01-01", "-pdays=2024-01-02"
    done = invoke("run", name, write("in", "days"), *days, cluster)
    assert done.stdout == f"days\t{[date(2024, 1, 1), date(2024, 1, 2)]}\n"
