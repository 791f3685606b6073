"""Shows a plugin's docstring as Markdown, but for the marks that plain text has by chance."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markupsafe import Markup

from cartwheel.client.console.text import printable

# These would swallow `>>>`, the backslash of `\.`, `&amp;` and a line such as `[a]: b`.
_LOSSY_RULES = ["blockquote", "escape", "entity", "reference"]
_MARKS = re.compile(r"\*+|_+")
_OPENS_EMPHASIS = re.compile(r"(?<![^\s(\"“])(\*{1,3}|_)(?=[^\W_]|`)")
_CLOSES_EMPHASIS = re.compile(r"(?<=[^\s/])(\*{1,3}|_)(?=[.,;:!?)\"”]*(\s|$))")
# Markdown wants an empty line before an indented block. Docstrings often have only `Example:`.
_FENCED_OR_LEAD_IN = re.compile(r"```.*?```|^(\w[^\n]*:\n)(?= {4})", re.DOTALL | re.MULTILINE)


class _Markdown(MarkdownIt):
    def __init__(self) -> None:
        super().__init__("commonmark", {"html": False})
        self.enable("table").disable(["image", *_LOSSY_RULES])
        self.inline.ruler.before("emphasis", "plain_marks", _plain_marks)

    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:"))


def _plain_marks(state: StateInline, silent: bool) -> bool:
    """Keep as text the marks that are not around words, as in a*b*c, */*.csv and __init__."""
    source, at = state.src, state.pos
    marks = _MARKS.match(source, at, state.posMax)
    if not marks or _OPENS_EMPHASIS.match(source, at) or _CLOSES_EMPHASIS.match(source, at):
        return False
    if not silent:
        state.pending += marks[0]
    state.pos = marks.end()
    return True


_WHOLE = _Markdown()
# A summary stands inside a link, which can hold no other.
_SUMMARY = _Markdown().disable(["link", "autolink"])


def formatted(doc: str) -> Markup:
    spaced = _FENCED_OR_LEAD_IN.sub(lambda found: found[0] + "\n" * bool(found[1]), printable(doc))
    tokens = _WHOLE.parse(spaced)
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):
            token.tag = "h2"  # The page has its own h1.
        token.attrs.pop("style", None)  # of a table's cell, which the content policy forbids
    return Markup(_WHOLE.renderer.render(tokens, _WHOLE.options, {}))


def summary(doc: str) -> Markup:
    """Return the first paragraph."""
    return Markup(_SUMMARY.renderInline(printable(doc).partition("\n\n")[0].lstrip("# ")))
