"""Failed thinking: an assistant turn that led to no text and no call."""

import re
from typing import Any

from msgspec.structs import replace

from replay_formats.conversation import AssistantTurn, Conversation, Json, Message, continues_turn

_ONLY_THINKING = re.compile(r"\s*(?:<think>(?:(?!</think>).)*+(?:</think>)?\s*)?", re.DOTALL)
_OTHER_ACTIONS = ("function_call", "refusal", "audio")
_THINKING_PARTS = ("thinking", "redacted_thinking")


def mark_failed(messages: list[Message], request: Json, api: str) -> list[Message]:
    """Set `failed` on each such turn that ends a request's history, or that a turn with thinking of its own replaced.

    Any other may be meant: an example with an empty answer, or thinking that stands apart from its call.
    """
    marked = list(messages)
    following: Message | None = None
    for position, turn in reversed(list(enumerate(messages))):
        if isinstance(turn, AssistantTurn) and _says_nothing(turn):
            is_prefill = position == len(messages) - 1 and _is_prefill(turn, request, api)
            if not is_prefill and (following is None or _replaces(following, turn, api)):
                marked[position] = replace(turn, failed=True)
                continue
        following = turn
    return marked


def without_failed_turns(conversation: Conversation) -> list[Message]:
    return [message for message in conversation if not (isinstance(message, AssistantTurn) and message.failed)]


def may_be_only_thinking(content: Any) -> bool:
    """False where a turn's content, as it is written, begins with words outside think tags."""
    return not isinstance(content, str) or content.lstrip()[:7] in ("", "<think>")


def _says_nothing(turn: AssistantTurn) -> bool:
    return not turn.calls and not any(map((turn.extra or {}).get, _OTHER_ACTIONS)) and _is_only_thinking(turn.text)


def _is_only_thinking(content: Any) -> bool:
    if isinstance(content, list):
        parts = (part for part in content if isinstance(part, dict))
        return all(part.get("type") in _THINKING_PARTS or _is_only_thinking(part.get("text", True)) for part in parts)
    return content is None or (isinstance(content, str) and bool(_ONLY_THINKING.fullmatch(content)))


def _replaces(following: Message, turn: AssistantTurn, api: str) -> bool:
    # One reply on the Responses API may have several reasoning items in a row.
    is_same_reply = continues_turn(following) or (api == "responses" and turn.text is None)
    return isinstance(following, AssistantTurn) and bool(following.reasoning) and not is_same_reply


def _is_prefill(last: AssistantTurn, request: Json, api: str) -> bool:
    """Whether the model is asked to go on with the last turn."""
    # On the Messages API every last turn is, but a signature shows thinking that a server has finished.
    if api == "messages":
        return not (last.reasoning_extra or {}).get("signature")
    keys = (last.reasoning_extra or {}) | (last.extra or {})
    marked = request.get("continue_final_message") or keys.get("partial") or keys.get("prefix")
    return (
        bool(marked)
        or request.get("add_generation_prompt") is False
        or keys.get("status") in ("in_progress", "incomplete")
    )
