"""The `Csv` input format, which finds out each file's layout from its first lines."""

import copy
import itertools
import re
from typing import Any

from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.readers.base import ReadContext
from cartwheel.engine.readers.columns import columns_of
from cartwheel.engine.readers.csv.dialect import Dialect
from cartwheel.engine.readers.csv.escapes import (
    ESCAPED_QUOTE,
    WHICH_ESCAPE,
    EscapeDetector,
    is_named_by_spark,
)
from cartwheel.engine.readers.csv.layout_detection import (
    DELIMITERS,
    CsvLayout,
    UnclearLayout,
    find_layout,
)
from cartwheel.engine.readers.csv.parser import whole_records
from cartwheel.engine.readers.csv.records import RecordReader
from cartwheel.engine.readers.file_kinds import check_is_not_json, check_written_as, content_suffix
from cartwheel.engine.readers.partitions import partition_below_input
from cartwheel.engine.readers.text import TextFormat, TextReader, not_valid
from cartwheel.model.job.inputs import InputFile
from cartwheel.model.limits import MiB

# The layout is judged by this many lines that are not blank, or by fewer that take this much.
_HEAD_LINES = 100
_HEAD_CHARACTERS = 1 * MiB
_NO_NAME = re.compile(r"|-?\d[\d.E-]*(T.+)?|true|false")


class Csv(TextFormat):
    """Each row is a dict of str, named by the header.

    `columns` picks some: a list of names, or a schema, such as a dict of types. With `header=False`
    it names them in order, and without it a row is a list. What the other arguments state is
    otherwise found out for each file.
    """

    escape: str | None = None  # for one that was stored before it had this argument

    def __init__(
        self,
        columns: Any = None,
        *,
        header: bool = True,
        header_line: int | None = None,
        delimiter: str | None = None,
        escape: str | None = None,
        decimal: str | None = None,
        date_format: str | None = None,
    ) -> None:
        self.columns = columns_of(columns, "Csv", are_in_order=not header)
        if not isinstance(header, bool):
            raise PluginError("Csv's header is True or False. For its place, give header_line")
        if header_line is not None and not (
            header and type(header_line) is int and header_line > 0
        ):
            raise PluginError("Csv's header_line counts from 1, and needs a header")
        if delimiter is not None and (len(delimiter) != 1 or delimiter in ' "\r\n.'):
            raise PluginError(f"Csv cannot separate cells by {brief(delimiter)}. Give one like ';'")
        if escape not in (None, "\\", '"'):
            raise PluginError(f"Csv's escape is a backslash or a quote, not {brief(escape)}")
        if decimal not in (None, ".", ","):
            raise PluginError(f"Csv's decimal is '.' or ',', not {brief(decimal)}")
        self.header = header
        self.header_line = header_line
        self.delimiter = delimiter
        self.escape = escape
        self.decimal = decimal
        self.date_format = date_format

    def check(self, file: InputFile) -> None:
        super().check(file)
        if not self.header:
            check_written_as(file, "Csv(header=False)", "txt")
        elif not (self.header_line and file.written_as == "txt"):
            check_written_as(file, "Csv()", "csv")
        check_is_not_json(file, "Csv()")

    def read(self, context: ReadContext) -> None:
        format = self
        if context.file.written_as == "csv":  # a job wrote it, so nothing need be found out
            format = copy.copy(self)
            format.header_line = 1
            format.delimiter = ","
            format.escape = '"'
        if layout := format._layout(context):
            RecordReader(
                context,
                layout,
                format.columns,
                has_header=format.header,
                is_escape_known=format.escape is not None,
                decimal=format.decimal,
                date_format=format.date_format,
            ).read()

    def _layout(self, context: ReadContext) -> CsvLayout | None:
        text = TextReader(context)
        head: list[str] = []
        filled = characters = quotes = 0
        for line in itertools.chain.from_iterable(text.lines(0, context.file.size, keep_ends=True)):
            head.append(line)
            if len(head) >= (self.header_line or 0) and line.strip(' ",;\t\r\n'):
                filled += 1
            characters += len(line)
            quotes += line.count('"')
            if (filled >= _HEAD_LINES and not quotes % 2) or characters >= _HEAD_CHARACTERS:
                break
        partition = partition_below_input(context.file)
        wanted = [column.name for column in self.columns if column.name not in partition]
        try:
            layout = find_layout(
                head,
                delimiter=self.delimiter,
                has_escapes=self.escape == "\\",
                has_header=self.header,
                header_line=self.header_line,
                wanted=wanted,
            )
        except UnclearLayout as unclear:
            _check_valid(head, text, context)
            may_be_escaped = self._check_escapes(head, None, context)
            problem = f"{unclear.problem}. {WHICH_ESCAPE}" if may_be_escaped else unclear.problem
            raise context.error(unclear.line, problem) from None
        _check_valid(head[: layout.lines_above] if layout else head, text, context)
        if layout is None and characters >= _HEAD_CHARACTERS:
            raise context.error(len(head), "is reached without a first row. Is this a CSV file?")
        if layout is not None:
            # Names that were found settle the layout, and the rows are watched as they are read.
            if not (self.header and wanted and layout.width > 1):
                self._check_escapes(head, layout.delimiter if layout.width > 1 else None, context)
            if self.header and not (self.header_line or wanted):
                _check_has_header(layout, context)
        elif not self.header and context.file_range.start == 0:
            context.meter.empty_rows += len(head)
        return layout

    def _check_escapes(self, head: list[str], found: str | None, context: ReadContext) -> bool:
        """Raise if the lines have backslash escapes, and return whether they still may.

        Escapes that are taken for quotes can hide the true delimiter and the true header.
        """
        if self.escape is not None or ESCAPED_QUOTE not in "".join(head):
            return False
        detectors = {
            mark: EscapeDetector(context, mark) for mark in found or self.delimiter or DELIMITERS
        }
        if any(detector.is_sound(head) for detector in detectors.values()):
            return False
        for mark, detector in detectors.items():
            detector.check(whole_records(head, Dialect(mark)), 1)
        return True


def _check_has_header(layout: CsvLayout, context: ReadContext) -> None:
    is_odd = layout.header_line > 1 or any(map(_NO_NAME.fullmatch, layout.header))
    if is_odd and is_named_by_spark(context.file):
        raise context.error(
            1,
            "does not look like a header, and Spark writes none by default. "
            "Say which, as in Csv(header=False) or Csv(header_line=1)",
        )
    if content_suffix(context.file) == "tsv" and _has_a_count(layout.header):
        raise context.error(
            layout.header_line,
            "has a number, so it may be no header. A job's TSV output has none: read that by "
            "Tsv(). Otherwise write Csv(header=False) or "
            f"Csv(header_line={layout.header_line})",
        )


def _has_a_count(names: list[str]) -> bool:
    """Whether a name is a number. Years do not count, as they often name columns."""
    return any(re.fullmatch(r"(?!(19|20)\d\d$)-?\d+(\.\d+)?", name) for name in names)


def _check_valid(lines: list[str], text: TextReader, context: ReadContext) -> None:
    for number, line in enumerate(lines, 1):
        if text.is_invalid(line):
            raise context.error(number, not_valid(context.encoding), "encoding")
