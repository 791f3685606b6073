"""What the rest of Cartwheel knows of each file format.

To add an output format, add a row to OUTPUT_FORMATS, and its writer to engine/writers/.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class OutputFormat:
    # What `--format` takes, and the suffix of its files
    name: str
    other_suffixes: tuple[str, ...] = ()
    # Its name for people
    title: str
    # What someone who chooses it in the web UI's form must know, above all what it leaves out
    caveat: str = ""
    # Its Writer, as MODULE.CLASS in engine/writers/
    writer: str
    # Its Writer under a declared schema or a table's, if that is another
    writer_by_schema: str | None = None
    # Only text may go to a terminal, or be compressed.
    is_text: bool = True
    # Whether an output's name can ask for it, and then make it one file
    has_suffix: bool = True
    # Whether parts that are put end to end make one valid file. If not, one task writes the file.
    parts_join: bool = True
    # Whether a file begins with a row of column names
    has_header: bool = False
    # What must be known of all the output's columns before its first row is written
    schema: Literal["names", "types"] | None = None
    # Whether tools read a table of its files in `name=value` folders
    has_partitions: bool = False
    # What the writer imports, by its name on a package index
    packages: tuple[str, ...] = ()
    # For the error of a job that reads this output in another format: what it is, what reads it
    description: str
    read_by: str = "a function of your own"

    @property
    def suffixes(self) -> tuple[str, ...]:
        return (self.name, *self.other_suffixes) if self.has_suffix else ()


OUTPUT_FORMATS = {
    format.name: format
    for format in (
        OutputFormat(
            name="tsv",
            title="TSV",
            caveat="without the names of the columns",
            writer="plain.TsvWriter",
            writer_by_schema="declared_tsv.DeclaredTsvWriter",
            has_partitions=True,
            description="TSV, with no header and with backslash escapes",
            read_by="Tsv()",
        ),
        OutputFormat(
            name="csv",
            title="CSV",
            writer="csv.CsvWriter",
            has_header=True,
            schema="names",
            has_partitions=True,
            description="CSV, with a header",
            read_by="Csv()",
        ),
        OutputFormat(
            name="jsonl",
            other_suffixes=("ndjson",),
            title="JSON Lines",
            writer="jsonl.JsonLinesWriter",
            has_partitions=True,
            description="JSON Lines",
            read_by="JsonLines()",
        ),
        OutputFormat(
            name="json",
            title="JSON",
            writer="json_array.JsonArrayWriter",
            parts_join=False,
            description="JSON, as one array",
            read_by="json.load, as in Input = json.load",
        ),
        OutputFormat(
            name="parquet",
            title="Parquet",
            writer="parquet.ParquetWriter",
            is_text=False,
            parts_join=False,
            schema="types",
            has_partitions=True,
            packages=("pyarrow",),
            description="Parquet",
            read_by="Parquet()",
        ),
        OutputFormat(
            name="xlsx",
            title="Excel",
            writer="xlsx.XlsxWriter",
            is_text=False,
            parts_join=False,
            has_header=True,
            schema="names",
            packages=("xlsxwriter",),
            description="Excel's format",
        ),
        OutputFormat(
            name="txt",
            title="Text",
            caveat="leaves out the keys, such as the words in a word count",
            writer="plain.TxtWriter",
            description="plain text, with no header",
            read_by="Lines()",
        ),
        OutputFormat(
            name="files",
            title="A file for each key",
            caveat="only for a job that makes files",
            writer="files.FilesWriter",
            is_text=False,
            has_suffix=False,
            parts_join=False,
            description="a file for each key",
            read_by="WholeFiles()",
        ),
    )
}
DEFAULT_FORMAT = OUTPUT_FORMATS["tsv"]
FILES = OUTPUT_FORMATS["files"]
# The format of a job that has no output. Users cannot name it.
PAIRS = OutputFormat(
    name="pairs",
    title="Python objects",
    writer="plain.PairWriter",
    is_text=False,
    description="Python objects",
    read_by="results()",
)

# What an input format imports, by the format's public name
INPUT_FORMAT_PACKAGES = {"Parquet": ("pyarrow",)}
# A client's own copy that is older than this does not go to a job.
OLDEST_VERSIONS = {"backports-zstd": "1", "pyarrow": "23", "xlsxwriter": "3.2"}


def output_format(name: str) -> OutputFormat:
    """Return the format that a job's request names."""
    return PAIRS if name == PAIRS.name else OUTPUT_FORMATS[name]


def one_of(choices: Iterable[str]) -> str:
    """Word two or more choices, as in "tsv, csv or txt"."""
    *others, last = choices
    return f"{', '.join(others)} or {last}"
