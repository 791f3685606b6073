"""How keys and values read as text."""

import binascii
import json
import sys
from datetime import date
from typing import Any

from cartwheel.engine.blame import PluginError, brief, type_name
from cartwheel.engine.kernel.keys import plain_scalar
from cartwheel.engine.kernel.sequence import ValueSequence


def cell_bytes(item: object) -> bytes:
    """One unescaped cell, in UTF-8. Tuples are for the caller to spread."""
    return utf8(cell_text(item))


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise PluginError(
            f"{brief(text)} holds a lone surrogate, which UTF-8 cannot. Replace it, or emit bytes"
        ) from None


def cell_text(item: object) -> str:
    match item := plain_scalar(item):
        case str():
            return item
        case None:
            return ""
        case bool():
            return "true" if item else "false"
        case int() | float():
            return repr(item)
    plain = jsonable(item)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def jsonable(item: Any) -> Any:
    item = plain_scalar(item)
    match item:
        case None | int() | float() | str():
            return item
        case bytes():
            return binascii.b2a_base64(item, newline=False).decode()
        case date():
            return item.isoformat()
        case list() | tuple() | ValueSequence():
            return [jsonable(part) for part in item]
        case dict():
            return _json_object(item)
    if (numpy := sys.modules.get("numpy")) and isinstance(item, numpy.ndarray):
        return jsonable(list(item) if item.ndim else item[()])
    raise PluginError(
        f"a {type_name(item)} cannot be written as text: {brief(item)}. "
        "Convert it to a str, int, float, date, list or dict"
    )


def _json_object(mapping: dict[Any, Any]) -> dict[str, Any]:
    named = {}
    for key, value in mapping.items():
        plain = jsonable(key)
        name = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
        if name in named:
            raise PluginError(f"two keys of a dict would both be written as {name!r}. Rename one")
        named[name] = jsonable(value)
    return named
