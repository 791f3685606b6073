"""Chooses a column's type from all that it has held.

pyarrow's own inference sees one batch, and silently makes dates of datetimes and bytes of str.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast, get_args

from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.kernel.text_cells import BadValue, encodable
from cartwheel.engine.tables.column_types import (
    DECIMAL128_DIGITS,
    DECIMAL256_DIGITS,
    NAIVE,
    UNITS,
    ColumnType,
    Kind,
    list_of,
    map_of,
    struct_of,
)
from cartwheel.engine.tables.fitting import described, misfit
from cartwheel.engine.tables.observed import AWARE, Observed

# The type of dicts that are all empty, since Parquet has no struct without fields
EMPTY_DICT = map_of(ColumnType("str"), ColumnType("str"))
# What a declared Python type leaves open, as Parquet has it. Spark gives a Decimal the same.
_USUAL_BOUNDS = {
    "int": ColumnType("int", bits=64),
    "decimal": ColumnType("decimal", precision=DECIMAL128_DIGITS, scale=18),
    "time": ColumnType("time", unit="us"),
    "timedelta": ColumnType("timedelta", unit="us"),
}


def inferred_type(seen: Observed, name: str, only: Observed | None = None) -> ColumnType:
    """Return the type that holds all the values exactly, or raise PluginError naming the column.

    With `only`, it looks only at the fields that that has.
    """
    stated = next(iter(seen.stated)) if len(seen.stated) == 1 else None
    if stated is not None and stated.arrow:
        return replace(stated, nullable=seen.has_none, is_required=not seen.has_none)
    if seen.type_if_empty and not seen.kinds:
        return seen.type_if_empty.or_none()
    if seen.size("surrogate"):
        raise BadValue(
            f"in column {brief(name)}, {seen.examples['surrogate']} holds a lone surrogate, "
            "which UTF-8 cannot. Replace it, or write jsonl"
        )
    match kind := _common_kind(seen, name):
        case "list":
            return list_of(inferred_type(seen.part("item"), name, only and only.part("item")))
        case "dict":
            return _type_of_dicts(seen, name, only)
    column = stated or _scalar_type(kind, seen)
    if found := misfit(seen, column.or_none()):
        raise PluginError(f"no Parquet type holds all its values: {found.within(name)}")
    return column


def _common_kind(seen: Observed, name: str) -> str:
    kinds = list(seen.kinds)
    for kind in kinds:
        if kind not in (*get_args(Kind), "dict", AWARE):
            advice = "Convert it to a str, number, date, list or dict"
            raise PluginError(
                f"in column {brief(name)}, a {kind} cannot be written as Parquet: "
                f"{seen.examples[kind]}. {seen.examples.get('advice', advice)}"
            )
    if "int" in kinds and ("float" in kinds or "decimal" in kinds):
        kinds.remove("int")
    if len(kinds) > 1:
        raise PluginError(
            f"in Parquet a column has one type, but {brief(name)} holds both the "
            f"{described(seen, kinds[0])} and the {described(seen, kinds[1])}. Convert them to one"
        )
    return kinds[0] if kinds else "null"


def _type_of_dicts(seen: Observed, name: str, only: Observed | None) -> ColumnType:
    if "key" in seen.parts:
        key = inferred_type(seen.part("key"), f"{name}.key")
        if key.parts or seen.part("key").has_none:
            raise PluginError(
                f"in column {brief(name)}, a dict has None or a tuple as a key, which a Parquet "
                "map cannot. Convert its keys to str"
            )
        return map_of(key, inferred_type(seen.part("value"), f"{name}.value"))
    if not seen.fields:
        return EMPTY_DICT
    fields = {}
    for field in (only or seen).fields:
        inner = only and only.fields[field]
        found = inferred_type(seen.fields[field], f"{name}.{field}", inner)
        fields[encodable(field)] = found.or_none()
    return struct_of(fields)


def _scalar_type(kind: str, seen: Observed) -> ColumnType:
    if kind == "decimal" or (kind == "int" and seen.size("bits") >= 64):
        digits = max(seen.size("digits") + seen.size("places"), seen.size("written digits"))
        precision = DECIMAL128_DIGITS if digits <= DECIMAL128_DIGITS else DECIMAL256_DIGITS
        return ColumnType("decimal", precision=precision, scale=min(seen.size("places"), precision))
    if kind in ("datetime", AWARE, "time", "timedelta"):
        unit = UNITS[max(seen.size("unit"), UNITS.index("us"))]
        if kind in ("time", "timedelta"):
            return ColumnType(cast(Kind, kind), unit=unit)
        return ColumnType("datetime", unit=unit, zone="UTC" if kind == AWARE else NAIVE)
    return ColumnType(cast(Kind, kind))


def chosen_type(seen: Observed, name: str, input_types: Iterable[ColumnType]) -> ColumnType:
    """Return the first of the inputs' types that holds every value exactly, or else infer one."""
    if not _has_stated_types(seen):
        for column in input_types:
            own = column.or_none() if seen.has_none else column
            is_known = all(part.kind != "any" for part in own.all_within())
            if is_known and misfit(seen, own, narrows_floats=False) is None:
                return own
    return inferred_type(seen, name)


def _has_stated_types(seen: Observed) -> bool:
    inner = (*seen.parts.values(), *seen.fields.values())
    return any(seen.stated) or any(map(_has_stated_types, inner))


def text_type(seen: Observed) -> ColumnType:
    """Return the type that a column of text is read back as. That of a mixture is "any"."""
    try:
        found = inferred_type(seen, "")
    except PluginError:
        found = ColumnType("any")
    return replace(found, nullable=seen.has_none)


def bounded(declared: ColumnType) -> ColumnType:
    """Give a declared type the bounds that it has in Parquet."""
    if declared.arrow or declared.bits or declared.unit or declared.precision:
        return declared
    if usual := _USUAL_BOUNDS.get(declared.kind):
        return replace(usual, nullable=declared.nullable)
    if declared.kind == "datetime" and declared.zone is not None:
        return replace(declared, unit="us")
    return replace(declared, parts=tuple((name, bounded(part)) for name, part in declared.parts))


def settled(declared: ColumnType, seen: Observed, name: str) -> ColumnType:
    """Fill in what a declared type leaves open, from what the column has held."""
    if not declared.is_open:
        return declared
    if declared.kind == "datetime" and not seen.kinds:
        return replace(declared, zone=NAIVE, unit="us")
    if not declared.parts or (declared.kind == "map" and declared.fields["value"].kind == "any"):
        return inferred_type(seen, name).or_none()
    inner = {"struct": seen.fields, "list": seen.parts}.get(declared.kind)
    inner = seen.as_map() if inner is None else inner
    parts = (
        (own, settled(part, inner.get(own) or Observed(), f"{name}.{own}".lstrip(".")))
        for own, part in declared.parts
    )
    return replace(declared, parts=tuple(parts))
