"""The lines of a wire.jsonl, with only the fields that we read."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec

from swarm.importers.files import File

# Every type that 0.39.0 to 2.1.0 write has one of these before its first dot.
_KNOWN_FAMILIES = frozenset(
    """agent config context cron file_history forked full_compaction goal interaction interruptionReminder llm mcp
    metadata permission plan plan_mode plugin profile prompt runtime staleGuard subagent swarm_mode task token_counting
    tools tower_mode turn usage""".split()  # noqa: SIM905
)
# An attempt or the history could hide in a new type of these families, so they are known by their whole names.
_WATCHED_FAMILIES = frozenset({"context", "llm", "turn"})
_WATCHED_TYPES = frozenset(
    """context.append_loop_event context.append_message context.apply_compaction context.clear context.undo
    context.undone llm.request llm.tools_snapshot turn.cancel turn.ended turn.prompt turn.steer turn.step.interrupted
    turn.step.retrying""".split()  # noqa: SIM905
)
_ESCAPE = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..")

Milliseconds = Annotated[float, msgspec.Meta(ge=0, le=1e14)]


class _Camel(msgspec.Struct, rename="camel"):
    pass


class Part(_Camel):
    type: str = ""
    text: str = ""
    think: str = ""
    reasoning_key: str | None = None
    encrypted: str | None = None
    """A thinking block's signature."""


class Origin(_Camel):
    kind: str = "user"
    variant: str = ""
    trigger: str = ""


class StoredCall(_Camel):
    id: str = ""
    name: str = ""
    arguments: str | None = None


class StoredMessage(_Camel):
    role: str = ""
    content: list[Part] = []
    tool_calls: list[StoredCall] = []
    tool_call_id: str = ""
    origin: Origin | None = None
    message: "StoredMessage | None" = None
    """`agent.message.appended` wraps the message once more."""


class Result(_Camel):
    output: str | list[Part] = ""
    is_error: bool = False
    note: str = ""
    duration_ms: float | None = None


class Tokens(_Camel):
    input_other: int = 0
    input_cache_read: int = 0
    input_cache_creation: int = 0
    output: int = 0


class LoopEvent(_Camel):
    type: str = ""
    part: Part = msgspec.field(default_factory=Part)
    tool_call_id: str = ""
    name: str = ""
    args: Any = None
    result: Result = msgspec.field(default_factory=Result)
    finish_reason: str = ""
    raw_finish_reason: str | None = None
    message_id: str | None = None


class TurnError(_Camel):
    name: str = ""
    message: str = ""


class Record(_Camel):
    type: str
    time: Milliseconds = 0
    agent_id: str = ""
    event: LoopEvent = msgspec.field(default_factory=LoopEvent)
    message: StoredMessage | str | None = None
    # llm.request, and the records that it refers to
    kind: str = ""
    provider: str = ""
    model: str = ""
    thinking_effort: str | None = None
    thinking_keep: str | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    turn_step: str = ""
    message_count: int = 0
    system_prompt: str | None = None
    tools_hash: str = ""
    hash: str = ""
    tools: msgspec.Raw = msgspec.Raw(b"[]")
    # How a request or a turn ended
    usage: Tokens | None = None
    usage_scope: str = ""
    error_name: str = ""
    error_message: str = ""
    status_code: int | None = None
    reason: str = ""
    error: TurnError | str | None = None
    # Changes to the history
    summary: StoredMessage | str | None = None
    context_summary: str | None = None
    count: int = 0
    tool_select: bool = False
    """The model can load tools that the snapshot lacks."""


TORN = Record(type="torn")
"""Stands for a line that cannot be read."""


class _Typed(msgspec.Struct):
    type: str


@dataclass
class Skipped:
    """Counts of the lines that could not be read."""

    torn: int = 0
    unknown: Counter[str] = field(default_factory=Counter)


_decode = msgspec.json.Decoder(Record, strict=False).decode
_decode_type = msgspec.json.Decoder(_Typed).decode
_READ_FAMILIES = _WATCHED_FAMILIES | {"agent", "config", "forked", "full_compaction", "profile", "swarm_mode", "usage"}


def read_records(wire: File, skipped: Skipped) -> Iterator[Record]:
    """The records that bear on attempts or on the history."""
    for line in wire.json_lines():
        try:
            line = _without_half_characters(line)
            kind = _decode_type(line).type
            family = kind.partition(".")[0]
            if family not in _KNOWN_FAMILIES or (family in _WATCHED_FAMILIES and kind not in _WATCHED_TYPES):
                skipped.unknown[kind] += 1
            elif family in _READ_FAMILIES:
                yield _decode(line)
        except (ValueError, RecursionError):
            skipped.torn += 1
            yield TORN


def _without_half_characters(line: bytes) -> bytes:
    """JavaScript writes half a surrogate pair where it has cut a tool's output, and the decoder refuses those."""
    return _ESCAPE.sub(lambda match: match[1] or rb"\ufffd", line) if rb"\ud" in line else line
