import html
import json
import random
import reprlib
import string
import urllib.parse

import pytest

from cartwheel.model.redaction import Secrets

LONG = "".join(random.Random(0).choices(string.ascii_letters + string.digits, k=164))
VALUES = [
    LONG,
    "pä55w&rd'ü\"/ 東",
    "x7Kä",
    f"-----BEGIN-----\n{LONG[:64]}\r\n  q9Z=\n-----END-----",
]
SPELLINGS = {
    "plain": str,
    "repr": repr,
    "ascii": ascii,
    "json": json.dumps,
    "json in a repr": lambda text: repr(json.dumps(text)),
    "repr in json": lambda text: json.dumps(repr(text)),
    "bytes": lambda text: repr(text.encode()),
    "in a path": urllib.parse.quote,
    "in a form": urllib.parse.quote_plus,
    "html": html.escape,
    "after an escape": lambda text: repr(f"\n{text}").replace("\\n", "\\t", 1),
    "indented": lambda text: text.replace("\n", "\n    | "),
}


@pytest.mark.parametrize("value", VALUES, ids=["long", "odd", "short", "lines"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_value_is_hidden_however_it_is_written(value, spelling):
    shown = Secrets([value]).hide(SPELLINGS[spelling](value))
    assert not shown.removeprefix("b").replace("\\t", "").strip("*'\"\\| \r\n")


@pytest.mark.parametrize("offset", [0, 100, *range(190, 196)])
def test_a_value_is_hidden_wherever_int_cuts_it(offset):
    with pytest.raises(ValueError, match="invalid literal") as caught:
        int("#" * offset + LONG)
    assert Secrets([LONG]).hide(str(caught.value)).rstrip("'").endswith("'" + "#" * offset + "***")


def test_both_ends_that_reprlib_leaves_are_hidden():
    assert (
        Secrets([LONG]).hide(reprlib.repr(f"key is {LONG} for now")) == "'key is ***...*** for now'"
    )


def test_a_value_in_another_case_is_hidden():
    assert Secrets([LONG]).hide(f"İ {LONG.lower()} {LONG.upper()}") == "İ *** ***"


def test_values_that_overlap_are_both_hidden():
    assert Secrets(["abcdef", "defghi"]).hide("<abcdefghi>") == "<***>"


def test_a_short_value_is_hidden_as_a_word_and_a_switch_is_not():
    hide = Secrets(["4711", "1", "true", ""]).hide
    assert hide("pin=4711, id 947110, line 1: true") == "pin=***, id 947110, line 1: true"


def test_a_value_does_not_disguise_another_urls_password():
    hide = Secrets(["see https:"]).hide
    assert hide("see https://me:p@ss@host/a?sig=1, next") == "***//***@host/a?***, next"


def test_data_keeps_all_but_the_values():
    hide = Secrets(["/data/documents/cache", LONG]).hide_in_data
    text = "http://example.test/item?id=1 /data/documents/a"
    assert hide(f"{text} /data/documents/cache {LONG[:100]}") == f"{text} *** ***"


def test_a_url_or_a_path_that_only_begins_like_a_value_is_left_alone():
    secrets = Secrets([f"https://api.example.test/v1/hooks/{LONG}", "/srv/data/my/cache"])
    other = "https://api.example.test/v1/hooks/7"
    assert secrets.hide_in_data(other) == other
    assert secrets.hide("at /srv/data/my/in.txt") == "at /srv/data/my/in.txt"
    assert secrets.hide_in_data(f"sent {LONG[5:45]}") == "sent ***"
