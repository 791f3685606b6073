"""Messages as JSON, for gRPC and for the socket between a worker and its task processes.

Only classes marked `@message` are ever built, so reading a message runs nobody's code. A message
is an object of its fields, with its tag under "$". A long tuple of like messages is one such
object, marked "$columns", that has a list for each field.
"""

import binascii
import json
import socket
import struct
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from itertools import repeat
from operator import attrgetter, is_
from typing import Any, TypeVar, dataclass_transform

from cartwheel.model.limits import LIMITS

# Raise this when a message or the run format changes. Processes compare it when they meet.
PROTOCOL = 9

FRAME_HEADER = struct.Struct("<I")

T = TypeVar("T")
Fields = dict[str, Any]
_CLASSES: dict[str, Any] = {}
_TAGS: dict[type, str] = {}
_FIELDS_OF: dict[type, Callable[[Any], object]] = {}
# The fields whose default is None, 0 or empty. Such a value is left out, which speeds long lists.
_EMPTY_DEFAULTS: dict[type, Fields] = {}
_COLUMNS = "$columns"
_LEAST_IN_COLUMNS = 16


class BadMessage(ValueError):
    pass


class UnknownMessage(BadMessage):
    """The message is well formed, but this version does not know its kind or its fields."""


@dataclass_transform(frozen_default=True)
def message(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass that can be sent.

    Its sequences must be tuples. A field may be a dict, but may not hold one further down.
    """
    return _registered(cls, cls.__name__)


@dataclass_transform(frozen_default=True)
def stored_message(tag: str) -> Callable[[type[T]], type[T]]:
    """Make a message that is also kept on disk, under a tag that never changes.

    The class may be renamed or moved. A new field needs a default, and any other change to its
    fields needs a step in migrations.py.
    """
    return lambda cls: _registered(cls, tag)


def _registered(cls: type[T], tag: str) -> type[T]:
    _CLASSES[tag] = cls
    _TAGS[cls] = tag
    _EMPTY_DEFAULTS[cls] = {name: value for name, value in vars(cls).items() if not value}
    # A dataclass would compile these three for each class, which is a tenth of a cluster's start.
    made: Any = dataclass(frozen=True, eq=False, repr=False)(cls)
    made.__eq__, made.__hash__, made.__repr__ = _equals, _hash, _repr
    _FIELDS_OF[cls] = attrgetter(*made.__match_args__) if made.__match_args__ else lambda _: ()
    return cls


def _equals(item: object, other: object) -> object:
    fields_of = _FIELDS_OF[type(item)]
    return fields_of(item) == fields_of(other) if type(other) is type(item) else NotImplemented


def _hash(item: object) -> int:
    return hash(_FIELDS_OF[type(item)](item))


def _repr(item: Any) -> str:
    fields = (f"{name}={getattr(item, name)!r}" for name in item.__match_args__)
    return f"{type(item).__qualname__}({', '.join(fields)})"


def encode(item: object) -> bytes:
    return json.dumps(item, separators=(",", ":"), default=_flatten, check_circular=False).encode()


def decode(data: bytes, expected: type[T], migrate: Callable[[Fields], Fields] | None = None) -> T:
    """Build the message. `migrate` may first change the fields of each object, innermost first."""
    hook = _revive if migrate is None else lambda fields: _revive(migrate(fields))
    try:
        item = json.loads(data, object_hook=hook)
    except UnknownMessage:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise BadMessage(f"unreadable message: {error!r}") from error
    if not isinstance(item, expected):
        raise BadMessage(f"expected {expected.__name__}, got {type(item).__name__}")
    return item


def frame(item: object) -> bytes:
    """Encode the message with its length in front, for a stream socket."""
    data = encode(item)
    return FRAME_HEADER.pack(len(data)) + data


def receive(connection: socket.socket, expected: type[T]) -> T:
    """Wait for the next framed message. Raise EOFError if the other end has gone."""
    (size,) = FRAME_HEADER.unpack(_read(connection, FRAME_HEADER.size))
    if size > LIMITS.message_bytes:
        raise BadMessage("the message is too large")
    return decode(_read(connection, size), expected)


def _read(connection: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (more := connection.recv(size - len(data))):
            raise EOFError
        data += more
    return bytes(data)


def _flatten(item: object) -> object:
    """Convert what JSON itself cannot write."""
    if tag := _TAGS.get(type(item)):
        fields: Fields = {"$": tag}
        defaults = _EMPTY_DEFAULTS[type(item)]
        for name, part in vars(item).items():
            if isinstance(part, dict):
                pairs = zip(part, map(_in_columns, part.values()), strict=True)
                fields[name] = {"$": "dict", "items": tuple(pairs)}
            elif part is not defaults.get(name, ...):
                fields[name] = _in_columns(part) if type(part) is tuple else part
        return fields
    if isinstance(item, bytes):
        return {"$": "bytes", "base64": binascii.b2a_base64(item, newline=False).decode()}
    if isinstance(item, Fraction):
        return {"$": "fraction", "ratio": item.as_integer_ratio()}
    raise TypeError(f"a {type(item).__name__} cannot be sent")


def _in_columns(items: Any) -> object:
    """Turn many messages of one class into columns, which take a fifth of the time."""
    if type(items) is not tuple or len(items) < _LEAST_IN_COLUMNS:
        return items
    cls = type(items[0])
    if cls not in _TAGS or len(set(map(type, items))) > 1:
        return items
    columns: Fields = {}
    for name in cls.__match_args__:
        column = tuple(map(attrgetter(name), items))
        if not all(map(is_, column, repeat(_EMPTY_DEFAULTS[cls].get(name, ...)))):
            kinds = set(map(type, column))
            if any(issubclass(kind, dict) for kind in kinds):
                return items
            columns[name] = (
                list(map(_in_columns, column)) if tuple in kinds else _in_columns(column)
            )
    return {"$": _TAGS[cls], _COLUMNS: True, **columns} if columns else items


def _from_columns(columns: Fields) -> tuple[object, ...]:
    tag = columns.pop("$")
    (count,) = set(map(len, columns.values()))
    # The first one checks the names. To call the class for each would take five times as long.
    _revive({"$": tag, **{name: column[0] for name, column in columns.items()}})
    items = tuple(map(object.__new__, repeat(_CLASSES[tag], count)))
    for name, column in columns.items():
        parts = _tupled(column) if list in map(type, column) else column
        deque(map(object.__setattr__, items, repeat(name), parts), maxlen=0)
    return items


def _revive(fields: Fields) -> object:
    if fields.pop(_COLUMNS, False):
        return _from_columns(fields)
    match fields.pop("$"):
        case "bytes":
            return binascii.a2b_base64(fields["base64"])
        case "dict":
            return dict(_tupled(fields["items"]))
        case "fraction":
            return Fraction(*fields["ratio"])
        case kind:
            for name, part in fields.items():
                if type(part) is list:
                    fields[name] = _tupled(part)
            try:
                return _CLASSES[kind](**fields)
            except KeyError:
                raise UnknownMessage(f"a record of the kind {kind!r}") from None
            except TypeError:
                if not (strange := fields.keys() - _CLASSES[kind].__match_args__):
                    raise
                raise UnknownMessage(f"the field {min(strange)!r} in its {kind}") from None


def _tupled(items: list[Any]) -> tuple[Any, ...]:
    return tuple([_tupled(item) if type(item) is list else item for item in items])
