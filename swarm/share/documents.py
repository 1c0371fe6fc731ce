"""Replace what is private in the JSON of a request or a reply, whichever API it is of."""

import json
import re
from typing import Any

from swarm.share import allowed
from swarm.share.origin import public_model, public_version
from swarm.share.words import Veil
from swarm.wire.documents import Json, objects, parse

NO_TOKEN = -1
"""It stands for each token id. No tokenizer decodes it, so none can give a bundle a false verdict."""
BLANK_IMAGE = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
"""A PNG of one pixel. It stands for each image, file, address and signature."""

_ROLES_APART = ("system", "developer", "tool", "function")
_RAW_MESSAGES = ("input_messages", "output_messages")
_DEFINITIONS = re.compile(r"#/(?:\$defs|definitions)/")


class Replaced(str):
    """A piece of a stream that already has its stand-ins."""


def replace_fields(value: Any, veil: Veil, place: tuple[str, ...] = ()) -> Any:
    """A whole document, or the value to which the keys of `place` lead."""
    if isinstance(value, dict):
        return {name: _field(value, (*place, name), veil) for name in value if name in allowed.FIELDS}
    if isinstance(value, list):
        return [replace_fields(item, veil, place) for item in value]
    if isinstance(value, str):
        return _string(value, veil, place[-1])
    if value is None or isinstance(value, bool) or place in allowed.NUMBER_PLACES:
        return value
    return _data(value, veil) if place[-1] == "id" else NO_TOKEN


def _field(holder: Json, place: tuple[str, ...], veil: Veil) -> Any:
    key, value, kind = place[-1], holder[place[-1]], str(holder.get("type"))
    is_call = kind.endswith(("tool_use", "_call")) or "name" in holder
    is_result = holder.get("role") in _ROLES_APART or kind.endswith(("_result", "_output"))
    if key in allowed.APART_FIELDS or (is_result and key in ("content", "output")):
        veil = veil.apart()
    if key in allowed.SCHEMA_FIELDS:
        return _schema(value, veil)
    # In these places an object is the user's own, though its keys may look like the API's.
    is_own = (key == "input" and is_call) or (key in ("content", "output") and _holds_data(value, is_result=is_result))
    return _data(value, veil) if is_own or key in allowed.DATA_FIELDS else replace_fields(value, veil, place)


def _holds_data(content: Any, *, is_result: bool) -> bool:
    """A tool's result may be a list of the API's parts, or of its own rows."""
    has_rows = is_result and any(str(part.get("type")) not in allowed.CHOICES for part in objects(content))
    return has_rows or isinstance(content, dict)


def _string(text: str, veil: Veil, key: str) -> str | None:
    if isinstance(text, Replaced) or not text or (key in allowed.CHOICE_FIELDS and text in allowed.CHOICES):
        return text
    if key == "model":
        return public_model(text)
    if key == "system_fingerprint":
        return public_version(text)
    if key == "media_type":
        return "image/png"
    if key in allowed.BLOB_FIELDS:
        return f"data:image/png;base64,{BLANK_IMAGE}" if key.endswith("url") else BLANK_IMAGE
    if key in _RAW_MESSAGES:
        # vLLM 0.19.1 streams each of them as a string of JSON.
        return json.dumps(replace_fields(parse(text.encode(errors="replace")), veil, (key,)), ensure_ascii=False)
    return veil.text(text)


def _data(value: Any, veil: Veil) -> Any:
    """It gets the stand-ins that it would get as text, since the raw tokens hold it as text."""
    if isinstance(value, dict):
        return {veil.text(key): _data(item, veil) for key, item in value.items()}
    if isinstance(value, list):
        return [_data(item, veil) for item in value]
    if isinstance(value, str):
        return value if isinstance(value, Replaced) else veil.text(value)
    return json.loads(veil.text(json.dumps(value)))


def _schema(schema: Any, veil: Veil) -> Any:
    """Bounds, patterns and examples are left out: with stand-ins they could contradict each other."""
    if isinstance(schema, list):
        return [_schema(part, veil) for part in schema]
    if not isinstance(schema, dict):
        return _data(schema, veil)
    replaced: Json = {}
    for keyword, value in schema.items():
        if keyword in allowed.SCHEMA_MAPS and isinstance(value, dict):
            replaced[keyword] = {veil.text(name): _schema(part, veil) for name, part in value.items()}
        elif keyword in allowed.SCHEMA_PARTS:
            replaced[keyword] = _schema(value, veil)
        elif keyword in allowed.SCHEMA_DATA:
            replaced[keyword] = _data(value, veil)
        elif keyword in allowed.SCHEMA_PROSE:
            replaced[keyword] = _data(value, veil.apart())
        elif keyword == "$ref" and (start := _DEFINITIONS.match(str(value))):
            replaced[keyword] = start[0] + veil.text(value[start.end() :])
    return replaced
