"""What a column has held: which kinds of value, and how large. Its type follows from that alone.

engine/kernel/cython/novelty.pxi passes over a value that is like earlier ones. So whatever is
measured here must be measured there too.
"""

import math
import struct
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from cartwheel.engine.errors import PluginError, brief, type_name
from cartwheel.engine.kernel import unlike_earlier
from cartwheel.engine.kernel.cells import plain_cell, too_deep
from cartwheel.engine.kernel.scalars import has_nanoseconds, plain_scalar, what_would_be_lost
from cartwheel.engine.tables.column_types import UNITS, ColumnType
from cartwheel.engine.tables.declared import dtype_type
from cartwheel.model.limits import LIMITS

AWARE = "datetime with a time zone"
# The `length` of lists or bytes that are not all equally long
VARIED = -1

_UNMEASURED = {bool: "bool", date: "date", UUID: "uuid"}
_LARGEST_FLOATS = {16: 65504.0, 32: 3.4028234663852886e38, 64: math.inf}
_FLOAT_CODES = {16: "e", 32: "f", 64: "d"}
_YEARS_IN_NANOSECONDS = range(1678, 2262)
_DAYS_IN_NANOSECONDS = 106_751
_DAYS_IN_MICROSECONDS = 106_751_991


@dataclass
class Observed:
    has_none: bool = False
    # Each kind of value. It is that of a ColumnType, but for "dict", AWARE and what no type holds.
    kinds: dict[str, None] = field(default_factory=dict)
    # A value of each kind, and of each size that some types cannot hold, for messages
    examples: dict[str, str] = field(default_factory=dict, repr=False)
    # The greatest of each measure. `_sizes_of` says what they are.
    sizes: dict[str, int] = field(default_factory=dict)
    length: int | None = None
    # The types that values came with, from NumPy or Arrow. None stands for Python's own values.
    stated: dict[ColumnType | None, None] = field(default_factory=dict)
    # That of an Arrow batch with no rows, which counts only if there are no values at all
    type_if_empty: ColumnType | None = None
    # Dicts are noted by field while their keys are a few strings, and otherwise as a map.
    fields: dict[Any, "Observed"] = field(default_factory=dict)
    always_present: dict[Any, None] | None = None
    # A list's "item", and a map's "key" and "value"
    parts: dict[str, "Observed"] = field(default_factory=dict)

    def size(self, measure: str) -> int:
        return self.sizes.get(measure, 0)

    def part(self, name: str) -> "Observed":
        return self.parts.get(name) or Observed()

    def may_lack(self, name: Any) -> bool:
        """Return whether any of its dicts lacked that field."""
        return self.always_present is not None and name not in self.always_present

    def locate(self, place: str) -> None:
        """Say where its examples are from, since they may meet those of another task."""
        self.examples = {name: f"{text} ({place})" for name, text in self.examples.items()}
        for seen in (*self.parts.values(), *self.fields.values()):
            seen.locate(place)

    def merge(self, other: "Observed") -> None:
        """Add what `other` has held. Time is spent only on the fields that `other` has."""
        self.has_none |= other.has_none
        self.kinds |= other.kinds
        self.examples = other.examples | self.examples
        self.stated |= other.stated
        self.type_if_empty = self.type_if_empty or other.type_if_empty
        for measure, size in other.sizes.items():
            self.sizes[measure] = max(size, self.size(measure))
        if other.length is not None:
            self.length = other.length if self.length in (None, other.length) else VARIED
        if self.always_present is None:
            self.always_present = other.always_present
        elif other.always_present is not None:
            self.always_present = {
                n: None for n in self.always_present if n in other.always_present
            }
        for ours, others in ((self.parts, other.parts), (self.fields, other.fields)):
            for name, seen in others.items():
                ours.setdefault(name, Observed()).merge(seen)
        if self.fields and ("key" in self.parts or len(self.fields) > LIMITS.columns):
            self.parts |= self.as_map()
            self.fields = {}

    def as_map(self) -> dict[str, "Observed"]:
        """Return the keys and the values of all its dicts."""
        keys, values = Observed(), Observed()
        keys.merge(self.part("key"))
        values.merge(self.part("value"))
        for name, seen in self.fields.items():
            keys.merge(observe(name))
            values.merge(seen)
        return {"key": keys, "value": values}


def observed_row(cells: Mapping[Any, Observed], present: Iterable[Any] | None = None) -> Observed:
    """`present` names all of the row's fields, if `cells` has only some."""
    names = dict.fromkeys(cells if present is None else present)
    return Observed(kinds={"dict": None}, fields=dict(cells), always_present=names)


def observe(value: Any, depth: int = 0, stated: ColumnType | None = None) -> Observed:
    """Describe one value. `stated` is the type of the NumPy array that it is in."""
    if depth > LIMITS.cell_depth:
        raise too_deep()
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic | numpy.ndarray):
        stated = dtype_type(value.dtype)
    cell = plain_cell(value)
    if cell is None:
        return Observed(has_none=True)
    seen = _observed_dict(cell, depth) if type(cell) is dict else Observed()
    if type(cell) is list:
        seen.parts["item"] = _all_of(cell, depth + 1, stated)
        stated = None
    kind, seen.sizes = _kind_of(cell), _sizes_of(cell)
    seen.kinds[kind] = seen.stated[stated] = None
    seen.examples = dict.fromkeys([kind, *filter(seen.size, seen.sizes)], brief(value))
    if lost := what_would_be_lost(cell):
        seen.examples["advice"] = lost
    if type(cell) in (list, bytes):
        seen.length = len(cell)
    return seen


