"""Mean arrival delay by airline and city of departure: two joins over three CSV files."""

from collections.abc import Iterator, Sequence
from typing import Any

from cartwheel import Csv, Data, Files, Mean

# The flights have no header, so their columns are named in order, as far as the last one needed.
FLIGHT = dict.fromkeys(
    "year month day weekday departed due_out arrived due_in carrier number tail "  # noqa: SIM905
    "minutes due_minutes air_minutes delay departure_delay origin".split(),
    str,
) | {"delay": int | None}


def Flow(flights: Files, carriers: Files, airports: Files) -> Data:
    delays = flights.read(Csv(FLIGHT, header=False)).map(delay_by_carrier)
    airlines = carriers.read(Csv(["code", "description"])).map(
        lambda _, row: [(row["code"], row["description"])]
    )
    cities = airports.read(Csv(["iata", "city"])).map(lambda _, row: [(row["iata"], row["city"])])
    return (
        delays.join(airlines, reduce=name_the_airline)
        .join(cities, reduce=name_the_city)
        .reduce(Mean)
        .columns("airline", "city", "mean_delay")
    )


def delay_by_carrier(source: str, flight: dict[str, Any]) -> Iterator[tuple[str, tuple[str, int]]]:
    if flight["delay"] is not None:  # it was cancelled or diverted
        yield flight["carrier"], (flight["origin"], flight["delay"])


def name_the_airline(
    code: str, flights: Sequence[tuple[str, int]], names: Sequence[str]
) -> Iterator[tuple[str, tuple[str, int]]]:
    airline = names[0] if names else code
    for origin, delay in flights:
        yield origin, (airline, delay)


def name_the_city(
    code: str, flights: Sequence[tuple[str, int]], names: Sequence[str]
) -> Iterator[tuple[tuple[str, str], int]]:
    city = names[0] if names else code
    for airline, delay in flights:
        yield (airline, city), delay
