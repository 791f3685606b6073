"""What an option's field shows is what the plugin's function gets."""

import enum
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, Literal

import pytest

from cartwheel.engine.api.plugin_options import GivenOptions, describe_options, options_for
from cartwheel.model.errors import InvalidRequest
from cartwheel.web.option_fields import OptionField


class Padding(enum.Enum):
    NONE = 0
    SOME = 1


def taking(hint, default=...):
    def function(*, x=default): ...

    function.__annotations__["x"] = hint
    if default is ...:
        function.__kwdefaults__ = None
    return function


def field_of(*functions):
    (option,) = describe_options(functions)
    return OptionField(option)


def arrives(function, field, texts):
    given = GivenOptions(field.params_of(texts), {})
    return options_for(function, given).get("x", (function.__kwdefaults__ or {}).get("x"))


@pytest.mark.parametrize(
    ("hint", "default", "shown"),
    [
        (str, "\t", ["<tab>"]),
        (str, " <tab>\x1f", ["<space><U+003C>tab><U+001F>"]),
        (str, r"\t", [r"\t"]),
        (str | None, "none", ["none"]),
        (str | None, None, [""]),
        (str, None, [""]),
        (Any, 5, ["5"]),
        (float, 10, ["10"]),
        (bool, None, ["<nothing>"]),
        (list[str], ["Paris, France", "", "Rome"], ["Paris, France\n<empty>\nRome"]),
        (Literal["none", "all"] | None, "none", ["none"]),
        (Literal["none", "all"] | None, None, ["<nothing>"]),
        (Literal["none", None], None, ["<nothing>"]),
        (list[Literal["a", "b,c"]], ["b,c", "a"], ["b,c", "a"]),
        (list[Literal["a", "b"]], ["a", "a"], ["a\na"]),
    ],
)
def test_a_field_that_is_left_gives_the_default_that_it_shows(hint, default, shown):
    function = taking(hint, default)
    field = field_of(function)
    assert field.start == shown
    sent = [text.replace("\n", "\r\n") for text in shown]
    assert repr(arrives(function, field, sent)) == repr(default)


@pytest.mark.parametrize(
    ("hint", "default", "texts", "value"),
    [
        (str, "\t", ["<tab>|<tab>"], "\t|\t"),
        (str, ",", ["<tab>"], "\t"),
        (str, "word", [r" <tab>\t"], r" <tab>\t"),
        (str, "word", [""], ""),
        (str | None, "word", ["none"], "none"),
        (str | None, "word", [""], None),
        (list[str], [], ["a, b\r\n\r\nc\r\n"], ["a, b", "c"]),
        (list[str] | None, None, ["none"], ["none"]),
        (list[int], [1], ["2, 3\r\n4"], [2, 3, 4]),
        (list[int], [1], [""], []),
        (Literal["none", "all"] | None, None, ["none"], "none"),
        (Literal["none", "all"] | None, "all", ["<nothing>"], None),
        (Literal["none", None], "none", ["<nothing>"], None),
        (Literal["", " "], " ", ["<empty>"], ""),
        (Padding | None, None, ["NONE"], Padding.NONE),
        (list[Literal["a", "b,c"]], ["a"], ["", "b,c"], ["b,c"]),
        (list[Literal["a", "b"]], ["a"], [""], []),
        (date, ..., ["2024-05-31"], date(2024, 5, 31)),
    ],
)
def test_what_is_typed_arrives_and_again_from_a_reopened_form(hint, default, texts, value):
    function = taking(hint, default)
    field = field_of(function)
    assert repr(arrives(function, field, texts)) == repr(value)
    reopened = field.texts_of(field.params_of(texts)["x"])
    assert repr(arrives(function, field, reopened)) == repr(value)


@pytest.mark.parametrize(
    ("hint", "default", "text", "problem"),
    [
        (list[int], [], "1,000", "“1,000” is not a whole number"),
        (int, 3, "", "Give a whole number"),
        (Literal["a"], ..., "", "This is required"),
        (Literal["a"], "a", "b", "Choose from a"),
        (str, "", "https://example.test/?***", "Paste the whole address again"),
    ],
)
def test_what_could_be_misread_is_refused(hint, default, text, problem):
    with pytest.raises(InvalidRequest, match=problem):
        field_of(taking(hint, default)).params_of([text])


def test_one_name_with_two_defaults_shows_both_and_takes_either():
    functions = taking(int, 1), taking(int, 2)
    field = field_of(*functions)
    assert field.start == [""]
    assert "uses its own: “1” and “2”" in field.hints[0]
    assert [arrives(function, field, [""]) for function in functions] == [1, 2]
    assert [arrives(function, field, ["1"]) for function in functions] == [1, 1]
    assert field_of(taking(int, 1), taking(int)).is_required


def test_a_default_that_has_changed_since_publishing_arrives_as_shown():
    field = field_of(taking(int, 2024))
    assert arrives(taking(int, 2025), field, field.start) == 2024


def test_a_default_with_a_password_is_not_put_into_the_jobs_record():
    field = field_of(taking(str, "https://example.test/?token=abc"))
    assert field.params_of(field.start) == {}


def test_a_default_file_is_named_or_said_to_be_missing(write):
    function = taking(Path, Path("stop.txt"))
    assert "stop.txt, is not on the computer" in field_of(function).hints[0]
    write("stop.txt", "")
    assert field_of(function).hints == [f"If you give none, the job uses {Path.cwd()}/stop.txt."]
    assert field_of(taking(Path | None, None)).hints == []


def test_a_description_that_has_only_the_defaults_text_still_gives_a_field():
    (option,) = describe_options([taking(list[int], (1, 2))])
    field = OptionField(replace(option, defaults=None, can_give_default=False))
    assert field.start == ["1\n2"]
    assert field.params_of(["1\r\n2"]) == {}