def _all_of(values: Any, depth: int, stated: ColumnType | None = None) -> Observed:
    seen = Observed()
    for value in unlike_earlier(list(values)):
        seen.merge(observe(value, depth, stated))
    return seen


def _observed_dict(cell: dict[Any, Any], depth: int) -> Observed:
    names = list(map(plain_scalar, cell))
    if len(set(names)) < len(names):
        raise PluginError(f"two keys of {brief(cell)} would be written alike. Rename one")
    if all(type(name) is str for name in names) and len(names) <= LIMITS.columns:
        return observed_row({n: observe(v, depth + 1) for n, v in zip(names, cell.values())})  # noqa: B905
    return Observed(
        parts={"key": _all_of(cell, depth + 1), "value": _all_of(cell.values(), depth + 1)}
    )


def _kind_of(cell: Any) -> str:
    kind = type(cell)
    if kind is datetime or has_nanoseconds(cell):
        return "datetime" if cell.utcoffset() is None else AWARE
    if kind is time and cell.utcoffset() is not None:
        return "time with a time zone"
    if kind is Decimal:
        return "decimal" if cell.is_finite() else "Decimal that is not finite"
    if kind is time or kind is timedelta or _is_pandas_timedelta(cell):
        return "time" if kind is time else "timedelta"
    return _UNMEASURED.get(kind) or type_name(cell)


def _sizes_of(cell: Any) -> dict[str, int]:
    kind = type(cell)
    if kind is int:
        bits = (~cell if cell < 0 else cell).bit_length()
        # Turning a huge int into digits is slow, and no type has that many.
        digits = len(str(abs(cell)).lstrip("0")) if bits <= 256 else bits
        return {"bits": bits, "negative": int(cell < 0), "digits": digits}
    if kind is float and math.isfinite(cell):
        holding = [bits for bits, largest in _LARGEST_FLOATS.items() if abs(cell) <= largest]
        exact = next(bits for bits in holding if narrowed(cell, bits) == cell)
        return {"float range": holding[0], "float bits": exact}
    if kind is Decimal and cell.is_finite():
        return _sizes_of_decimal(cell)
    if kind is str:
        return {} if cell.isascii() or _is_encodable(cell) else {"surrogate": 1}
    if kind is timedelta:
        limits = (_DAYS_IN_NANOSECONDS, _DAYS_IN_MICROSECONDS)
        span = sum(abs(cell.days) >= limit for limit in limits)
        return {"unit": _unit_for(cell.microseconds), "span": span}
    if _is_pandas_timedelta(cell):
        return {"unit": UNITS.index("ns")}
    if kind is time:
        return {"unit": _unit_for(cell.microsecond)}
    if kind is datetime or has_nanoseconds(cell):
        unit = UNITS.index("ns") if kind is not datetime else _unit_for(cell.microsecond)
        return {"unit": unit, "span": int(cell.year not in _YEARS_IN_NANOSECONDS)}
    return {}


def _is_pandas_timedelta(cell: Any) -> bool:
    """One that is left after `plain_cell` has nanoseconds."""
    return type(cell) is getattr(sys.modules.get("pandas"), "Timedelta", None)


def _sizes_of_decimal(number: Decimal) -> dict[str, int]:
    _, digits, exponent = number.as_tuple()
    assert isinstance(exponent, int)
    zeros = len(digits) - len(bytes(digits).rstrip(b"\0"))
    return {
        "digits": max((len(digits) if number else 0) + exponent, 0),
        "places": max(-exponent, 0),
        "needed places": max(-exponent - zeros, 0) if number else 0,
        # pyarrow silently garbles a Decimal that is longer than its type, though all else is zeros.
        "written digits": max(len(digits), -exponent),
    }


def narrowed(number: float, bits: int) -> float:
    code = _FLOAT_CODES[bits]
    return float(struct.unpack(code, struct.pack(code, number))[0])


def _is_encodable(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _unit_for(microseconds: int) -> int:
    """Return the place in UNITS of the coarsest unit that holds them."""
    return 2 if microseconds % 1000 else 1 if microseconds else 0


def observe_type(column: ColumnType, may_be_null: bool) -> Observed:
    """Describe an Arrow column by its type, without looking at its values."""
    if column.kind == "null":
        return Observed(has_none=may_be_null)
    parts = {name: observe_type(part, may_be_null) for name, part in column.parts}
    seen = observed_row(parts) if column.kind == "struct" else Observed(parts=parts)
    kinds = {"struct": "dict", "map": "dict", "datetime": AWARE if column.zone else "datetime"}
    kind = kinds.get(column.kind, column.kind)
    seen.kinds = {kind: None}
    seen.examples[kind] = f"column ({column})"
    seen.has_none = may_be_null and column.nullable
    seen.stated[column.or_none()] = None
    seen.length = column.length or VARIED
    if column.precision:
        digits, places = max(column.precision - column.scale, 0), max(column.scale, 0)
        seen.sizes = {"digits": digits, "places": places, "needed places": places}
    elif column.unit:
        seen.sizes = {"unit": UNITS.index(column.unit)}
    elif column.bits == 64 and not column.signed:
        seen.sizes = {"bits": 64}
    return seen
