"""Turns the cells of a text output back into values, by the types that its report names."""

import ast
import binascii
import json
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from cartwheel.client.tables.packages import needed
from cartwheel.engine.kernel.text_cells import cell_text

# Takes a cell's text, or the value that `load_json` made of it
Parser = Callable[[Any], Any]

# A number with a fraction keeps its digits, until its type says whether it was a float.
load_json = json.JSONDecoder(parse_float=Decimal).decode

_NANOSECONDS = re.compile(r"\.\d{7}")


class ColumnParser:
    """Parses the cells of a column whose type is written as in model/reporting/column_types.py."""

    def __init__(self, written: str) -> None:
        choices = _choices(ast.parse(written, mode="eval").body)
        self._parse = _parser(choices)
        names = set(map(_name_of, choices))
        self._empty_is_none = "None" in names or not names & {"str", "bytes"}

    def values(self, cells: list[Any], *, has_nulls: bool) -> list[Any]:
        """Parse cells. A format that `has_nulls` can tell None from an empty str."""
        parse = self._parse
        if has_nulls or not self._empty_is_none:
            return [None if cell is None else parse(cell) for cell in cells]
        return [parse(cell) if cell else None for cell in cells]


def _choices(node: ast.expr) -> list[ast.expr]:
    """Return the types that `|` joins."""
    choices = []
    while isinstance(node, ast.BinOp):
        choices.append(node.right)
        node = node.left
    return [node, *reversed(choices)]


def _name_of(node: ast.expr) -> str:
    if isinstance(node, ast.Dict):
        return "struct"
    return ast.unparse(node.value if isinstance(node, ast.Subscript) else node)


def _parser(nodes: list[Any]) -> Parser:
    """Return the parser of values that have any of these types. A mixture is left as text."""
    nodes = [choice for node in nodes for choice in _choices(node) if _name_of(choice) != "None"]
    names = set(map(_name_of, nodes))
    if names in ({"int", "float"}, {"int", "Decimal"}):
        return _int_or_float if "float" in names else Decimal
    if len(names) != 1:
        return cell_text
    match names.pop():
        case "list":
            item = _nullable(_parser([node.slice for node in nodes]))
            return lambda cell: list(map(item, _loaded(cell)))
        case "dict":
            key, value = (_parser([node.slice.elts[side] for node in nodes]) for side in (0, 1))
            value = _nullable(value)
            return lambda cell: {key(name): value(part) for name, part in _loaded(cell).items()}
        case "struct":
            return _struct_parser(nodes)
        case name:
            return _SCALARS.get(name, cell_text)


def _struct_parser(nodes: list[Any]) -> Parser:
    types: dict[str, list[ast.expr]] = {}
    for node in nodes:
        for name, part in zip(node.keys, node.values, strict=True):
            types.setdefault(name.value, []).append(part)
    fields = {name: _nullable(_parser(parts)) for name, parts in types.items()}
    return lambda cell: {name: fields[name](part) for name, part in _loaded(cell).items()}


def _nullable(parse: Parser) -> Parser:
    return lambda cell: None if cell is None else parse(cell)


def _loaded(cell: Any) -> Any:
    return load_json(cell) if isinstance(cell, str) else cell


def _int_or_float(cell: Any) -> int | float:
    """Leave an int as it is, since not every one is equal to a float."""
    return int(cell) if str(cell).removeprefix("-").isdigit() else float(cell)


def _datetime(text: str) -> Any:
    if _NANOSECONDS.search(text):
        return needed("pandas", "A column of nanoseconds").Timestamp(text)
    return datetime.fromisoformat(text)


def _timedelta(text: str) -> Any:
    if _NANOSECONDS.search(text):
        return needed("pandas", "A column of nanoseconds").Timedelta(text)
    hours, minutes, seconds = text.removeprefix("-").split(":")
    length = timedelta(hours=int(hours), minutes=int(minutes), seconds=float(seconds))
    return -length if text.startswith("-") else length


def _any_json(cell: Any) -> Any:
    """Parse a list or a dict whose parts' types are not known, and round no number in it."""

    def number(text: str) -> float | Decimal:
        return float(text) if repr(float(text)) == text else Decimal(text)

    return json.loads(cell_text(cell), parse_float=number)


_SCALARS: dict[str, Parser] = {
    "str": str,
    "bool": lambda cell: cell in (True, "true"),
    "int": int,
    "float": float,
    "Decimal": Decimal,
    "bytes": binascii.a2b_base64,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "datetime": _datetime,
    "timedelta": _timedelta,
    "UUID": UUID,
    "JSON": _any_json,
}
