import duckdb
import pytest

from tools import ROOT

PLUGIN = ROOT / "plugins" / "airline_delays.py"
SAMPLE = ROOT.parent / "shared" / "data" / "airline"


def test_small_files(client, write):
    flights = [("ZZ", 10, "AAA"), ("ZZ", "NA", "AAA"), ("YY", -3, "QQQ"), ("ZZ", 5, "AAA")]
    rows = (
        f"{'1,' * 8}{carrier},{'1,' * 5}{delay},1,{origin},B\n"
        for carrier, delay, origin in flights
    )
    inputs = {
        "flights": write("flights.csv", "".join(rows)),
        "carriers": write("carriers.csv", 'Code,Description\r\n"ZZ","Zed, Inc."\r\n'),
        "airports": write("airports.csv", "Airports\nCITY;IATA\nAtown;AAA\n"),
    }
    assert list(client.submit(PLUGIN, inputs, maps=3).results()) == [
        (("YY", "QQQ"), -3),
        (("Zed, Inc.", "Atown"), 7.5),
    ]


@pytest.mark.skipif(not SAMPLE.exists(), reason="the airline sample is not here")
def test_the_public_sample_agrees_with_sql(local):
    inputs = {name: str(SAMPLE / f"{name}.csv") for name in ("flights", "carriers", "airports")}
    expected = duckdb.execute(
        """
        select Description, city, avg(column14::int)
        from read_csv($flights, header = false, nullstr = 'NA')
        join read_csv($carriers, header = true) on Code = column08
        join read_csv($airports) on iata = column16
        where column14 is not null group by all order by all
        """,
        inputs,
    ).fetchall()
    assert [(*key, mean) for key, mean in local.submit(PLUGIN, inputs).results()] == expected
