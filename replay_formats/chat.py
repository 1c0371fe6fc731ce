"""The body of a Chat Completions request."""

from msgspec.structs import replace

from replay_formats.conversation import (
    AssistantTurn,
    Content,
    Conversation,
    Json,
    Message,
    ReasoningField,
    ToolCall,
    ToolResult,
    is_blank,
)
from replay_formats.failed_turns import may_be_only_thinking
from replay_formats.form import SHARED_OPTIONS, BodyForm
from replay_formats.items import (
    arguments_at,
    checked,
    content_at,
    objects_at,
    plain_item,
    plain_message,
    spoken_turn,
    text_at,
    without,
)
from replay_formats.settings import ReplayFormat, RequestOptions

_REASONING_FIELDS: tuple[ReasoningField, ...] = ("reasoning", "reasoning_content")


class ChatForm(BodyForm):
    name = "chat"
    history_key = "messages"
    reasoning_fields = _REASONING_FIELDS
    option_keys = SHARED_OPTIONS | {
        "prompt_cache_key": "cache_key",
        "max_tokens": "max_tokens",
        "reasoning_effort": "effort",
    }

    def fields(self, history: Conversation, replay: ReplayFormat, options: RequestOptions) -> Json:
        messages, schema = self.write_history(history), options.response_schema
        of_the_provider: Json = {"max_tokens": options.max_tokens, "reasoning_effort": options.effort}
        if replay.provider != "openai":
            thinking, messages = _kimi_thinking(replay, options.effort), [dict(message) for message in messages]
            pads = "keep" in thinking and replay.reasoning not in ("none", "inline")
            _shape_for_kimi(messages, history, pad_reasoning=pads)
            of_the_provider = {"max_completion_tokens": options.max_tokens, "thinking": thinking}
        return {
            "messages": messages,
            "tools": list(options.tools) or None,
            "stream_options": {"include_usage": True} if options.stream and options.include_usage else None,
            **of_the_provider,
            "tool_choice": options.tool_choice,
            "response_format": schema and {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
        }

    def read_options(self, rest: Json) -> RequestOptions:
        if rest.get("stream_options") == {"include_usage": True} and rest.get("stream") is True:
            return replace(super().read_options(without(rest, "stream_options") or {}), include_usage=True)
        return super().read_options(rest)

    def read_item(self, item: Json) -> Message:
        if item.get("role") == "tool":
            extra = without(item, "role", "content", "tool_call_id")
            return ToolResult(text_at(item, "tool_call_id"), content_at(item), extra)
        return _read_turn(item) if item.get("role") == "assistant" else plain_message(item)

    def may_hold_failed_turn(self, body: Json) -> bool:
        return any(
            item.get("role") == "assistant" and not item.get("tool_calls") and may_be_only_thinking(item.get("content"))
            for item in self.items(body)
        )

    def append(self, messages: list[Message], item: Json) -> None:
        # The result of a `function_call`, which came before tool calls, has no id to tie it to its turn.
        messages.append(self.as_written(self.read_item(item), [item], continues=item.get("role") == "function"))

    def write_message(self, message: Message, position: int) -> list[Json]:
        if isinstance(message, AssistantTurn):
            return [_assistant(message) | (message.extra or {})]
        if isinstance(message, ToolResult):
            result = {"role": "tool", "content": message.content, "tool_call_id": message.call_id}
            return [result | (message.extra or {})]
        return [plain_item(message)]


CHAT_FORM = ChatForm()


def with_inline_reasoning(turn: AssistantTurn, part_type: str) -> Content:
    """Return the turn's text behind its reasoning in think tags."""
    thought = f"<think>{turn.reasoning}</think>"
    if isinstance(turn.text, list):
        return [{"type": part_type, "text": thought}, *turn.text]
    return thought + (turn.text or "")


def _read_turn(item: Json) -> AssistantTurn:
    turn = spoken_turn(item)
    if used := [field for field in _REASONING_FIELDS if isinstance(item.get(field), str)]:
        filled = [field for field in used if item[field]] or used
        text = None if item.get("content") is None else content_at(item)
        reasoning = max(item[field] for field in used)
        turn = AssistantTurn(reasoning=reasoning, field="both" if len(filled) == 2 else filled[0], text=text)
    calls = tuple(map(_read_call, objects_at(item, "tool_calls")))
    return replace(turn, calls=calls, extra=without(item, "role", "content", "tool_calls", *_REASONING_FIELDS))


def _read_call(item: Json) -> ToolCall:
    function = checked(item.get("function"), Json)
    extra = without(item, "id", "type", "function")
    return ToolCall(text_at(item, "id"), text_at(function, "name"), arguments_at(function), extra)


def _assistant(turn: AssistantTurn) -> Json:
    # Servers refuse a message that has neither content nor calls.
    wire: Json = {"role": "assistant", "content": turn.text if turn.calls else turn.text or ""}
    if turn.calls:
        wire["tool_calls"] = [_call(call) for call in turn.calls]
    if turn.reasoning is None:
        return wire
    if turn.field == "inline":
        wire["content"] = with_inline_reasoning(turn, "text")
    elif turn.field == "both":
        wire["reasoning"] = wire["reasoning_content"] = turn.reasoning
    else:
        wire[turn.field] = turn.reasoning
    return wire


def _call(call: ToolCall) -> Json:
    wire = {"type": "function", "id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
    return wire | call.extra if call.extra else wire


def _kimi_thinking(replay: ReplayFormat, effort: str | None) -> Json:
    thinking = {"type": "disabled" if effort == "off" else "enabled"}
    if effort is not None and effort not in ("on", "off"):
        thinking["effort"] = effort
    if replay.thinking_keep == "all" and effort != "off":
        thinking["keep"] = "all"
    return thinking


def _shape_for_kimi(messages: list[Json], history: Conversation, *, pad_reasoning: bool) -> None:
    """This provider type omits blank content beside calls, and with `keep` gives every turn a reasoning field."""
    turns = [(wire, turn) for wire, turn in zip(messages, history, strict=True) if isinstance(turn, AssistantTurn)]
    used = (turn.field for _, turn in turns if turn.reasoning is not None)
    field = "reasoning" if next(used, None) == "reasoning" else "reasoning_content"
    for wire, turn in turns:
        if turn.calls and is_blank(wire.get("content")):
            wire.pop("content", None)
        if pad_reasoning and turn.reasoning is None:
            wire[field] = ""
