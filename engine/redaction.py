"""Masks the secrets of the job that this process runs, before they are shortened or shown."""

import io
import sys
import traceback
from collections.abc import Iterable
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from typing import Any, BinaryIO, TextIO, cast

from cartwheel.model.redaction import Secrets

_secrets = Secrets(())


def set_secrets(values: Iterable[str]) -> None:
    global _secrets  # noqa: PLW0603
    _secrets = Secrets(values)


def hide(text: str) -> str:
    return _secrets.hide(text)


def hide_in_exception(error: BaseException) -> bool:
    """Mask its arguments and notes, and its causes' too. Return False if a secret still shows."""
    family = [error]
    is_clean = True
    for member in family:
        linked = [member.__cause__, member.__context__]
        linked += member.exceptions if isinstance(member, BaseExceptionGroup) else ()
        family += [e for e in linked if e is not None and not any(e is met for met in family)]
        if _shows_a_secret(member):
            with suppress(AttributeError):  # it may be frozen
                member.args = tuple(map(_hidden, member.args))
                if isinstance(member, SystemExit):
                    member.code = _hidden(member.code)
                member.__notes__ = list(map(_hidden, getattr(member, "__notes__", ())))
            is_clean &= not _shows_a_secret(member)
    return is_clean


def _shows_a_secret(error: BaseException) -> bool:
    text = "".join(traceback.format_exception_only(error))
    return _secrets.hide_parts(text) != text


def _hidden(item: Any) -> Any:
    text = item if isinstance(item, str) else repr(item)
    shown = _secrets.hide_parts(text)
    return item if shown == text else shown


def hide_in_output(until: ExitStack) -> None:
    """Mask stdout and stderr, for a job that prints on the user's own terminal."""
    for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
        buffer = _MaskingBuffer(stream, _secrets)
        masked = io.TextIOWrapper(
            cast(BinaryIO, buffer), "utf-8", "backslashreplace", line_buffering=True
        )
        until.callback(buffer.pass_on)
        until.callback(masked.flush)
        until.enter_context(redirect(masked))


def _is_in_a_debugger() -> bool:
    """Return whether pdb is on the stack. Whoever asks it for a value means to see it."""
    return any(
        frame.f_globals.get("__name__") == "pdb"
        for frame, _ in traceback.walk_stack(sys._getframe())
    )


class _MaskingBuffer(io.BufferedIOBase):
    """Holds a line until it ends, unless it is a debugger's prompt."""

    def __init__(self, stream: TextIO, secrets: Secrets) -> None:
        self._stream = stream
        self._secrets = secrets
        self._held = bytearray()

    def write(self, data: Any) -> int:
        self._held += data
        if self._held.endswith((b"\n", b"\r")):
            self.pass_on()
        return len(data)

    def flush(self) -> None:
        if _is_in_a_debugger():
            self.pass_on()

    def pass_on(self) -> None:
        held = self._held
        self._held = bytearray()
        if held:
            text = held.decode(errors="backslashreplace")
            self._stream.write(text if _is_in_a_debugger() else self._secrets.hide(text))
            self._stream.flush()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()
