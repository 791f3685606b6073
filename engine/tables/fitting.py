"""Whether a type holds all that a column has held, with nothing rounded or cut."""

from typing import NamedTuple

from cartwheel.engine.errors import brief
from cartwheel.engine.tables.column_types import (
    DECIMAL128_DIGITS,
    DECIMAL256_DIGITS,
    NAIVE,
    PYTHON_NAMES,
    UNITS,
    ColumnType,
)
from cartwheel.engine.tables.observed import AWARE, Observed

# The bits of the largest ints that each width of float holds exactly
_SIGNIFICANT_BITS = {16: 11, 32: 24, 64: 53}

_DECIMAL_DIGITS = {32: 9, 64: 18, 128: DECIMAL128_DIGITS, 256: DECIMAL256_DIGITS}

_TAKEN_KINDS = {
    "float": ("float", "int"),
    "decimal": ("decimal", "int"),
    "struct": ("dict",),
    "map": ("dict",),
}


class Misfit(NamedTuple):
    """`path` leads to the place inside the column, and `problem` reads on from its name."""

    path: tuple[str, ...]
    problem: str

    def within(self, name: str) -> "Misfit":
        return Misfit((name, *self.path), self.problem)

    def __str__(self) -> str:
        return f"the column {brief('.'.join(self.path))} {self.problem}"


def misfit(seen: Observed, column: ColumnType, *, narrows_floats: bool = True) -> Misfit | None:
    """Return why the values do not fit, if they do not."""
    if column.kind == "any":
        return None
    if seen.has_none and not column.nullable:
        return _missing(column)
    for kind in seen.kinds:
        if kind not in _kinds_taken_by(column):
            return Misfit((), f"is {column}, but holds the {described(seen, kind)}. Convert it")
    if seen.kinds and (excess := _excess(seen, column, narrows_floats)):
        measure, reason = excess
        example = seen.examples.get(measure) or seen.examples[next(iter(seen.kinds))]
        return Misfit((), f"is {column}, but {example} {reason}")
    if column.kind == "struct":
        return _misfit_of_fields(seen, column, narrows_floats)
    parts = seen.as_map() if column.kind == "map" else seen.parts
    for name, part in column.parts:
        if found := misfit(parts.get(name) or Observed(), part, narrows_floats=narrows_floats):
            return found.within(name)
    return None


def described(seen: Observed, kind: str) -> str:
    return f"{PYTHON_NAMES.get(kind, kind)} {seen.examples[kind]}"


def _missing(column: ColumnType) -> Misfit:
    return Misfit((), f"is {column}, but is None or missing. Declare it as `... | None`")


def _kinds_taken_by(column: ColumnType) -> tuple[str, ...]:
    if column.kind == "datetime" and column.zone != NAIVE:
        return (AWARE,) if column.zone else (AWARE, "datetime")
    if column.kind == "time" and not column.unit:
        return "time", "time with a time zone"
    if column.kind == "decimal" and not column.precision:
        return "decimal", "int", "Decimal that is not finite"
    return _TAKEN_KINDS.get(column.kind, (column.kind,))


def _misfit_of_fields(seen: Observed, column: ColumnType, narrows_floats: bool) -> Misfit | None:
    fields = column.fields
    if "key" in seen.parts:
        return Misfit((), f"has the fields {brief(list(fields))}, but holds other keys")
    for name, cells in seen.fields.items():
        if name not in fields:
            return Misfit((name,), f"is not in the schema, which has {brief(list(fields))}")
        if found := misfit(cells, fields[name], narrows_floats=narrows_floats):
            return found.within(name)
    for name, part in column.parts:
        if not part.nullable and seen.may_lack(name):
            return _missing(part).within(name)
    return None


def _excess(seen: Observed, column: ColumnType, narrows_floats: bool) -> tuple[str, str] | None:
    """Return the first measure that is past the type's bounds, and what to say of it."""
    if column.length is not None and seen.length != column.length:
        return "", "has another length"
    for measure, (most, reason) in _bounds(column, narrows_floats).items():
        if seen.size(measure) > most:
            return measure, reason
    return None


def _bounds(column: ColumnType, narrows_floats: bool) -> dict[str, tuple[int, str]]:
    out_of_range = "is out of its range"
    if column.kind == "int" and column.bits:
        bits = column.bits - column.signed
        return {"bits": (bits, out_of_range), "negative": (column.signed, out_of_range)}
    if column.kind == "float":
        bits = column.bits or 64
        return {
            "bits": (
                _SIGNIFICANT_BITS[bits],
                "is too large to stay exact. Make it a float",
            ),
            "float range": (bits, out_of_range),
            "float bits": (64 if narrows_floats else bits, "would be rounded"),
        }
    if column.precision:
        remedy = "Round it, or declare another pyarrow.decimal128(digits, places)"
        width = _DECIMAL_DIGITS[
            column.bits or (128 if column.precision <= DECIMAL128_DIGITS else 256)
        ]
        return {
            "digits": (column.precision - column.scale, f"is too large. {remedy}"),
            "needed places": (column.scale, f"has more places. {remedy}"),
            "written digits": (width, "has too many digits. Give it fewer, by quantize()"),
        }
    if column.unit:
        return {
            "unit": (UNITS.index(column.unit), "is more precise. Round it"),
            "span": (int(column.unit != "ns"), out_of_range),
        }
    return {}
