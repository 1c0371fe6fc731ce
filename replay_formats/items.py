"""The parts of a history that every API writes alike. Reading a malformed one raises `msgspec.ValidationError`."""

import json
import re
from typing import Any, TypeVar

import msgspec

from replay_formats.conversation import AssistantTurn, Content, Json, Message, OpaqueItem, SystemMessage, UserMessage

T = TypeVar("T")

_INLINE = re.compile(r"<think>(.*?)</think>(.*)", re.DOTALL)


def checked(value: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except UnicodeEncodeError:
        # msgspec encodes a string that stands in the wrong place, and half a surrogate pair has no encoding.
        raise msgspec.ValidationError("a string stands where it does not belong") from None


def without(item: Json, *keys: str) -> Json | None:
    return {key: value for key, value in item.items() if key not in keys} or None


def text_at(item: Json, key: str) -> str:
    value = item.get(key)
    if not isinstance(value, str | None):
        raise msgspec.ValidationError(f"`{key}` must be a string")
    return value or ""


def content_at(item: Json, key: str = "content") -> Content:
    value = item.get(key)
    return value if isinstance(value, list) else text_at(item, key)


def objects_at(item: Json, key: str) -> list[Json]:
    return checked(item.get(key) or [], list[Json])


def arguments_at(call: Json, key: str = "arguments") -> str:
    arguments = call.get(key)
    return (
        json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
        if isinstance(arguments, dict)
        else text_at(call, key)
    )


def plain_message(item: Json) -> Message:
    if item.get("role") == "user":
        return UserMessage(content_at(item), without(item, "role", "content"))
    if item.get("role") == "system" and "content" in item:
        return SystemMessage(content_at(item), without(item, "role", "content"))
    return OpaqueItem(item)


def plain_item(message: SystemMessage | UserMessage | OpaqueItem) -> Json:
    if isinstance(message, OpaqueItem):
        return dict(message.item)
    role = "system" if isinstance(message, SystemMessage) else "user"
    return {"role": role, "content": message.content} | (message.extra or {})


def spoken_turn(item: Json) -> AssistantTurn:
    """An assistant's content, with the reasoning in think tags taken out of it."""
    text = None if item.get("content") is None else content_at(item)
    if isinstance(text, str) and (inline := _INLINE.fullmatch(text)):
        return AssistantTurn(reasoning=inline[1], field="inline", text=inline[2] or None)
    return AssistantTurn(text=text)
