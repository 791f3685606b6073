"""The classes whose instances are stored field by field: named tuples, dataclasses and enums.

Each such value begins with its class's label, so that it can be read alone. A label is made once
and loaded once. It is the class's pickle: its name if it can be imported, or else its definition.
"""

import copyreg
import dataclasses
import pickle
import sys
import zlib
from enum import Enum, IntEnum
from typing import Any, NamedTuple

from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel import named_tuples
from cartwheel.engine.serialization.pickler import Pickler, package_of, pickled, row_picklers
from cartwheel.engine.serialization.results import loaded_classes

# A label that begins with neither of these is a pickle.
_FIELD_NAMES = b"f"
_COMPRESSED = b"z"
_LONGEST_UNCOMPRESSED = 512
_CLASSES_KEPT = 1024
_PICKLING_HOOKS = (
    "__new__",
    "__reduce__",
    "__reduce_ex__",
    "__getnewargs__",
    "__getnewargs_ex__",
    "__getstate__",
    "__setstate__",
)


class Form(IntEnum):
    NAMED_TUPLE = 0
    DATACLASS = 1
    ENUM = 2


class Description(NamedTuple):
    form: Form
    label: bytes
    slots: tuple[str, ...] | None  # of a dataclass that has no __dict__


class Loaded(NamedTuple):
    kind: Any
    has_dict: bool
    # Where it was imported from, or None. A module that is imported again has new classes.
    module: str | None
    name: str


def describe(kind: type, is_row: bool) -> Description | None:
    """Return how to store the class's instances, or None if they have to be pickled."""
    if kind in copyreg.dispatch_table:
        return None
    pickler = row_picklers[-1] if is_row else Pickler
    known = pickler.class_descriptions
    if kind not in known:
        if pickler.has_yet_to_send(kind) and not named_tuples.is_plain_class(kind):
            return None
        if len(known) >= _CLASSES_KEPT:
            known.clear()
        known[kind] = _description(kind, is_row)
    description: Description | None = known[kind]
    return description


def _description(kind: type, is_row: bool) -> Description | None:
    if named_tuples.is_plain_class(kind):
        names = " ".join([kind.__name__, *vars(kind)["_fields"]])
        return Description(Form.NAMED_TUPLE, _FIELD_NAMES + names.encode(), None)
    form = _form_of(kind)
    if form is None or package_of(kind) == "cartwheel":  # ours may move, and have stable names
        return None
    try:
        label = pickled(kind, is_row)
    except PluginError:
        return None
    if len(label) > _LONGEST_UNCOMPRESSED:
        label = _COMPRESSED + zlib.compress(label)
    return Description(form, label, None if kind.__dictoffset__ else _slots_of(kind))


def _form_of(kind: type) -> Form | None:
    if issubclass(kind, Enum):
        return Form.ENUM if kind.__reduce_ex__ is Enum.__reduce_ex__ else None
    hooks = {
        (base, name)
        for base in kind.__mro__
        for name in _PICKLING_HOOKS
        if name in vars(base) and base not in (tuple, object)
    }
    if named_tuples.fields_of(kind) is not None:
        made = next((base for base in kind.__mro__ if "_field_defaults" in vars(base)), None)
        is_as_made = hooks == {(made, "__new__"), (made, "__getnewargs__")}
        return Form.NAMED_TUPLE if is_as_made and not kind.__dictoffset__ else None
    if issubclass(kind, tuple) or not dataclasses.is_dataclass(kind):
        return None
    # A frozen dataclass with slots is given hooks, which only get and set its fields.
    if any(getattr(vars(base)[name], "__module__", "") != "dataclasses" for base, name in hooks):
        return None
    slots = set(_slots_of(kind))
    if kind.__dictoffset__:
        return None if slots else Form.DATACLASS
    return Form.DATACLASS if slots == {field.name for field in dataclasses.fields(kind)} else None


def _slots_of(kind: type) -> tuple[str, ...]:
    names = (name for base in kind.__mro__[::-1] for name in vars(base).get("__slots__", ()))
    return tuple(dict.fromkeys(name for name in names if name not in ("__dict__", "__weakref__")))


def load(label: bytes) -> Loaded:
    loaded: dict[bytes, Loaded] = loaded_classes.get()
    found = loaded.get(label)
    if found is None or (found.module and _imported(found.module, found.name) is not found.kind):
        if len(loaded) >= _CLASSES_KEPT:
            loaded.clear()
        kind = _class_of(label)
        module = kind.__module__ if _imported(kind.__module__, kind.__qualname__) is kind else None
        found = loaded[label] = Loaded(kind, kind.__dictoffset__ != 0, module, kind.__qualname__)
    return found


def _class_of(label: bytes) -> Any:
    if label.startswith(_FIELD_NAMES):
        name, *fields = label[1:].decode().split(" ")
        return named_tuples.plain_class(name, tuple(fields))
    return pickle.loads(zlib.decompress(label[1:]) if label.startswith(_COMPRESSED) else label)


def _imported(module: str, qualified_name: str) -> object:
    found: object = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found


def parts_of(value: Any, description: Description) -> list[Any] | None:
    """Return what `rebuilt` needs, or None if this instance has to be pickled."""
    if description.form is Form.NAMED_TUPLE:
        return list(tuple.__iter__(value))
    if description.form is Form.ENUM:
        return [value._value_]
    if description.slots is None:
        return [part for pair in vars(value).items() for part in pair]
    try:
        return [part for name in description.slots for part in (name, getattr(value, name))]
    except AttributeError:
        return None


def rebuilt(form: int, found: Loaded, parts: list[Any]) -> Any:
    """Make an instance as pickle does, without calling __init__."""
    if form == Form.ENUM:
        return found.kind(*parts)
    if form == Form.NAMED_TUPLE:
        # The class may have been edited since, before the job was resumed.
        is_same = len(parts) == len(found.kind._fields)
        return tuple.__new__(found.kind, parts) if is_same else found.kind(*parts)
    instance = object.__new__(found.kind)
    state = dict(zip(parts[::2], parts[1::2], strict=True))
    for name, part in [("__dict__", state)] if found.has_dict else state.items():
        object.__setattr__(instance, name, part)
    return instance
