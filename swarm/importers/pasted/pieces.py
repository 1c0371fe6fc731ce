"""Say what each value in a paste is, and what stands between the values."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from swarm.importers.pasted.elisions import ElisionError, without_elisions
from swarm.importers.pasted.literals import REMARK, Literal, PrintedObject, scan
from swarm.importers.pasted.wrappers import from_langchain, from_ollama, is_langchain, is_ollama
from swarm.wire.documents import Json, member, objects, parse

_REPLY_WORDS = re.compile(
    r"""\b(?:choices|delta|finish_reason|tool_calls|reasoning(?:_content)?|thinking|content|output|done|message|function)"""
    r"""\\?["']?\s?[:=]"""
)
"""Damage without any of these is no reply's."""

_ERROR_WORDS = re.compile(r"""\b(?:error|detail)\\?["']""")
_MESSAGE_KEYS = frozenset({"content", "reasoning", "reasoning_content", "thinking", "tool_calls", "function_call"})
_BLOCKS = ("thinking", "redacted_thinking", "text", "tool_use")
_MESSAGES_EVENTS = ("message_start", "message_delta", "message_stop", "content_block_", "ping")
# The anthropic SDK's `messages.stream` follows each delta with one of these.
_SDK_ECHOES = ("text", "thinking", "signature", "input_json", "citation")
_FRAMING = re.compile(r"(?:id|retry|):.*|(?:.* )?event: ?[\w.]+|data:|null|None|[0-9a-f]{1,6}|[-=*_,\s]*")
_STILL_INSIDE = re.compile(r"""\s*+(?:[)\]}]|,\s*+(?:\w++=|["']\w++["']:))""")
_LINE_OF_DOTS = re.compile(r"\n[ \t]*+(?:\.\.\.|…)")
_REMARK = re.compile(rf"[ \t,]*+{REMARK}")
_STATUS = re.compile(r"(?i:error|status|code|HTTP)\W{0,3}([45]\d\d)\b.{0,80}\Z")
_DEEPEST_RECORD = 4
_DIGITS = re.compile(r"\d+")
_LONGEST_PREFIX = 200
_DOTS = re.compile(r"(?:data: ?)?[\[(<]?(?:\.\.\.|…)")


class PieceKind(Enum):
    REPLY = auto()
    """A whole unary body."""
    FRAGMENT = auto()
    """A unary body made from a part of one."""
    EVENT = auto()
    DELTA = auto()
    BARE = auto()
    """A chat message or delta with nothing around it, which only its neighbours tell apart."""
    ERROR = auto()
    DONE = auto()
    PROSE = auto()
    DOTS = auto()
    DAMAGE = auto()
    ELIDED = auto()
    """A value with `...` in a part that matters."""


_STREAMED = (PieceKind.EVENT, PieceKind.DELTA)
_CHOICES = (PieceKind.REPLY, PieceKind.FRAGMENT, PieceKind.EVENT)
_PARTS = (PieceKind.FRAGMENT, PieceKind.DELTA, PieceKind.BARE)


class PastedPiece(NamedTuple):
    kind: PieceKind
    body: Json = {}  # noqa: RUF012
    is_abridged: bool = False
    """Dots stand for some members of its message."""
    is_langchain: bool = False
    """LangChain may have thrown the reasoning away, and keeps little of a call's shape."""
    is_ollama: bool = False
    """Every event of Ollama's has a role, so a role does not mark the start."""


def read_pieces(text: str) -> Iterator[PastedPiece]:
    """The parts of replies in a text, and the gaps between them."""
    if not (_REPLY_WORDS.search(text) or _ERROR_WORDS.search(text)):
        return
    position, last_line = 0, text.rstrip().rfind("\n") + 1
    for literal in scan(text):
        before = text[position : literal.start]
        *lines, prefix = before.split("\n")
        # A paste that breaks off early in a line still shows that more followed.
        breaks_off = literal.value is None and literal.start == last_line and position > 0
        found = [PastedPiece(PieceKind.DAMAGE)] if breaks_off else _pieces_of(literal, text, before)
        if found or _is_filler(literal.value):
            yield from _gaps(lines, prefix)
            yield from found
            position = remark.end() if (remark := _REMARK.match(text, literal.end)) else literal.end
        else:
            # What is no reply stays a part of its line: a log's prefix, or prose.
            yield from _gaps(lines, "")
            position = literal.start - min(len(prefix), _LONGEST_PREFIX)
    yield from _gaps(text[position:].split("\n"), "")


def _is_filler(value: Any) -> bool:
    return value == [] or (isinstance(value, PrintedObject) and value.get("type") in _SDK_ECHOES)


