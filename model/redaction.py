"""Keeps `--env` values and the passwords in URLs out of reports and logs.

Mask a text before shortening it. What others have shortened or escaped is still recognised, by
its fragments. No secret is matched across a line break, so a stream can be masked line by line.
"""

import functools
import html
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from urllib.parse import quote, quote_plus, unquote_plus

HIDDEN = "***"
# This many characters of a value are masked wherever they occur. Fewer occur by chance.
FRAGMENT_CHARS = 8
# Data may well share a word or a folder with a value, and should keep it.
_FRAGMENT_CHARS_IN_DATA = 24
# Every fragment has this many characters that begin at a multiple of it, which saves looking.
_STRIDE = FRAGMENT_CHARS // 2
# A shorter value is masked only as a word of its own.
_CHARS_INSIDE_WORDS = 6
# Masking a value such as 1 or true would garble every message, and so give the value away.
_SWITCH = re.compile(r".{0,2}|true|false|yes|off|none", re.IGNORECASE)
# Where a text has been cut. int() and its like just stop, on a line that is long by then.
_CUT = re.compile(r"\.{3,}|…+|$(?<=.{100})", re.MULTILINE)

_PLACE = re.compile(r"/|\w+(:|%3A)//")
# In one of Azure's, what comes before the @ is the container.
_URL_CREDENTIALS = re.compile(r"://(?![\w$-]+@\w+\.(?:dfs|blob)\.core\.)([^/\s'\"]+)@")
# A signed URL's query is as good as a password.
_WEB_QUERY = re.compile(r"https?://[^\s?'\"]*(?:\?([^\s'\"]*[^\s'\",.:)]))?")
# The names under which a query may carry a credential
_SECRET_NAME = re.compile(
    r"token|secret|pass|pw|cred|sess|auth(?!ors?$)|signature|ticket|jwt|hmac|hash|bearer|cookie"
    r"|key(?!words?$)|app_?id|login|access|(^|[\W_])(sig|sign|sas|sid|code|pin|otp|tok|k)($|[\W_])",
    re.IGNORECASE,
)
# What people write and no token is made of: a word, a number, or something as short as Q1 or utf8
_PLAIN_WORD = re.compile(
    r".{0,5}|\d{1,10}|[A-Z]{1,12}|[^\W\d_][^\W\d_A-Z]{2,14}([A-Z][a-z]{1,11}){0,2}"
)
_PLAIN_TEXT_CHARS = 200

_Span = tuple[int, int]


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


