"""Reads the fields of values by name, for `Aggregate` and for joins."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from cartwheel.engine.errors import RecordError, add_note, brief, type_name
from cartwheel.engine.kernel import cells, named_tuples
from cartwheel.engine.kernel.scalars import plain_scalar


def as_dict(value: Any, reader: str) -> dict[Any, Any]:
    """Return the fields of a dict or other mapping, a dataclass, a model or a named tuple."""
    if type(value) is dict:
        return value
    if cells.is_record(value):
        return cells.fields_in(value)
    if isinstance(value, tuple) and (names := named_tuples.fields_of(type(value))) is not None:
        return dict(zip(names, value, strict=True))
    if isinstance(value, Mapping):
        return dict(value)
    raise RecordError(
        f"{reader} needs values with named fields, such as dicts, "
        f"but got the {type_name(value)} {brief(value)}"
    )


def lacks(row: dict[Any, Any], field: str, reader: str) -> RecordError:
    """A field that is absent is not taken for None, or a misspelt name would give no error."""
    names = ", ".join(map(brief, list(row)[:20])) + ", ..." * (len(row) > 20)
    return RecordError(
        f"{reader} needs the field {field!r}, but a row has {f'only {names}' if row else 'none'}. "
        "If some rows may lack it, give them None for it in a map"
    )


def cell_in(value: Any, field: str | None) -> Any:
    """Return a value's field, or the whole of it. What counts as None, as NaT does, is None."""
    if field is not None:
        row = as_dict(value, "Aggregate")
        if field not in row:
            raise lacks(row, field, "Aggregate")
        value = row[field]
    return None if plain_scalar(value) is None else value


def note_member(error: BaseException, name: str) -> None:
    add_note(error, f"in Aggregate's {name}")


@contextmanager
def noting_member(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        note_member(error, name)
        raise
