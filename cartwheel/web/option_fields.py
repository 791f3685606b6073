"""The form's field for one of a plugin's options: what it shows, and what that gives the job."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from cartwheel.engine.api.plugin_options import TEXT_TYPES
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.plan import Option, OptionText
from cartwheel.model.job.inputs import is_url
from cartwheel.model.job.request import OptionValue
from cartwheel.model.redaction import Secrets

Control = Literal["files", "menu", "boxes", "lines", "text"]

# A menu's entry for None
_NOTHING = "<nothing>"
_LABEL_OF_NOTHING = "(not set)"
# How a field shows what nobody could see in it, or a browser would not send back
_STAND_INS = {"\t": "<tab>", "\n": "<newline>", "\r": "<return>", " ": "<space>", "": "<empty>"}
_STOOD_FOR = {stand_in: text for text, stand_in in _STAND_INS.items()}
_STAND_IN = "|".join([*_STOOD_FOR, r"<U\+[0-9A-F]{4}>"])
_UNSEEN = re.compile(r"[\x00-\x1f\x7f-\xa0\ud800-\udfff\ufeff]|^ | \Z|^\Z")
_NEEDS_STAND_IN = re.compile(rf"{_UNSEEN.pattern}|(?={_STAND_IN}|{_NOTHING})<")


class OptionField:
    """What a browser sends for a field is its `texts`: one, or one for each box that is ticked."""

    def __init__(self, option: Option) -> None:
        self.option = option
        self.key = f"option:{option.name}"
        self.is_required = option.default is None
        self._defaults = _stored_default(option) if option.defaults is None else option.defaults

    @cached_property
    def control(self) -> Control:
        option = self.option
        if option.takes_files:
            return "files"
        if not option.is_list:
            return "menu" if option.choices else "text"
        # Boxes cannot show one choice twice, nor tell "none ticked" from "as each step has it".
        items = self._default_items
        fits_boxes = len(set(items)) == len(items) and len(self._defaults) <= 1
        return "boxes" if option.choices and fits_boxes and not self._is_yes_or_no else "lines"

    @property
    def is_date(self) -> bool:
        """Whether a date picker can show its default."""
        is_one_date = self.option.scalar == "date" and self.control == "text"
        return is_one_date and re.fullmatch(r"(\d{4}-\d\d-\d\d)?", self.start[0]) is not None

    @cached_property
    def start(self) -> list[str]:
        """The texts of a field that nobody has touched."""
        return self.texts_of(self._defaults[0]) if len(self._defaults) == 1 else [""]

    @cached_property
    def entries(self) -> dict[str, str]:
        """The text and the label of each entry of a menu, or of each box."""
        choices = self.option.choices
        if self.control == "boxes":  # They give their items in this order.
            return {text: text for text in map(_shown, [*self._default_items, *choices])}
        texts = [*map(_shown, choices), *[_NOTHING] * self.option.is_optional]
        # A default need not be one of the choices: `flag: bool = None`.
        texts = texts if self.start[0] in texts else [*self.start, *texts]
        labels = {"true": "Yes", "false": "No"} if self._is_yes_or_no else {}
        return {text: (labels | {_NOTHING: _LABEL_OF_NOTHING}).get(text, text) for text in texts}

    @property
    def hints(self) -> list[str]:
        """Say what the field itself does not show."""
        option = self.option
        hints = ["Required."] if self.is_required else []
        if self.control == "files":
            return hints + list(map(_default_file_hint, self._default_items))
        if self.control == "lines":
            hints.append("Write one on each line.")
            if option.choices:
                hints.append(f"Choose from {', '.join(map(_shown, option.choices))}.")
        if option.scalar == "datetime" or (option.scalar == "date" and not self.is_date):
            hints.append(f"Write {TEXT_TYPES[option.scalar].description}.")
        if self._has_stand_ins and not option.choices:
            hints.append("Here, <tab>, <space> and <newline> stand for those characters.")
        if len(self._defaults) > 1:
            defaults = " and ".join(map(_worded, self._defaults))
            hints.append(f"If you leave this empty, each step of the job uses its own: {defaults}.")
        return hints

    @property
    def lacks_its_default_file(self) -> bool:
        return any(map(_is_missing, self._default_items))

    def texts_of(self, value: OptionValue) -> list[str]:
        if value is None:
            return [_NOTHING if self.control == "menu" else ""]
        items = [str(item) for item in (value if isinstance(value, tuple) else [value])]
        if self._has_stand_ins and (value or self.control == "menu"):
            items = list(map(_shown, items))
        if self.control == "boxes":
            return items
        return [("\n" if self.control == "lines" else ",").join(items)]

    def params_of(self, texts: Sequence[str]) -> dict[str, OptionText]:
        """Return the option's name and value, or nothing if the plugin is to use its default."""
        option = self.option
        items = self._items(texts)
        if items == self._items(self.start):
            if self.is_required:
                raise InvalidRequest("This is required.")
            # A default such as date.today() is no longer the one that the form has shown. But an
            # address that would be masked is left to the plugin, or the job could not run again.
            is_plain = all(Secrets.hide_in_urls(item) == item for item in items)
            return {option.name: self._defaults[0]} if option.can_give_default and is_plain else {}
        is_none = items == [_NOTHING] if option.choices else self._means_none(items)
        if option.is_optional and (is_none or not items):
            return {option.name: None}
        values = tuple(map(self._value_of, items or ([] if option.is_list else [""])))
        return {option.name: values if option.is_list else values[0]}

    def _items(self, texts: Sequence[str]) -> list[str]:
        if self.control == "lines":
            # A comma with no space after it may be part of a number, as in 1,000 or 1,5.
            between = r"\r?\n|, " if self.option.scalar in TEXT_TYPES else r"\r?\n"
            return [item for text in texts for item in re.split(between, text) if item.strip()]
        return [text for text in texts if text]

    def _means_none(self, items: list[str]) -> bool:
        return self.option.scalar in TEXT_TYPES and [item.lower() for item in items] == ["none"]

    def _value_of(self, item: str) -> str:
        option = self.option
        if option.choices:
            choices = {_shown(choice): choice for choice in option.choices}
            if item.strip() not in choices:
                raise InvalidRequest(f"Choose from {', '.join(choices)}.")
            return choices[item.strip()]
        if option.scalar not in TEXT_TYPES:
            check_is_whole_url(item)
            return re.sub(_STAND_IN, _stood_for, item) if self._has_stand_ins else item
        parse, wanted = TEXT_TYPES[option.scalar]
        try:
            parse(item.strip())
        except ValueError:
            problem = f"“{item}” is not {wanted}." if item else f"Give {wanted}."
            raise InvalidRequest(problem) from None
        return item.strip()

    @property
    def _is_yes_or_no(self) -> bool:
        return self.option.choices == ("true", "false") and "one of" not in self.option.kind

    @cached_property
    def _default_items(self) -> list[str]:
        each = (default for default in self._defaults if default)
        return [item for one in each for item in ([one] if isinstance(one, str) else one)]

    @cached_property
    def _has_stand_ins(self) -> bool:
        """In any other field, all text is taken as it is typed."""
        if self.option.choices:
            return True
        # Someone may want a tab in place of a separator such as a comma.
        items = self._default_items
        return any(_UNSEEN.search(item) or item in ",;|" for item in items)