def _gaps(lines: list[str], prefix: str) -> Iterator[PastedPiece]:
    # A log puts its prefix before a stream's blank lines too.
    logged_blank = _DIGITS.sub("", prefix).strip().removesuffix("data:").strip()
    for line in map(str.strip, lines):
        if _DOTS.match(line):
            yield PastedPiece(PieceKind.DOTS)
        elif not (_FRAMING.fullmatch(line) or _DIGITS.sub("", line).strip() == logged_blank):
            yield PastedPiece(PieceKind.PROSE)
    if "..." in prefix or "…" in prefix:
        yield PastedPiece(PieceKind.DOTS)


def _pieces_of(literal: Literal, text: str, before: str) -> list[PastedPiece]:
    framed = before.rstrip(" ").endswith("data:")
    if text.startswith("[DONE]", literal.start):
        return [PastedPiece(PieceKind.DONE)]
    if before.endswith("("):
        # An argument in a program's source.
        return []
    found = list(pieces_in(literal.value, framed=framed, is_json=literal.is_json))
    if found and found[0].kind is PieceKind.ERROR and (status := _STATUS.search(before[-_LONGEST_PREFIX:])):
        return [found[0]._replace(body=found[0].body | {"code": int(status[1])})]
    # The rest of an object that has lost its start: members after a comma, or a message that more members follow.
    if found:
        is_remnant = found[-1].kind in _PARTS and _STILL_INSIDE.match(text, literal.end) is not None
    else:
        is_remnant = text[literal.start] == '"' and before.rstrip().endswith(",")
    if (literal.value is None or is_remnant) and (framed or _REPLY_WORDS.search(text, literal.start, literal.end)):
        return [PastedPiece(PieceKind.DAMAGE)]
    # A line of dots inside one event may stand for its end, for other events, and for the start of another.
    is_partial = text[literal.start] == '"' or _LINE_OF_DOTS.search(text, literal.start, literal.end)
    if is_partial and found and found[0].kind in _STREAMED:
        return [each for piece in found for each in (PastedPiece(PieceKind.DOTS), piece, PastedPiece(PieceKind.DOTS))]
    return found


def pieces_in(value: Any, *, is_json: bool, framed: bool = False) -> Iterator[PastedPiece]:
    """The parts of replies in one value. It is `framed` if `data:` stands before it."""
    if isinstance(value, list):
        yield from _in_list(value, is_json=is_json)
    elif isinstance(value, dict) and (_kind(part := value if framed else _in_its_place(value)) or framed):
        gaps: list[object] = []
        try:
            plain = part if is_json else without_elisions(part, gaps, ("delta",) if _is_streamed(part) else ())
        except ElisionError:
            yield PastedPiece(PieceKind.ELIDED)
        else:
            yield _piece(plain, getattr(value, "name", ""), framed=framed)._replace(is_abridged=bool(gaps))
    elif isinstance(value, dict) and (reply := next(_replies_within(value, _DEEPEST_RECORD), None)):
        yield from pieces_in(reply, is_json=is_json)


def _replies_within(record: Json, depth: int) -> Iterator[Json]:
    """A log's or a batch job's record holds its reply under any name, perhaps as a string."""
    if record.get("type") == "assistant":
        return  # A row of Claude Code's holds only one block of its reply.
    for value in record.values():
        inner = parse(value.encode(errors="replace")) if isinstance(value, str) and value.startswith("{") else value
        if isinstance(inner, dict) and _kind(_in_its_place(inner)) is PieceKind.REPLY:
            if inner.get("status") != "in_progress":  # the event that opens a stream
                yield inner
        elif isinstance(inner, dict) and depth:
            yield from _replies_within(inner, depth - 1)


def _in_its_place(value: Json) -> Json:
    """What people lift out of a reply, with enough around it to tell what it is."""
    if _is_call(value):
        return {"content": None, "tool_calls": [value]}
    if value.get("finish_reason") and not value.keys().isdisjoint({"content", "tool_calls"}) and "message" not in value:
        return {"message": value | {"role": "assistant"}, "finish_reason": value["finish_reason"]}
    if value.get("stop_reason") and isinstance(value.get("content"), list) and "type" not in value:
        return value | {"type": "message", "role": "assistant"}
    return value


def _is_call(value: Json) -> bool:
    return "arguments" in member(value, "function")


def _is_streamed(value: Json) -> bool:
    return _kind(value) is PieceKind.EVENT or "Delta" in getattr(value, "name", "")


def _in_list(items: list[Any], *, is_json: bool) -> Iterator[PastedPiece]:
    if not objects(items) or any(item.get("role") not in (None, "assistant") for item in objects(items)):
        return
    if body := _listed_output(items):
        yield from pieces_in(body, is_json=is_json)
        return
    for item in items:
        if item is ...:
            yield PastedPiece(PieceKind.DOTS)
        elif isinstance(item, dict):
            yield from pieces_in(item, is_json=is_json)


