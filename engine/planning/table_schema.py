"""Chooses the schema in which a job writes its partitions: its own, or else the table's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.faults import fault_of_partitioning
from cartwheel.engine.tables.column_types import ColumnType, map_of, struct_of
from cartwheel.engine.tables.findings import Findings
from cartwheel.engine.tables.fitting import Misfit, described, misfit
from cartwheel.engine.tables.inference import EMPTY_DICT
from cartwheel.engine.tables.naming import ColumnId
from cartwheel.engine.tables.observed import Observed
from cartwheel.engine.tables.partition_folders import partition_folder
from cartwheel.engine.tables.stored_schema import schema_as_json, schema_from_json
from cartwheel.engine.writers.base import WriterOptions
from cartwheel.engine.writers.partitioned_chunks import PartitionsFound, Values
from cartwheel.model.execution.failures import JobRejected, TaskFailureError
from cartwheel.model.job.formats import output_format
from cartwheel.model.job.outputs import in_output
from cartwheel.model.job.request import JobRequest
from cartwheel.model.job.tables import (
    ONLY_BY_REPLACING_ALL,
    TOO_MANY_PARTITIONS,
    Table,
    objection_to_writing,
)
from cartwheel.model.limits import LIMITS

Schema = dict[str, ColumnType]

_ANY = ColumnType("any")


class TablePlan(NamedTuple):
    options: WriterOptions
    schema: str
    kept_partitions: int


def refusal_of_table(output: str, error: PluginError) -> TaskFailureError:
    problem = in_output(output, error)
    return TaskFailureError(JobRejected(problem, fault_of_partitioning(problem)))


def check_partition_columns(partition_by: Sequence[str], columns: Iterable[str]) -> None:
    known = list(columns)
    if unknown := [name for name in partition_by if name not in known]:
        raise PluginError(
            f"there is no column {unknown[0]!r} to partition by, only {brief(known)[1:-1]}"
        )
    if len(known) == len(partition_by):
        raise PluginError(
            "the rows have only the columns that they are partitioned by, which leaves nothing "
            "for the files. Add a column, such as a count"
        )


def table_plan(
    request: JobRequest,
    output: str,
    options: WriterOptions,
    findings: Findings,
    found: Sequence[PartitionsFound],
) -> TablePlan:
    """`options` are those that would write these rows if they were not partitioned."""
    assert request.destination is not None
    rows, names = findings.named(options.columns)
    is_typed = output_format(options.format).schema == "types"
    partitions = _partitions_among(found, names, options.partition_by)
    if partitions:
        check_partition_columns(options.partition_by, rows.fields)
    earlier = next((table for table in request.earlier_tables if table.output == output), None)
    earlier_schema = schema_from_json(earlier.schema) if earlier else {}

    def table_in(schema: Schema) -> Table:
        folders = (partition_folder(options.partition_by, values, schema) for values in partitions)
        return Table(output, request.suffix, schema_as_json(schema), tuple(dict.fromkeys(folders)))

    schema = _own_schema(options, rows, is_typed) if partitions or options.declared else {}
    if not (earlier and earlier.kept_by(table_in(schema).partitions)):
        if partitions:
            schema = _without_unknown_types(schema, rows, earlier_schema, options, is_typed)
    elif earlier.suffix == request.suffix:  # or else there is an objection
        if bad := _misfit(rows, schema, earlier_schema):
            raise PluginError(
                f"the rows do not fit the table's schema: {bad}. "
                f"Or is the schema to change? {ONLY_BY_REPLACING_ALL}"
            )
        schema = earlier_schema
    table = table_in(schema)
    if objection := objection_to_writing(table, earlier, overwrite=request.destination.overwrite):
        raise PluginError(objection)
    kept = len(earlier.kept_by(table.partitions)) if earlier else 0
    return TablePlan(_writing_in(schema, options, is_typed), table.schema, kept)


def _partitions_among(
    found: Iterable[PartitionsFound], names: Mapping[ColumnId, str], partition_by: Sequence[str]
) -> list[Values]:
    partitions: dict[Values, None] = {}
    for own in found:
        for id, taken_for in own.columns:
            name = names.get(id, "")
            if taken_for != (name if name in partition_by else ""):
                raise PluginError(
                    f"the column {taken_for or name!r} is not at the same place in every row, as "
                    "their tuples differ in length. To partition by it, emit the rows as dicts"
                )
        partitions |= dict.fromkeys(own.values())
        if len(partitions) > LIMITS.partitions:
            raise PluginError(TOO_MANY_PARTITIONS)
    return list(partitions)


def _own_schema(options: WriterOptions, rows: Observed, is_typed: bool) -> Schema:
    """Return the job's types. Any that it has not declared must allow for later rows."""
    if is_typed:
        found = options.schema
        schema = found if options.declared else {n: one.or_none() for n, one in found.items()}
    else:
        schema = {name: _as_text(column) for name, column in options.schema.items()}
    declared = options.declared.fields if options.declared and not is_typed else {}
    for name in options.partition_by:
        seen = rows.fields.get(name) or Observed()
        if options.schema[name].kind == "any" and seen.kinds:
            held = " and the ".join(described(seen, kind) for kind in seen.kinds)
            raise PluginError(
                f"the column {name!r} holds the {held}, and its folders could not be read back "
                "as one type. Convert them to one"
            )
        if name in declared and declared[name].is_open:
            del declared[name]
    return schema | declared


