"""Turns the cells of a text output back into values, by the types that its report names."""

import ast
import json
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from cartwheel.client.tables.packages import needed
from cartwheel.engine.kernel.text_cells import cell_text
from cartwheel.engine.readers.columns import parser_of

# Takes a cell's text, or the value that `load_json` made of it
Parser = Callable[[Any], Any]

# A number with a fraction keeps its digits, until its type says whether it was a float.
load_json = json.JSONDecoder(parse_float=Decimal).decode

_NANOSECONDS = re.compile(r"\.\d{7}")


class ColumnParser:
    """Parses the cells of a column whose type is written as in model/reporting/column_types.py."""

    def __init__(self, written: str) -> None:
        tree = ast.parse(written, mode="eval").body
        self._parse = _parser(tree)
        names = set(map(ast.unparse, _choices(tree)))
        self._empty_is_none = "None" in names or not names & {"str", "bytes", "Any"}

    def values(self, cells: list[Any], *, has_nulls: bool) -> list[Any]:
        """Parse cells. A format that `has_nulls` can tell None from an empty str."""
        parse = self._parse
        if has_nulls or not self._empty_is_none:
            return [None if cell is None else parse(cell) for cell in cells]
        return [parse(cell) if cell else None for cell in cells]


def _choices(node: ast.expr) -> list[ast.expr]:
    """Return the types that `|` joins."""
    return [*_choices(node.left), node.right] if isinstance(node, ast.BinOp) else [node]


def _parser(written: ast.expr) -> Parser:
    """Return the parser of values of this type. A mixture is left as text, unless of numbers."""
    choices = [choice for choice in _choices(written) if ast.unparse(choice) != "None"]
    names = set(map(ast.unparse, choices))
    if names in ({"int", "float"}, {"int", "Decimal"}):
        return _int_or_float if "float" in names else Decimal
    match choices:
        case [ast.Name(name)]:
            return _SCALARS.get(name, cell_text)
        case [ast.Subscript(slice=ast.Tuple(sides))]:
            key, value = (_nullable(_parser(side)) for side in sides)
            return lambda cell: {key(name): value(part) for name, part in _loaded(cell).items()}
        case [ast.Subscript(slice=inner)]:
            item = _nullable(_parser(inner))
            return lambda cell: list(map(item, _loaded(cell)))
        case [ast.Dict(keys, values)]:
            parsers = (_nullable(_parser(value)) for value in values)
            fields = dict(zip((ast.literal_eval(k) for k in keys if k), parsers, strict=True))
            return lambda cell: {n: fields.get(n, cell_text)(v) for n, v in _loaded(cell).items()}
    return cell_text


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


def _any_json(cell: Any) -> Any:
    """Parse a list or a dict whose parts' types are not known, and round no number in it."""

    def number(text: str) -> float | Decimal:
        return float(text) if repr(float(text)) == text else Decimal(text)

    return json.loads(cell_text(cell), parse_float=number)


_PLAIN_TYPES = str, int, float, Decimal, bytes, date, time, timedelta, UUID
_SCALARS: dict[str, Parser] = {kind.__name__: parser_of(kind) for kind in _PLAIN_TYPES} | {
    "bool": lambda cell: cell in (True, "true"),
    "datetime": _datetime,
    "dict": _any_json,
    "JSON": _any_json,
}
