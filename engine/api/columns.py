"""What a job says of an output's columns: their names, or a schema."""

from typing import TYPE_CHECKING, Any, NamedTuple

from cartwheel.engine.errors import PluginError, brief

if TYPE_CHECKING:
    from cartwheel.engine.tables.column_types import ColumnType


class Columns(NamedTuple):
    names: tuple[str, ...] = ()
    declared: "ColumnType | None" = None


NO_COLUMNS = Columns()


def columns_from(given: Any) -> Columns:
    if isinstance(given, list | tuple):
        if not all(isinstance(name, str) for name in given) or len(set(given)) < len(given):
            raise PluginError(f"column names must be different strings, not {brief(given)}")
        return Columns(tuple(given))
    # A job with no schema does not wait for this import.
    from cartwheel.engine.tables.declared import column_type, fields_of

    if (fields := fields_of(given)) is None:
        raise PluginError(
            'Columns must be a list of names, as in ["word", "count"], or a schema: a dict of '
            "types, a dataclass, a TypedDict, a NamedTuple or a pyarrow.Schema. "
            f"It is {brief(given)}"
        )
    return Columns(tuple(fields), column_type(given))