def _as_text(found: ColumnType, *, is_inner: bool = False) -> ColumnType:
    """Text has no bounds on its numbers, and need not know what an empty list or dict holds."""
    if found.parts == EMPTY_DICT.parts:
        return map_of(_ANY, _ANY)
    kind = "any" if is_inner and found.kind == "null" else found.kind
    parts = tuple((name, _as_text(part, is_inner=True)) for name, part in found.parts)
    return ColumnType(kind, parts=parts, zone=found.zone)


def _without_unknown_types(
    schema: Schema, rows: Observed, earlier: Schema, options: WriterOptions, is_typed: bool
) -> Schema:
    """Refuse a column that later values may not fit, unless the table has had a type for it."""
    declared = options.declared.fields if options.declared else {}
    known = dict(schema)
    for name, column in schema.items():
        seen = rows.fields.get(name) or Observed()
        is_null = any(part.kind == "null" for part in column.all_within())
        guess = _guess_in(column, declared.get(name, _ANY), seen) if is_typed else None
        if not (is_null or guess):
            continue
        if name not in earlier or misfit(seen, earlier[name].or_none(), narrows_floats=False):
            what = "a part that is always None or empty" if seen.kinds else "nothing but None"
            remedy = f"Declare it, as in Columns = {{{brief(name)}: str | None, ...}}"
            if guess and guess.kind == "datetime":
                remedy = (
                    "Say whether its datetimes have a time zone: declare them as "
                    "Annotated[datetime, UTC], or as Annotated[datetime, pyarrow.timestamp('us')]"
                )
            raise PluginError(
                f"the column {brief(name)} has {what}, so the type that later partitions must "
                f"have is not known. {remedy}"
            )
        known[name] = earlier[name].or_none()
    return known


def _guess_in(column: ColumnType, declared: ColumnType, seen: Observed) -> ColumnType | None:
    """Return a part of a Parquet type that neither the declaration nor any value has shown."""
    if column.arrow or not declared.is_open:
        return None
    if declared.kind == "datetime":
        return None if seen.kinds else column
    inner = {"struct": seen.fields, "list": seen.parts}.get(column.kind)
    inner = seen.as_map() if inner is None else inner
    if column.parts == EMPTY_DICT.parts and not inner["key"].kinds:
        return column
    for name, part in column.parts:
        own = declared.fields.get(name, _ANY)
        if guess := _guess_in(part, own, inner.get(name) or Observed()):
            return guess
    return None


def _misfit(rows: Observed, own: Schema, table: Schema) -> Misfit | None:
    if not rows.kinds:
        return None
    if found := misfit(rows, struct_of(table)):
        return found
    # Only a job that has itself asked for a narrower float may have its values rounded.
    for name, seen in rows.fields.items():
        column = table[name]
        if _float_bits(own[name]) > _float_bits(column) > 0:
            if any(seen.stated):  # whose values have not been looked at
                return Misfit((name,), f"is {column}, but is given as {own[name]}. Cast it")
            if found := misfit(seen, column, narrows_floats=False):
                return found.within(name)
    return None


def _float_bits(column: ColumnType) -> int:
    """Return the width of its narrowest float, or 0."""
    return min((part.bits or 64 for part in column.all_within() if part.kind == "float"), default=0)


def _writing_in(schema: Schema, options: WriterOptions, is_typed: bool) -> WriterOptions:
    """Return how to write the files, which lack the partition's columns."""
    # Text is read back by what these rows held, such as whether an empty cell can be None.
    held = {name: options.schema.get(name, ColumnType("null")) for name in schema}
    folders = options.partition_by
    of_folders = {n: replace(schema[n], nullable=held[n].nullable) for n in folders if n in schema}
    types = schema if is_typed else held | of_folders
    return replace(
        options,
        columns=tuple(name for name in options.columns if name not in folders and name in schema),
        schema={name: column for name, column in types.items() if name not in folders},
        table_schema=types,
        declared=None,
        chunk_names={id: n for id, n in (options.chunk_names or {}).items() if n not in folders},
    )
