"""The type of a column, as plain data, so that only jobs that use Arrow pay for importing it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

Kind = Literal[
    "any",
    "null",
    "bool",
    "int",
    "float",
    "decimal",
    "str",
    "bytes",
    "date",
    "time",
    "datetime",
    "timedelta",
    "uuid",
    "list",
    "map",
    "struct",
]

# Arrow's units of time, coarsest first
UNITS = ("s", "ms", "us", "ns")
# The zone of a datetime that has none
NAIVE = ""
DECIMAL128_DIGITS = 38
DECIMAL256_DIGITS = 76

PYTHON_NAMES = {"decimal": "Decimal", "uuid": "UUID", "any": "Any", "null": "None"}


@dataclass(frozen=True)
class ColumnType:
    """A kind of value, and its bounds. A bound that is None is open, as it is in a Python type.

    A table's schema is a struct, whose parts are its columns.
    """

    kind: Kind
    nullable: bool = True
    # Whether a file says that it is not nullable. Other tools take that for a different type, so
    # only an Arrow field asks for it.
    is_required: bool = False
    # A struct's fields, a list's "item", or a map's "key" and "value"
    parts: tuple[tuple[str, "ColumnType"], ...] = ()
    bits: int | None = None
    signed: bool = True
    precision: int | None = None
    scale: int = 0
    unit: str | None = None
    zone: str | None = None
    # Of every list, or of all bytes
    length: int | None = None
    # Whether a struct was declared by a NamedTuple, and so takes tuples
    takes_tuples: bool = False
    # The Arrow type that it was made from, serialized, and that type's name
    arrow: bytes = b""
    arrow_name: str = ""

    @property
    def fields(self) -> dict[str, "ColumnType"]:
        return dict(self.parts)

    @property
    def is_open(self) -> bool:
        """Whether only the values can say which Parquet type it is, as for Any or datetime."""
        if self.arrow:
            return False
        is_unknown = self.kind == "any" or (self.kind == "datetime" and self.zone is None)
        return is_unknown or any(part.is_open for _, part in self.parts)

    def or_none(self) -> "ColumnType":
        return replace(self, nullable=True, is_required=False)

    def all_within(self) -> list["ColumnType"]:
        """Return itself and its parts, at any depth."""
        return [self, *(inner for _, part in self.parts for inner in part.all_within())]

    def __str__(self) -> str:
        if self.arrow_name and self.kind != "float":  # Arrow's "float" has 32 bits
            return self.arrow_name
        inner = ", ".join(str(part) for _, part in self.parts)
        match self.kind:
            case "struct":
                name = "{" + ", ".join(f"{name}: {part}" for name, part in self.parts) + "}"
            case "list" | "map":
                name = f"{'list' if self.kind == 'list' else 'dict'}[{inner}]"
            case "int" | "float" if self.bits:
                name = f"{'' if self.signed else 'u'}{self.kind}{self.bits}"
            case "decimal" if self.precision:
                name = f"decimal({self.precision}, {self.scale})"
            case "datetime" if self.zone:
                name = f"datetime in {self.zone}"
            case _:
                name = PYTHON_NAMES.get(self.kind, self.kind)
        return name


def list_of(item: ColumnType) -> ColumnType:
    return ColumnType("list", parts=(("item", item),))


def map_of(key: ColumnType, value: ColumnType) -> ColumnType:
    return ColumnType("map", parts=(("key", replace(key, nullable=False)), ("value", value)))


def struct_of(fields: dict[str, ColumnType]) -> ColumnType:
    return ColumnType("struct", parts=tuple(fields.items()))


def types_by_name(schemas: Iterable[ColumnType]) -> dict[str, list[ColumnType]]:
    """Return the distinct types that the schemas give each column, in their order."""
    types: dict[str, list[ColumnType]] = {}
    for schema in schemas:
        for name, column in schema.parts:
            if column not in types.setdefault(name, []):
                types[name].append(column)
    return types
