"""The formats that take each file from its start to its end."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing, nullcontext
from dataclasses import dataclass
from operator import length_hint
from typing import Any, BinaryIO

from cartwheel.engine.errors import InputError, PluginError, brief, note_place
from cartwheel.engine.readers.base import TOO_LONG, InputFormat, ReadContext
from cartwheel.engine.readers.file_kinds import check_is_text
from cartwheel.engine.readers.input_stream import content_of
from cartwheel.engine.readers.text import CHUNK_BYTES, TextReader, not_valid
from cartwheel.model.job.inputs import InputFile
from cartwheel.model.limits import LIMITS

ReadFunction = Callable[[BinaryIO], Iterable[Any]]


@dataclass(frozen=True)
class WholeFiles(InputFormat):
    """Each file is one record: its text, with every line end made LF, or its bytes."""

    unit = ""
    has_one_record_a_file = True
    binary: bool = False

    def check(self, file: InputFile) -> None:
        if not self.binary:
            check_is_text(file)

    def read(self, context: ReadContext) -> None:
        if self.binary:
            with content_of(context.file, context.raw) as stream:
                chunks = _bounded(iter(lambda: stream.read(CHUNK_BYTES), b""), context)
            return context.emit([b"".join(chunks)], int)
        text = TextReader(context)
        whole = "".join(_bounded(text.decoded(0, context.file.size), context))
        if not text.is_invalid(whole):
            return context.emit([whole], int)
        number, line = next(
            pair for pair in enumerate(whole.split("\n"), 1) if text.is_invalid(pair[1])
        )
        remedy = "For bytes, use WholeFiles(binary=True)"
        return context.reject(0, f"at line {number} {not_valid(context.encoding)}. {remedy}", line)


def _bounded(chunks: Iterable[Any], context: ReadContext) -> list[Any]:
    taken = []
    size = 0
    for chunk in chunks:
        taken.append(chunk)
        size += len(chunk)
        if size > LIMITS.record_bytes:
            raise InputError(
                f"{context.file.source} {TOO_LONG}. Read it by Lines, or by a function of your own"
            )
    return taken


@dataclass(frozen=True)
class OwnFormat(InputFormat):
    """Reads by the user's function from an open binary file to its records."""

    unit = "record"
    function: ReadFunction

    def read(self, context: ReadContext) -> None:
        emitted = 0
        # Opened anew, since the function may close it.
        with context.opener.open(context.file) as raw, content_of(context.file, raw) as stream:
            try:
                # One at a time, since it may fill the same object again for the next.
                unread = iter(_records(self.function(stream)))
                # Or the collector would end a generator later, and it would count in other work.
                with closing(unread) if isinstance(unread, Generator) else nullcontext():
                    for emitted, record in enumerate(unread, 1):
                        at = context.file.size if raw.closed else raw.tell()
                        to_come = _to_come(unread, emitted, has_bytes_left=at < context.file.size)
                        context.emit([record], emitted.__add__, at, to_come=to_come)
            except BaseException as error:
                note_place(error, f"while reading {context.place(emitted + 1)}")
                raise


def _to_come(unread: Iterable[Any], emitted: int, *, has_bytes_left: bool) -> int | None:
    """A generator that has read its whole file may have any number left, so expect as many more."""
    known = length_hint(unread, -1)
    return known if known >= 0 else None if has_bytes_left else emitted


def _records(returned: Any) -> Iterable[Any]:
    if isinstance(returned, str | bytes | dict) or not isinstance(returned, Iterable):
        raise PluginError(
            f"an input's reader must yield records, or return a list of them, not {brief(returned)}"
        )
    return returned
