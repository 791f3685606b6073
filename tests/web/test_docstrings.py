"""A docstring is shown as formatted text, and its plain text loses nothing."""

import html

import pytest

from cartwheel.web.docstrings import formatted, summary


@pytest.mark.parametrize(
    ("doc", "expected"),
    [
        ("One\nline.\n\nTwo.", "<p>One\nline.</p>\n<p>Two.</p>"),
        ("Takes:\n- `a*b*`\n- b", "<ul>\n<li><code>a*b*</code></li>\n<li>b</li>\n</ul>"),
        ("A *very*, **bold** (_one_).", "<em>very</em>, <strong>bold</strong> (<em>one</em>)."),
        ("Example:\n    1,2\n    3,4", "<pre><code>1,2\n3,4\n</code></pre>"),
        ("```\nif x:\n    y\n```", "<pre><code>if x:\n    y\n</code></pre>"),
        ("Input\n=====", "<h2>Input</h2>"),
        ("| a |\n|--:|\n| 1 |", "<td>1</td>"),
        ("[More](https://example.test/)", '<a href="https://example.test/">More</a>'),
    ],
)
def test_it_is_formatted(doc, expected):
    assert expected in formatted(doc)


@pytest.mark.parametrize(
    "text",
    [
        "a*b*c and 2 * 3 * 4 and x**2 + y**2",
        "__init__ and __main__.py, snake_case_name, _private",
        "<name> <b>bold</b> <script>alert(1)</script> <img src=x>",
        "*.txt or logs/*/*.csv, *args and **kwargs",
        r"\d+\.\d+ in C:\\data &amp; more",
        ">>> count(x)",
        "[a]: b",
        "f[0](x) [x](javascript:alert(1)) [y](data:image/png;base64,AA) [z](//host/)",
    ],
)
def test_plain_text_stays_as_it_is(text):
    assert "<" not in summary(text)
    assert html.unescape(summary(text)) == text
    assert formatted(text) == f"<p>{summary(text)}</p>\n"


def test_no_image_is_loaded_and_a_summary_has_no_link():
    doc = "![a](https://example.test/a.png) *b*\n\nMore."
    assert "<img" not in formatted(doc)
    assert summary(doc) == "![a](https://example.test/a.png) <em>b</em>"
