"""Messages as JSON, for gRPC and for the socket between a worker and its task processes.

Only classes marked `@message` are ever built, so reading a message runs nobody's code. A message
is an object of its fields, with its tag under "$". A long tuple of like messages is one such
object, marked "$columns", that has a list for each field. A very long one, such as a job's files,
is also packed: it is compressed once, and whoever passes it on sends the same bytes.
"""

import binascii
import json
import socket
import struct
import zlib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from itertools import repeat
from operator import attrgetter, is_
from typing import Any, TypeVar, dataclass_transform

from cartwheel.model.limits import LIMITS

# Raise this when a message or the run format changes. Processes compare it when they meet.
PROTOCOL = 10

FRAME_HEADER = struct.Struct("<I")

T = TypeVar("T")
Fields = dict[str, Any]
Migration = Callable[[Fields], Fields]
_CLASSES: dict[str, Any] = {}
_TAGS: dict[type, str] = {}
_FIELDS_OF: dict[type, Callable[[Any], object]] = {}
# The fields whose default is None, 0 or empty. Such a value is left out, which speeds long lists.
_EMPTY_DEFAULTS: dict[type, Fields] = {}
_COLUMNS = "$columns"
_LEAST_IN_COLUMNS = 16
_LEAST_PACKED = 1000


class BadMessage(ValueError):
    pass


class UnknownMessage(BadMessage):
    """The message is well formed, but this version does not know its kind or its fields."""


class _Unpacked(tuple[object, ...]):
    """A tuple that remembers the bytes that it came as. Its messages never change."""

    packed = b""

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (list(self),)


@dataclass_transform(frozen_default=True)
def message(cls: type[T]) -> type[T]:
    """Make `cls` a dataclass that can be sent, and is never changed.

    It is frozen only to mypy, since a check at run time makes it several times as slow to build.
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
    made: Any = dataclass(eq=False, repr=False)(cls)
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


def decode(data: bytes, expected: type[T], migrate: Migration | None = None) -> T:
    """Build the message. `migrate` may first change the fields of each object, innermost first."""
    hook = _revive if migrate is None else lambda fields: _revive(migrate(fields), migrate)
    try:
        item = json.loads(data, object_hook=hook)
    except UnknownMessage:
        raise
    except (
        ValueError,
        TypeError,
        LookupError,
        ArithmeticError,
        RecursionError,
        zlib.error,
    ) as error:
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
                pairs = zip(part, map(_compact, part.values()), strict=True)
                fields[name] = {"$": "dict", "items": tuple(pairs)}
            elif part is not defaults.get(name, ...):
                fields[name] = _compact(part) if isinstance(part, tuple) else part
        return fields
    if isinstance(item, bytes):
        return {"$": "bytes", "base64": binascii.b2a_base64(item, newline=False).decode()}
    if isinstance(item, Fraction):
        return {"$": "fraction", "ratio": item.as_integer_ratio()}
    raise TypeError(f"a {type(item).__name__} cannot be sent")


def _compact(items: Any) -> object:
    """Return the quickest form in which to send a field's value."""
    if not isinstance(items, tuple) or len(items) < _LEAST_IN_COLUMNS:
        return items
    if not (packed := getattr(items, "packed", b"")):
        columns = _in_columns(items)
        if columns is items or len(items) < _LEAST_PACKED:
            return columns
        packed = zlib.compress(encode(columns), level=1)
    return {"$": "packed", "zlib": packed}


def _in_columns(items: tuple[Any, ...]) -> object:
    """Turn many messages of one class into columns, which take a fifth of the time."""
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
            has_tuples = any(issubclass(kind, tuple) for kind in kinds)
            columns[name] = list(map(_compact, column)) if has_tuples else _in_columns(column)
    return {"$": _TAGS[cls], _COLUMNS: True, **columns} if columns else items


def _from_columns(columns: Fields) -> tuple[object, ...]:
    tag = columns.pop("$")
    (count,) = set(map(len, columns.values()))
    # The first one checks the names. To call the class for each would take longer.
    _revive({"$": tag, **{name: column[0] for name, column in columns.items()}})
    items = tuple(map(object.__new__, repeat(_CLASSES[tag], count)))
    for name, column in columns.items():
        parts = _tupled(column) if list in map(type, column) else column
        deque(map(setattr, items, repeat(name), parts), maxlen=0)
    return items


def _unpack(packed: bytes, migrate: Migration | None) -> tuple[object, ...]:
    items = _Unpacked(decode(zlib.decompress(packed), tuple, migrate))
    if migrate is None:  # A migration may have changed them.
        items.packed = packed
    return items


def _revive(fields: Fields, migrate: Migration | None = None) -> object:
    if fields.pop(_COLUMNS, False):
        return _from_columns(fields)
    match fields.pop("$"):
        case "bytes":
            return binascii.a2b_base64(fields["base64"])
        case "dict":
            return dict(_tupled(fields["items"]))
        case "fraction":
            return Fraction(*fields["ratio"])
        case "packed":
            return _unpack(fields["zlib"], migrate)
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
