"""A job's options: the keyword-only parameters of its functions."""

import enum
import inspect
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from cartwheel.engine.errors import PluginError
from cartwheel.engine.readers.cell_parsers import ODD_FRACTION
from cartwheel.model.execution.plan import Option, OptionText
from cartwheel.model.job.request import OptionValue

_BOOLS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_SCALARS = (bool, int, float, str, Decimal, date, datetime)


class TextType(NamedTuple):
    """A type whose options are given as text. `parse` raises ValueError."""

    parse: Callable[[str], object]
    description: str


def _decimal(text: str) -> Decimal:
    with suppress(ArithmeticError):
        if not (number := Decimal(text)).is_nan():
            return number
    raise ValueError


def _datetime(text: str) -> datetime:
    if ODD_FRACTION.search(text):
        raise ValueError
    return datetime.fromisoformat(text)


# By the name of the type, which is an Option's `scalar`
TEXT_TYPES = {
    "int": TextType(int, "a whole number"),
    "float": TextType(float, "a number, such as 2.5"),
    "Decimal": TextType(_decimal, "a number, such as 19.99"),
    "date": TextType(date.fromisoformat, "a date, such as 2024-05-31"),
    "datetime": TextType(_datetime, "a time, such as 2024-05-31T14:30 or 2024-05-31T14:30+02:00"),
}


@dataclass(frozen=True)
class GivenOptions:
    """The options as submitted. `side_files` says where each file that was named is now."""

    values: Mapping[str, OptionValue]
    side_files: Mapping[str, str]


class _Mismatch(Exception):
    pass


class _Declaration(NamedTuple):
    hint: Any
    help: str
    default: Any


def describe_options(targets: Iterable[Any]) -> tuple[Option, ...]:
    by_name: dict[str, list[_Declaration]] = {}
    for target in targets:
        for name, parameter in _declared(target).items():
            declaration = _Declaration(*_hint_and_help(target, parameter), parameter.default)
            by_name.setdefault(name, []).append(declaration)
    return tuple(_describe(name, declarations) for name, declarations in by_name.items())


def _describe(name: str, declarations: list[_Declaration]) -> Option:
    """Describe an option that several functions may declare. It is required if one requires it."""
    hint, help, default = next((one for one in declarations if one.help), declarations[0])
    is_required = any(one.default is inspect.Parameter.empty for one in declarations)
    texts = dict.fromkeys(_option_text(one.default) for one in declarations if not is_required)
    return Option(
        name,
        _kind(hint),
        None if is_required else _as_text(default),
        help,
        _takes_files(hint),
        *_for_a_form(hint),
        defaults=tuple(texts),
        can_give_default=len(texts) == 1 and all(map(_can_give_default, declarations)),
    )


def _can_give_default(declaration: _Declaration) -> bool:
    hint, _, default = declaration
    with suppress(_Mismatch, PluginError):
        value = _convert(_option_text(default), hint, GivenOptions({}, {}))
        return type(value) is type(default) and bool(value == default)
    return False


def _option_text(value: Any) -> OptionText:
    if isinstance(value, list | tuple):
        return tuple(map(_as_text, value))
    return None if value is None else _as_text(value)


def check_known(targets: Sequence[Any], given: GivenOptions) -> None:
    known = {name for target in targets for name in _declared(target)}
    if unknown := [name for name in given.values if name not in known]:
        listed = ", ".join(f"{o.name} ({o.kind})" for o in describe_options(targets))
        valid = f"Its options are: {listed}" if known else "It has no options"
        raise PluginError(f"the plugin has no option {unknown[0]!r}. {valid}")
    for name in sorted(known - given.values.keys()):
        _check_one_default(name, [_declared(target).get(name) for target in targets])


