"""Tool-call ids. Every rewrite keeps each result paired with its call."""

import hashlib
import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from replay_formats.conversation import AssistantTurn, Conversation, Message, ToolResult
from replay_formats.settings import Ids

_UNSAFE = re.compile(r"[^a-zA-Z0-9_-]")
_MAX_LENGTH = 64


def rewrite_ids(conversation: Conversation, ids: Ids, seed: int | str = 0) -> Conversation:
    """Return the conversation with the ids that would be sent."""
    if ids == "received":
        return conversation
    calls = [call for message in conversation if isinstance(message, AssistantTurn) for call in message.calls]
    if ids == "kimi":
        new_ids = [f"functions.{call.name}:{number}" for number, call in enumerate(calls)]
    elif ids == "random":
        new_ids = [_random_id(seed, number) for number in range(len(calls))]
    else:
        seen: dict[str, int] = {}
        new_ids = _sanitise([_claim(call.id, seen) for call in calls])
    return _rename(conversation, new_ids)


def _claim(received: str, seen: dict[str, int]) -> str:
    """As in kimi-code, an id that was seen before gets `__2`, `__3`... `seen` has the last number tried for each."""
    candidate, number = received, seen.get(received, 1)
    while candidate in seen:
        number += 1
        candidate = f"{received}__{number}"
    seen[candidate], seen[received] = 1, number
    return candidate


def _sanitise(distinct_ids: Sequence[str]) -> list[str]:
    cleaned = [_UNSAFE.sub(_underscores, name)[:_MAX_LENGTH] or "tool_call" for name in distinct_ids]
    # An id that was already clean keeps its name, even against an earlier one that is cleaned into it.
    taken = {name for name, clean in zip(distinct_ids, cleaned, strict=True) if name == clean}
    result, last_numbers = [], dict[str, int]()
    for name, clean in zip(distinct_ids, cleaned, strict=True):
        candidate, number = clean, last_numbers.get(clean, 1)
        while name != clean and candidate in taken:
            number += 1
            suffix = f"_{number}"
            candidate = clean[: _MAX_LENGTH - len(suffix)] + suffix
        taken.add(candidate)
        last_numbers[clean] = number
        result.append(candidate)
    return result


def _underscores(match: re.Match[str]) -> str:
    # JavaScript replaces each UTF-16 code unit.
    return "__" if match[0] > "\uffff" else "_"


def _random_id(seed: int | str, number: int) -> str:
    return "call_" + hashlib.blake2b(f"{seed}:{number}".encode(), digest_size=12).hexdigest()


def _rename(conversation: Conversation, new_ids: Iterable[str]) -> list[Message]:
    supply = iter(new_ids)
    answers: dict[str, list[str]] = {}
    renamed: list[Message] = []
    for message in conversation:
        if isinstance(message, AssistantTurn) and message.calls:
            calls = tuple(replace(call, id=next(supply)) for call in message.calls)
            waiting: dict[str, list[str]] = {}
            for old, new in zip(message.calls, calls, strict=True):
                waiting.setdefault(old.id, []).append(new.id)
            answers.update(waiting)
            message = replace(message, calls=calls)
        elif isinstance(message, ToolResult) and (queue := answers.get(message.call_id)):
            # The last id stays in the queue, so that a surplus result still names its call.
            message = replace(message, call_id=queue.pop(0) if len(queue) > 1 else queue[0])
        renamed.append(message)
    return renamed
