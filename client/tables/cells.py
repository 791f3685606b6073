"""Turns the cells of a text output back into values, by the types that its report names."""

import ast
import json
import math
from dataclasses import replace
from decimal import Decimal
from typing import Any

from cartwheel.client.tables.packages import needed
from cartwheel.engine.kernel.text_cells import cell_text
from cartwheel.engine.readers.cell_parsers import (
    ODD_FRACTION,
    SCALARS,
    Parser,
    json_parser,
    text_parser,
)
from cartwheel.engine.tables.column_types import ColumnType, list_of, map_of, struct_of
from cartwheel.model.reporting.column_types import kinds_in

_ANY = ColumnType("any")


class _Mixture(Exception):
    """No one type holds a column's values."""


def values_of(
    cells: list[Any], written: str, declared: ColumnType | None, *, is_json: bool
) -> list[Any]:
    """Parse a column whose type is written as in model/reporting/column_types.py.

    The cells are text or, if `is_json`, what `load_json` has made.
    """
    tree = ast.parse(written, mode="eval").body
    names = kinds_in(written)
    if not is_json and _empty_is_none(names):
        cells = [cell or None for cell in cells]
    elif is_json and _null_is_nan(names):
        cells = ["nan" if cell is None else cell for cell in cells]
    if names - {"None"} == {"JSON"}:
        return _untyped_json(cells)
    parse = _parser(tree, declared or _ANY, is_json)
    try:
        return [None if cell is None else parse(cell) for cell in cells]
    except ModuleNotFoundError:
        needed("pandas", "A column of nanoseconds")
        raise


def flat_parser(written: str, *, is_json: bool) -> Parser:
    """Return the parser of a cell's number, bool or time. It leaves any other cell as it is.

    So in a mixture, only JSON's own numbers and bools are not text.
    """
    kinds = kinds_in(written)
    parse = _flat_parser(kinds - {"None"})
    if is_json:
        null = math.nan if _null_is_nan(kinds) else None
        return lambda cell: null if cell is None else parse(cell)
    empty = None if _empty_is_none(kinds) else ""
    return lambda cell: parse(cell) if cell else empty


def _flat_parser(kinds: set[str]) -> Parser:
    if kinds <= {"int", "float"}:
        return _int_or_float
    if kinds <= {"int", "Decimal"}:
        return Decimal
    if kinds <= {"int", "float", "Decimal"}:
        return lambda cell: _float_if_same(Decimal(cell))
    if len(kinds) > 1 or not kinds <= {"bool", "date", "time", "datetime", "timedelta"}:
        return _float_if_same
    parse = text_parser(ColumnType(*kinds))  # type: ignore[arg-type]
    # Python's times have no nanoseconds.
    return lambda cell: cell if ODD_FRACTION.search(str(cell)) else parse(cell)


def _float_if_same(cell: Any) -> Any:
    """Take a Decimal for a float if it is written as that would be."""
    is_float = type(cell) is Decimal and str(Decimal(repr(float(cell)))) == str(cell)
    return float(cell) if is_float else cell


def _empty_is_none(kinds: set[str]) -> bool:
    return "None" in kinds or not kinds & {"str", "bytes", "Any"}


def _null_is_nan(kinds: set[str]) -> bool:
    return kinds in ({"float"}, {"int", "float"})


def _parser(written: ast.expr, declared: ColumnType, is_json: bool) -> Parser:
    """A mixture is left as text, unless it is of numbers."""
    try:
        column = _filled(declared, written)
    except _Mixture:
        return cell_text
    if column.kind == "any":
        return _int_or_float
    return json_parser(column) if is_json else text_parser(column)


def _filled(declared: ColumnType, written: ast.expr) -> ColumnType:
    """Prefer the declared type, since only it says where a null inside a cell was a NaN."""
    if all(part.kind != "any" for part in declared.all_within()):
        return declared
    return _with_required(_column_type(written), declared)


def _with_required(found: ColumnType, declared: ColumnType) -> ColumnType:
    if not found.parts or found.kind != declared.kind:
        return declared if declared.kind == "float" else found
    own = declared.fields
    parts = ((name, _with_required(part, own.get(name, _ANY))) for name, part in found.parts)
    return replace(found, parts=tuple(parts))


def _choices(node: ast.expr) -> list[ast.expr]:
    """Return the types that `|` joins."""
    return [*_choices(node.left), node.right] if isinstance(node, ast.BinOp) else [node]


def _column_type(written: ast.expr) -> ColumnType:
    """Ints beside floats are "any", so that each keeps its type."""
    choices = [choice for choice in _choices(written) if ast.unparse(choice) != "None"]
    match choices:
        case [] | [ast.Name("float"), ast.Name("int")]:
            return _ANY
        case [ast.Name("Decimal"), ast.Name("int")]:
            return ColumnType("decimal")
        case [ast.Name("dict")]:
            return map_of(_ANY, _ANY)
        case [ast.Name(name)] if name.lower() in SCALARS:
            return ColumnType(name.lower())  # type: ignore[arg-type]
        case [ast.Subscript(slice=ast.Tuple(sides))]:
            return map_of(*map(_column_type, sides))
        case [ast.Subscript(slice=item)]:
            return list_of(_column_type(item))
        case [ast.Dict(keys, values)]:
            names = (ast.literal_eval(key) for key in keys if key)
            return struct_of(dict(zip(names, map(_column_type, values), strict=True)))
    raise _Mixture


def _int_or_float(cell: Any) -> int | float:
    """Leave an int as it is, since not every one is equal to a float."""
    return int(cell) if str(cell).removeprefix("-").isdigit() else float(cell)


def _untyped_json(cells: list[str | None]) -> list[Any]:
    """Parse lists and dicts. Their fractions are floats only if all are written as floats are."""

    def exact_float(text: str) -> float:
        if repr(number := float(text)) != text:
            raise _Mixture
        return number

    def loaded(parse_float: Parser) -> list[Any]:
        load = json.JSONDecoder(parse_float=parse_float).decode
        return [load(cell) if cell else None for cell in cells]

    try:
        return loaded(exact_float)
    except _Mixture:
        return loaded(Decimal)