def _listed_output(items: list[Any]) -> Json | None:
    """The body around a response's `output`, or around a message's `content` or `tool_calls`."""
    kinds = [str(item.get("type")) for item in objects(items)]
    if all(map(_is_call, objects(items))):
        return {"content": None, "tool_calls": items}
    if set(kinds) == {"text"}:
        return None
    if all(kind in _BLOCKS for kind in kinds):
        return {"role": "assistant", "type": "message", "content": items}
    is_item = (kind in ("reasoning", "message") or kind.endswith("_call") for kind in kinds)
    if (
        all(is_item)
        and {"tool_call", "invalid_tool_call"}.isdisjoint(kinds)
        and not any("stop_reason" in item for item in objects(items))
    ):
        return {"object": "response", "output": items}
    return None


def _kind(value: Json) -> PieceKind | None:
    if _is_event(value):
        return PieceKind.EVENT
    if _is_whole_reply(value):
        return PieceKind.REPLY
    if _is_error(value):
        return PieceKind.ERROR
    if isinstance(value.get("delta"), dict):
        return PieceKind.EVENT
    if member(value, "message") and _is_message(value["message"]) and "type" not in value:
        return PieceKind.REPLY if value.get("finish_reason") else PieceKind.FRAGMENT
    return PieceKind.BARE if _is_message(value) and "type" not in value else None


def _is_event(value: Json) -> bool:
    if str(value.get("type")).startswith(("response.", *_MESSAGES_EVENTS)) or is_ollama(value) or is_langchain(value):
        return True
    has_delta = any(choice.get("delta") is not None for choice in objects(value.get("choices")))
    return has_delta or value.get("object") == "chat.completion.chunk"


def _is_whole_reply(value: Json) -> bool:
    if any("message" in each or {"text", "finish_reason"} <= each.keys() for each in objects(value.get("choices"))):
        return True
    kind = value.get("object")
    if kind == "response" or (kind in ("chat.completion", "text_completion") and "choices" in value):
        return True
    has_blocks = any(block.get("type") in _BLOCKS for block in objects(value.get("content")))
    is_message = value.get("type") == "message" and value.get("role") == "assistant"
    return is_message and ("stop_reason" in value or has_blocks)


def _is_error(value: Json) -> bool:
    """An API's error has little else in it, unlike a log's record with an `error` field."""
    if "error" in (value.get("object"), value.get("type")):
        return True
    error = value.get("error") or value.get("detail")
    is_worded = isinstance(error, str | list) or "message" in member(value, "error")
    return bool(error) and is_worded and value.keys() <= {"error", "detail", "error_type", "request_id", "user_id"}


def _is_message(value: Json) -> bool:
    if value.get("role") not in (None, "assistant") or not value.keys().isdisjoint({"messages", "model", "input"}):
        return False
    if "role" in value:
        return value["role"] is not None or not _MESSAGE_KEYS.isdisjoint(value)
    # Without a role it could be any class's `content`, or a field that a sentence quotes.
    return type(value) is dict and value.keys() <= _MESSAGE_KEYS | {"refusal", "reasoning_details", ...}


def _piece(value: Json, name: str, *, framed: bool) -> PastedPiece:
    kind = _kind(value)
    if is_ollama(value):
        # Ollama answers an empty prompt by loading the model.
        if value.get("done_reason") in ("load", "unload"):
            return PastedPiece(PieceKind.PROSE)
        return PastedPiece(PieceKind.EVENT, from_ollama(value), is_ollama=True)
    if is_langchain(value):
        return PastedPiece(PieceKind.EVENT, from_langchain(value), is_langchain=True)
    if kind in _CHOICES and value.keys().isdisjoint({"type", "choices"}) and value.keys() & {"message", "delta"}:
        # Only a reply's first choice is judged.
        return PastedPiece(PieceKind.PROSE) if value.get("index") else PastedPiece(kind, _around_choice(value))
    if value.get("type") in ("content_block_stop", "message_stop"):
        # The SDK adds what was streamed to these.
        return PastedPiece(PieceKind.EVENT, {"type": value["type"], "index": value.get("index")})
    if kind is PieceKind.REPLY and value.get("type") == "message":
        if not (value.get("content") or value.get("stop_reason")):
            # The blank message that opens a stream.
            return PastedPiece(PieceKind.DAMAGE)
        # `api_of_reply` knows a Messages reply by this key.
        return PastedPiece(kind, {"stop_reason": ""} | value)
    if kind is PieceKind.BARE and not framed:
        return _bare(value, name)
    if framed and kind not in (PieceKind.ERROR, PieceKind.REPLY):
        return PastedPiece(PieceKind.EVENT, value)
    return PastedPiece(kind or PieceKind.PROSE, value)


def _around_choice(choice: Json) -> Json:
    return {"choices": [choice]} | ({"object": "chat.completion.chunk"} if "delta" in choice else {})


def _bare(message: Json, name: str) -> PastedPiece:
    if name.startswith("ChatCompletionMessage") or "annotations" in message:
        return PastedPiece(PieceKind.FRAGMENT, {"choices": [{"message": message}]})
    return PastedPiece(PieceKind.DELTA if "Delta" in name else PieceKind.BARE, message)