def check_is_whole_url(text: str) -> None:
    """Refuse what a past job's record has in place of an address."""
    if Secrets.is_masked_url(text):
        raise InvalidRequest(
            "The part of this address that is shown as *** may be a password, so it was not kept. "
            "Paste the whole address again."
        )


def as_shown(value: object) -> str:
    """Word an option's value as its field would show it."""
    return _LABEL_OF_NOTHING if value is None else _shown(str(value))


def _stored_default(option: Option) -> tuple[OptionText, ...]:
    """Read the one text that earlier versions of Cartwheel stored as an option's default."""
    if option.default is None:
        return ()
    if option.default == "none" and (option.is_optional or option.takes_files):
        return (None,)
    if option.is_list:
        return (tuple(option.default.split(",")) if option.default else (),)
    return (option.default,)


def _url_in(path: str) -> str | None:
    """A Path has only one of a URL's two slashes."""
    url = re.sub(r"^(\w\w+):/(?!/)", r"\1://", path)
    return url if is_url(url) else None


def _is_missing(path: str) -> bool:
    """A relative default is copied from here. An absolute one is a path on each worker."""
    return not (os.path.isabs(path) or _url_in(path) or os.path.exists(os.path.expanduser(path)))


def _default_file_hint(path: str) -> str:
    if _is_missing(path):
        return f"Choose a file: its default, {path}, is not on the computer that serves this page."
    place = _url_in(path) or os.path.abspath(os.path.expanduser(path))
    return f"If you give none, the job uses {Secrets.hide_in_urls(place)}."


def _worded(default: OptionText) -> str:
    if default is None:
        return "nothing"
    return f"“{', '.join(map(_shown, [default] if isinstance(default, str) else default))}”"


def _shown(text: str) -> str:
    return _NEEDS_STAND_IN.sub(lambda it: _STAND_INS.get(it[0]) or f"<U+{ord(it[0]):04X}>", text)


def _stood_for(stand_in: re.Match[str]) -> str:
    text = stand_in[0]
    return _STOOD_FOR[text] if text in _STOOD_FOR else chr(int(text[3:-1], 16))
