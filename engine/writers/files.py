"""Packs each value as a file that its key names. The committer unpacks them."""

from typing import Any, BinaryIO

from cartwheel.engine.errors import FormatError, brief, type_name
from cartwheel.engine.kernel import Mapper, Sink, crc32
from cartwheel.engine.kernel.text_cells import BadValue
from cartwheel.engine.writers.base import Writer, WriterOptions
from cartwheel.model.execution.packed_files import FOOTER, index_entry
from cartwheel.model.job.file_names import TOO_MANY_FILES, FileNames, problem_with_name
from cartwheel.model.limits import LIMITS


class _NotAFile(BadValue, FormatError):
    """Its record is bad, or else the job's pairs were never meant as files."""


class FilesWriter(Writer):
    def __init__(self, file: BinaryIO, options: WriterOptions, begins_file: bool) -> None:
        super().__init__(file, options, begins_file)
        self._names = FileNames()
        self._index = bytearray()

    @classmethod
    def checking_sink(cls, options: WriterOptions) -> Sink:
        # It keeps no names, since a record that is set aside leaves its own free.
        def check(key: Any, value: Any) -> None:
            _check_name(key)
            _content(key, value)

        return Mapper(check, Sink())

    def sink(self) -> Sink:
        return Mapper(self._write, Sink())

    def _write(self, key: Any, value: Any) -> None:
        _check_name(key)
        content = _content(key, value)
        # The committer checks these across tasks. Here they only end the job sooner.
        if clash := self._names.add(key):
            raise FormatError(clash)
        if len(self._names) > LIMITS.output_files:
            raise FormatError(TOO_MANY_FILES)
        self.file.write(content)
        self._index += index_entry(key, len(content), crc32(content))

    def finish(self) -> None:
        index = bytes(self._index)
        self.file.write(index + FOOTER.pack(len(index), crc32(index)))


def _check_name(key: Any) -> None:
    if not isinstance(key, str):
        raise _NotAFile(
            f"the key {brief(key)} cannot name a file, since its type is {type_name(key)}. "
            'Emit a str, as in f"{name}.png"'
        )
    if problem := problem_with_name(key):
        raise _NotAFile(f"the key {brief(key)} cannot name a file, since {problem}")


def _content(name: str, value: Any) -> bytes:
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if not isinstance(value, str):
        raise _NotAFile(
            f"the value for the file {brief(name)} must be bytes or a str, "
            f"and its type is {type_name(value)}: {brief(value)}"
        )
    try:
        return value.encode()
    except UnicodeEncodeError:
        raise _NotAFile(
            f"the text for the file {brief(name)} holds a lone surrogate, which UTF-8 cannot. "
            "Replace it, or emit bytes"
        ) from None
