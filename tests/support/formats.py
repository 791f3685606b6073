"""Small jobs and files for tests of input and output formats."""

import io
from pathlib import Path

from cartwheel import Lines, Plugin
from cartwheel.client.inputs.listing import InputLister
from cartwheel.engine.compression import compressing

LINES = Lines()


def packed(data, compression):
    buffer = io.BytesIO()
    with compressing(buffer, compression) as stream:
        stream.write(data)
    return buffer.getvalue()


def emitting(pairs, **parts):
    """Return a plugin and its input. Each of the pairs comes from a line of its own."""
    Path("numbers").write_text("".join(f"{number}\n" for number in range(len(pairs))))
    return Plugin(lambda _, line: [pairs[int(line)]], None, **parts), "numbers"


def copying(format):
    """Return a plugin whose values are the records of its input."""
    return Plugin(lambda _, record: [((), record)], None, input=format)


def values(summary):
    return [value for _, value in summary.results()]


def records(client, given, format=LINES, **options):
    return values(client.submit(copying(format), given, **options))


def sources(*inputs):
    """Return the files that a job with these inputs would read."""
    return [file.source for file in InputLister(Path()).files_of(inputs)]


def passing_on(columns=None):
    """Return a plugin that emits each of its Items: a tuple as a pair, and any other as a row."""
    named = {"columns": columns} if columns else {}
    return Plugin(lambda _, item: [item if type(item) is tuple else ((), item)], None, **named)
