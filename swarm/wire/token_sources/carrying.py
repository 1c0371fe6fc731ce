"""Which fields of a conversation's request keep their meaning on `/v1/completions`, whatever the engine."""

from collections.abc import Set
from typing import Any

from swarm.wire.documents import Json, member, objects

# These have done their work once the prompt and the thinking are written, or only say how the reply is delivered.
_SPENT = frozenset(
    {"messages", "input", "instructions", "tools", "documents", "chat_template", "chat_template_kwargs"}
    | {"reasoning", "reasoning_effort", "thinking", "thinking_token_budget", "add_special_tokens"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens", "stream", "stream_options", "include_reasoning"}
    | {"user", "metadata", "store", "prompt_cache_key", "safety_identifier", "service_tier"}
)
# With any other value, these ask for what only the conversation's own route does.
_PLAIN_VALUES: dict[str, list[Any]] = {
    "n": [1],
    "tool_choice": ["auto"],
    "parallel_tool_calls": [True],
    "response_format": [{"type": "text"}],
    "text": [{}, {"format": {"type": "text"}}],
    "include": [[], ["reasoning.encrypted_content"]],
    "truncation": ["disabled"],
    "background": [False],
    "logprobs": [False],
    "top_logprobs": [0],
    "min_tokens": [0],
    "echo": [False],
    "add_generation_prompt": [True],
    "continue_final_message": [False],
}
_TEXT_PARTS = (
    *("text", "input_text", "output_text", "refusal", "reasoning_text", "thinking"),
    *("tool_use", "tool_result"),
)
_TEXT_ITEMS = (
    *(None, "message", "reasoning", "function_call", "function_call_output"),
    *("custom_tool_call", "custom_tool_call_output"),
)


def carries_over(request: Json, known: Set[str]) -> bool:
    """Whether a continuation would lose nothing. `known` are the engine's own fields that it does not lose."""
    for name, value in request.items():
        is_kept = value in _PLAIN_VALUES[name] if name in _PLAIN_VALUES else name in _SPENT or name in known
        if value is not None and not is_kept:
            return False
    # A strict tool brings a grammar.
    is_strict = any(
        tool.get("strict") or member(tool, "function").get("strict") for tool in objects(request.get("tools"))
    )
    return not is_strict and is_text_only(request)


def is_text_only(request: Json) -> bool:
    """Whether token ids can stand for the whole history, on any API. Those of an image are only placeholders."""
    history = objects(request.get("messages") or request.get("input"))
    return all(item.get("type") in _TEXT_ITEMS and not item.get("audio") and _holds_only_text(item) for item in history)


def _holds_only_text(holder: Json) -> bool:
    parts = objects(holder.get("content")) + objects(holder.get("output"))
    nested = [inner for part in parts for inner in objects(part.get("content"))]
    return all(part.get("type") in _TEXT_PARTS for part in parts + nested)