_BACKSLASH_ESCAPES: tuple[Callable[[str], str], ...] = (
    str,
    lambda text: repr(text)[1:-1],
    lambda text: repr(f'"{text}')[2:-1],  # beside a double quote, single ones are escaped
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
)
_ESCAPES: tuple[Callable[[str], str], ...] = (
    *_BACKSLASH_ESCAPES,
    lambda text: ascii(text)[1:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: repr(_utf8(text))[2:-1],
    lambda text: quote(_utf8(text)),
    lambda text: quote(_utf8(text), safe=""),
    lambda text: quote_plus(_utf8(text)),
    lambda text: text.replace('"', '""'),
    html.escape,
)


class Secrets:
    """Masks a job's secret values in text, in time proportional to the text."""

    def __init__(self, values: Iterable[str]) -> None:
        self._values = [value for value in values if not _SWITCH.fullmatch(value)]

    def hide(self, text: str) -> str:
        """Mask the values, their fragments and the passwords in URLs, for a message or a log."""
        return _masked(text, chain(self._parts_in(text), _passwords_in(text)))

    def hide_parts(self, text: str) -> str:
        """Mask the values and their fragments, but leave URLs alone."""
        return _masked(text, self._parts_in(text))

    def hide_in_data(self, text: str) -> str:
        """Mask only whole values and long fragments, for the user's own records."""
        fragments = _joined(self._fragments_in(text))
        long = (span for span in fragments if span[1] - span[0] >= _FRAGMENT_CHARS_IN_DATA)
        return _masked(text, chain(self._values_in(text), long))

    def hide_in_name(self, text: str) -> str:
        """Mask a path, an option or a counter's name: data that may be a URL with a password."""
        return self.hide_in_data(self.hide_in_urls(text))

    def hide_in_argument(self, text: str) -> str:
        """Mask an input or an option that is kept for running again. A harmless query stays."""
        queries = (match for match in _WEB_QUERY.finditer(text) if match[1])
        doubtful = (match for match in queries if not _is_harmless(match[1]))
        found = chain(_URL_CREDENTIALS.finditer(text), doubtful)
        return self.hide_in_data(_masked(text, (match.span(1) for match in found)))

    @staticmethod
    def is_masked_url(text: str) -> bool:
        """Return whether a URL in the text has had its password or its query masked."""
        return any(text[start:end] == HIDDEN for start, end in _passwords_in(text))

    @staticmethod
    def hide_in_urls(text: str) -> str:
        return _masked(text, _passwords_in(text))

    @functools.cached_property
    def _spellings(self) -> set[str]:
        """Escape each value up to twice, since a message with JSON in it is often quoted again."""
        once = {escape(value) for value in self._values for escape in _ESCAPES}
        twice = {escape(text) for text in once for escape in _BACKSLASH_ESCAPES}
        lines = {line.strip() for text in twice for line in text.splitlines()}
        return {line for line in lines if not _SWITCH.fullmatch(line)}

    @functools.cached_property
    def _fragments(self) -> set[str]:
        """Cut URLs and paths at their slashes first, since many harmless ones begin alike."""
        pieces = (
            piece
            for text in self._spellings
            for piece in (text.split("/") if _PLACE.match(text) else [text])
        )
        return _slices(map(_lowered, pieces), FRAGMENT_CHARS) - {"https://"}

    @functools.cached_property
    def _strides(self) -> set[str]:
        return _slices(map(_lowered, self._spellings), _STRIDE)

    @functools.cached_property
    def _ends(self) -> set[str]:
        sizes = range(_STRIDE, FRAGMENT_CHARS)
        return {end for text in self._spellings for n in sizes for end in (text[:n], text[-n:])}

    def _parts_in(self, text: str) -> Iterator[_Span]:
        fragments = _joined(self._fragments_in(text))
        return chain(self._values_in(text), fragments, self._stumps_in(text))

    def _values_in(self, text: str) -> Iterator[_Span]:
        for spelling in self._spellings:
            end = 0
            while (start := text.find(spelling, end)) >= 0:
                end = start + len(spelling)
                if len(spelling) >= _CHARS_INSIDE_WORDS or _stands_alone(text, start, end):
                    yield start, end

    def _fragments_in(self, text: str) -> Iterator[_Span]:
        if fragments := self._fragments:
            text, strides = _lowered(text), self._strides
            for at in range(0, len(text), _STRIDE):
                if text[at : at + _STRIDE] in strides:
                    for start in range(max(at - _STRIDE + 1, 0), at + 1):
                        if text[start : start + FRAGMENT_CHARS] in fragments:
                            yield start, start + FRAGMENT_CHARS

    def _stumps_in(self, text: str) -> Iterator[_Span]:
        """Find the ends of values that a cut has left too short to be fragments."""
        for cut in _CUT.finditer(text) if self._ends else ():
            for size in range(_STRIDE, FRAGMENT_CHARS):
                before = max(cut.start() - size, 0)
                after = cut.end() + size
                for start, end in ((before, cut.start()), (cut.end(), after)):
                    if text[start:end] in self._ends:
                        yield start, end


def _passwords_in(text: str) -> Iterator[_Span]:
    found = chain(_URL_CREDENTIALS.finditer(text), _WEB_QUERY.finditer(text))
    return (match.span(1) for match in found if match[1])


def _is_harmless(query: str) -> bool:
    """Return whether it has only plain words and numbers, under no name that suggests a secret."""
    for item in re.split(r"[&;#]", query):
        text = unquote_plus(item)
        # A value may itself be a URL with a query.
        *names, _ = text.split("=")
        if len(text) > _PLAIN_TEXT_CHARS or "@" in text or any(map(_SECRET_NAME.search, names)):
            return False
        if not all(map(_PLAIN_WORD.fullmatch, re.split(r"[\W_]+", text))):
            return False
    return True


def _stands_alone(text: str, start: int, end: int) -> bool:
    """Return whether the span is a whole word. An escape such as \\n or %20 is no letter."""
    before = text[max(start - 3, 0) : start]
    is_after_escape = before[-2:-1] == "\\" or before[-3:-2] == "%"
    return (is_after_escape or not before[-1:].isalnum()) and not text[end : end + 1].isalnum()


def _lowered(text: str) -> str:
    """Lower the case and keep the length. Only this letter would become two."""
    return text.replace("İ", "I").lower()


def _slices(texts: Iterable[str], size: int) -> set[str]:
    return {text[at : at + size] for text in texts for at in range(len(text) - size + 1)}


def _joined(spans: Iterable[_Span]) -> Iterator[_Span]:
    """Merge the spans that touch. They must be in order."""
    first = last = 0
    for start, end in spans:
        if start > last:
            if last:
                yield first, last
            first = start
        last = max(last, end)
    if last:
        yield first, last


def _masked(text: str, spans: Iterable[_Span]) -> str:
    shown = []
    at = 0
    for start, end in _joined(sorted(spans)):
        shown.append(text[at:start])
        at = end
    return HIDDEN.join([*shown, text[at:]])
