"""The types that an output's columns held, which its text does not show.

A type is written as Python would: `int`, `str | None`, `list[date]`, `{'x': float, 'y': float}`.
"""

import json
import re
import zlib
from collections.abc import Callable, Iterable

from cartwheel.model.redaction import Secrets

# For each column in order, the types that its cells had
HeldTypes = dict[str, list[str]]

_MASK = re.compile(r"\*\*\*\((\w+)\)")


def packed(types: HeldTypes) -> bytes:
    """Return a part's types in few bytes, since the journal has them for every part."""
    return zlib.compress(json.dumps(types, separators=(",", ":")).encode())


def merged(parts: Iterable[bytes], *, by_position: bool) -> dict[str, str]:
    """Return each column's type in a whole output, or nothing if some part does not say.

    `by_position` is for rows that may end early, whose widest part has the names that count.
    """
    distinct = dict.fromkeys(parts)
    if b"" in distinct:
        return {}
    each: list[HeldTypes] = [json.loads(zlib.decompress(part)) for part in distinct]
    if by_position:
        names = max(each, key=len, default={})
        each = [dict(zip(names, part.values(), strict=False)) for part in each]
    held: dict[str, set[str]] = {}
    for part in each:
        for name, types in part.items():
            held.setdefault(name, set()).update(types)
    if not by_position:
        for name in held:
            if any(name not in part for part in each):
                held[name].add("None")
    return {name: _either(types) for name, types in held.items()}


def masked(types: dict[str, str], env: dict[str, str]) -> dict[str, str]:
    """Put `***(NAME)` for each `--env` value, since the data may have given columns their names."""
    text = " ".join([*types, *types.values()])
    names = {value: name for name, value in env.items() if _shows(text, [value])}
    if not names:
        return types
    values = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))
    if _shows(values.sub(" ", text), names):  # in part, or escaped
        return {}
    return _substituted(types, values, lambda found: f"***({names[found[0]]})")


def unmasked(types: dict[str, str], env: dict[str, str]) -> dict[str, str]:
    """Undo `masked`, or return nothing if `env` lacks a value."""
    if not all(map(env.get, _MASK.findall(" ".join([*types, *types.values()])))):
        return {}
    return _substituted(types, _MASK, lambda found: env[found[1]])


def _shows(text: str, values: Iterable[str]) -> bool:
    return Secrets(values).hide_in_data(text) != text


def _substituted(
    types: dict[str, str], pattern: re.Pattern[str], by: Callable[[re.Match[str]], str]
) -> dict[str, str]:
    return {pattern.sub(by, name): pattern.sub(by, held) for name, held in types.items()}


def _either(types: set[str]) -> str:
    return " | ".join(sorted(types, key=lambda name: (name == "None", name))) or "None"