def _check_one_default(name: str, parameters: list[inspect.Parameter | None]) -> None:
    """Refuse rival defaults for a file. Only the one in the description would be copied."""
    defaults = [parameter.default for parameter in parameters if parameter is not None]
    relative = [path for path in defaults if isinstance(path, PurePath) and not path.is_absolute()]
    if relative and len(set(map(_as_text, defaults))) > 1:
        raise PluginError(
            f"the option {name!r} has the default {relative[0]}, and elsewhere another. "
            "Give it one default, or make it two options"
        )


def options_for(target: Any, given: GivenOptions) -> dict[str, Any]:
    """Return the options that `target` takes, converted to the types that it declares."""
    options = {}
    for name, parameter in _declared(target).items():
        if name in given.values:
            hint = _hint_and_help(target, parameter)[0]
            value = given.values[name]
            try:
                options[name] = _convert(value, hint, given)
            except _Mismatch:
                wanted = f"{_kind(hint)} that exists" if _takes_files(hint) else _kind(hint)
                problem = f"the option {name!r} takes {wanted}, not {value!r}"
                if (scalar := _for_a_form(hint)[0]) in ("Decimal", "date", "datetime"):
                    problem += f". Write {TEXT_TYPES[scalar].description}"
                raise PluginError(problem) from None
        elif parameter.default is parameter.empty:
            raise PluginError(f"the option {name!r} has no default. Give it with -p {name}=VALUE")
        elif given.side_files and _takes_files(_hint_and_help(target, parameter)[0]):
            options[name] = _copy_of(parameter.default, given)
    return options


def _copy_of(default: Any, given: GivenOptions) -> Any:
    if isinstance(default, list | tuple):
        return type(default)(_copy_of(item, given) for item in default)
    is_copied = isinstance(default, str | PurePath) and str(default) in given.side_files
    return Path(given.side_files[str(default)]) if is_copied else default


def _declared(target: Any) -> dict[str, inspect.Parameter]:
    try:
        parameters = inspect.signature(target).parameters
    except (TypeError, ValueError):
        return {}
    return {name: p for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}


def _hint_and_help(target: Any, parameter: inspect.Parameter) -> tuple[Any, str]:
    """Return an option's type and help. Without an annotation, the type is its default's."""
    default = parameter.default
    if parameter.annotation is parameter.empty:
        if isinstance(default, list | tuple):
            kinds = {type(item) for item in default}
            item = kinds.pop() if len(kinds) == 1 else Any
            return types.GenericAlias(type(default), (item, ...)), ""
        return (Any if default is None or default is parameter.empty else type(default)), ""
    # Only this annotation is evaluated: the others may name what exists only for type checkers.
    holder = types.SimpleNamespace(__annotations__={"hint": parameter.annotation})
    names = getattr(inspect.getmodule(target), "__dict__", {})
    annotated = typing.get_type_hints(holder, names, include_extras=True)["hint"]
    hints = (annotated, *typing.get_args(annotated))
    notes = [note for hint in hints for note in getattr(hint, "__metadata__", ())]
    help = " ".join(note for note in notes if isinstance(note, str))
    return typing.get_type_hints(holder, names)["hint"], help


