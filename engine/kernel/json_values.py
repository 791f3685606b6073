"""Parses batches of JSON Lines, as far as they hold nothing unusual."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any


class JsonParser:
    """Gives the values that `json.loads(line, parse_float=parse_float)` would."""

    def __init__(self, parse_float: Callable[[str], Any] | None) -> None:
        # json.loads spends a third of its time around this call.
        self._scan = json.JSONDecoder(parse_float=parse_float).scan_once  # type: ignore[attr-defined]

    def leading_values(self, lines: list[str], start: int) -> list[Any]:
        """Return the values of the lines from `start`, up to one that is left to `json.loads`.

        Every line for which that would raise an error is left to it, and a rare one may be.
        """
        values = []
        with suppress(Exception):
            for index in range(start, len(lines)):
                line = lines[index].strip(" \t")
                value, end = self._scan(line, 0)
                if end < len(line):
                    break
                values.append(value)
        return values
