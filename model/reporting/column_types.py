"""The types that an output's columns held, which its text does not show.

A report has each as Python would write it: `str | None`, `list[date]`, `{'x': float, 'y': float}`.
`Any` is a mixture, and `JSON` is a list or a dict whose parts' types are not known.
"""

import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable

from cartwheel.model.limits import LIMITS
from cartwheel.model.redaction import Secrets

# The name of each type that some values had, and what its own parts held: a "list" has an "item",
# a "dict" has a "key" and a "value", and a "struct" has its fields.
Held = dict[str, dict[str, "Held"]]

# A field's name in quotes, a type's name, or a bracket
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\w+|[][{}]""")
_MASK = re.compile(r"\*\*\*\((\w+)\)")


def packed(columns: dict[str, Held]) -> bytes:
    """Return a part's types in few bytes, since the journal has them for every part."""
    return zlib.compress(json.dumps(columns, separators=(",", ":")).encode())


def merged(parts: Iterable[bytes], *, by_position: bool) -> dict[str, str]:
    """Return each column's type in a whole output, or nothing if that cannot be told.

    `by_position` is for rows that may end early, whose widest part has the names that count.
    """
    distinct = dict.fromkeys(parts)
    if b"" in distinct:
        return {}
    each: list[dict[str, Held]] = [json.loads(zlib.decompress(part)) for part in distinct]
    if by_position:
        names = max(each, key=len, default={})
        each = [dict(zip(names, part.values(), strict=False)) for part in each]
    columns: dict[str, Held] = {}
    for part in each:
        _add(columns, part)
    if len(columns) > LIMITS.columns:
        return {}
    for name, count in Counter(name for part in each for name in part).items():
        if count < len(each) and not by_position:
            columns[name]["None"] = {}
    return {name: _written(held) for name, held in columns.items()}


def _add(whole: dict[str, Held], part: dict[str, Held]) -> None:
    for name, held in part.items():
        known = whole.setdefault(name, {})
        for kind, inner in held.items():
            _add(known.setdefault(kind, {}), inner)


def _written(held: Held) -> str:
    names = []
    for kind, parts in sorted(held.items(), key=lambda pair: (pair[0] == "None", pair[0])):
        inner = {name: _written(part) for name, part in parts.items()}
        if kind == "struct":
            fields = ", ".join(f"{name!r}: {text}" for name, text in inner.items())
            names.append(f"{{{fields}}}" if len(inner) <= LIMITS.columns else "Any")
        elif inner:
            names.append(f"{kind}[{', '.join(inner.values())}]")
        elif not (kind == "dict" and "struct" in held):  # An empty dict fits any struct.
            names.append(kind)
    return " | ".join(names) or "None"


def kinds_in(written: str) -> set[str]:
    """Return the names of the types that a column held, as in `Held`, without their parts."""
    kinds = set()
    depth = 0
    for token in _TOKEN.findall(written):
        if not depth and token != "[":
            kinds.add("struct" if token == "{" else token)
        depth += (token in ("[", "{")) - (token in ("]", "}"))
    return kinds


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