def _alternatives(hint: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else ()


def _item_hint(hint: Any) -> Any:
    origin = typing.get_origin(hint) or hint
    arguments = typing.get_args(hint)
    if origin is tuple and arguments and arguments[-1] is not Ellipsis:
        return None  # of a fixed length, which is refused
    return (*arguments, Any)[0] if origin in (list, tuple, Sequence) else None


def _choices(hint: Any) -> list[Any]:
    if isinstance(hint, enum.EnumType):
        return list(hint)
    return list(typing.get_args(hint)) if typing.get_origin(hint) is typing.Literal else []


def _takes_files(hint: Any) -> bool:
    inner = _alternatives(hint) or filter(None, [_item_hint(hint)])
    return (isinstance(hint, type) and issubclass(hint, PurePath)) or any(map(_takes_files, inner))


def _for_a_form(hint: Any) -> tuple[str, tuple[str, ...], bool, bool]:
    """Return an Option's `scalar`, `choices`, `is_list` and `is_optional`."""
    real = [kind for kind in _alternatives(hint) or [hint] if kind is not type(None)]
    sole = real[0] if len(real) == 1 else str
    is_optional = type(None) in _alternatives(hint) or None in _choices(sole)
    inner = _item_hint(sole) or sole
    values = [True, False] if inner is bool else _choices(inner)
    choices = tuple(_as_text(value) for value in values if value is not None or inner is not sole)
    scalar = inner.__name__ if inner in _SCALARS and inner is not bool else "str"
    return scalar, choices, inner is not sole, is_optional


def _kind(hint: Any) -> str:
    if alternatives := _alternatives(hint):
        return " or ".join(map(_kind, alternatives))
    if item := _item_hint(hint):
        return f"a list of {_kind(item).removeprefix('a ')}"
    if choices := _choices(hint):
        return "one of " + ", ".join(map(_as_text, choices))
    if _takes_files(hint):
        return "a file"
    return {Any: "str", type(None): "none"}.get(hint) or getattr(hint, "__name__", str(hint))


def _as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_as_text, value))
    if isinstance(value, enum.Enum):
        return value.value if isinstance(value.value, str) else value.name
    if isinstance(value, date):
        return value.isoformat()
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _convert(value: Any, hint: Any, given: GivenOptions) -> Any:
    if alternatives := _alternatives(hint):
        if type(value) in alternatives and not _takes_files(hint):
            return value
        # The text "none" means None, unless it is one of the choices.
        choices = [choice for alternative in alternatives for choice in _choices(alternative)]
        if _means_none(value) and any(value in _spellings(choice) for choice in choices):
            return _choose(value, choices)
        for alternative in sorted(alternatives, key=lambda kind: kind is not type(None)):
            with suppress(_Mismatch):
                return _convert(value, alternative, given)
        raise _Mismatch
    if item := _item_hint(hint):
        if isinstance(value, str):
            is_one = value in given.side_files
            value = [value] if is_one else [part.strip() for part in value.split(",") if value]
        parts = value if isinstance(value, list | tuple) else [value]
        items = [_convert(part, item, given) for part in parts]
        return tuple(items) if (typing.get_origin(hint) or hint) is tuple else items
    if choices := _choices(hint):
        return _choose(value, choices)
    if _takes_files(hint) and value in given.side_files:
        return Path(given.side_files[value])
    if hint is Any:
        return list(value) if isinstance(value, tuple) else value
    if hint in (*_SCALARS, type(None)) or _takes_files(hint):
        return _scalar(value, hint)
    raise PluginError(
        f"an option cannot be a {_kind(hint)}. Declare it as str, int, float, Decimal, bool, "
        "date, datetime, Path, a Literal, an enum, or a list of these"
    )


def _means_none(value: Any) -> bool:
    return isinstance(value, str) and value.lower() in ("", "none")


def _spellings(choice: Any) -> list[str]:
    others = [choice.name, str(choice.value)] if isinstance(choice, enum.Enum) else []
    return [_as_text(choice), *others]


def _choose(value: Any, choices: list[Any]) -> Any:
    if any(type(choice) is type(value) and choice == value for choice in choices):
        return value
    text = _as_text(value)
    exact = [choice for choice in choices if text in _spellings(choice)]
    loose = [choice for choice in choices if text.lower() in map(str.lower, _spellings(choice))]
    if not exact and len(loose) != 1:
        raise _Mismatch
    return (exact or loose)[0]


def _scalar(value: Any, hint: Any) -> Any:
    if type(value) is hint or (type(value) is int and hint is float):
        return hint(value) if value is not None else None
    if hint is Decimal and type(value) in (int, float):
        value = repr(value)  # so that 0.1 is what was written
    if isinstance(value, str):
        with suppress(ValueError, KeyError):
            if hint is bool:
                return _BOOLS[value.lower()]
            if hint in _SCALARS:
                return TEXT_TYPES[hint.__name__].parse(value)
            if hint is type(None) and _means_none(value):
                return None
    raise _Mismatch
