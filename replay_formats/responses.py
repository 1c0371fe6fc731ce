"""The body of a Responses request. One turn is a reasoning item, a message and calls, each optional."""

from collections.abc import Iterator

from msgspec.structs import replace

from replay_formats.chat import with_inline_reasoning
from replay_formats.conversation import (
    AssistantTurn,
    Conversation,
    Json,
    Message,
    OpaqueItem,
    ToolCall,
    ToolResult,
    continues_turn,
)
from replay_formats.form import SHARED_OPTIONS, BodyForm
from replay_formats.items import (
    arguments_at,
    content_at,
    objects_at,
    plain_item,
    plain_message,
    spoken_turn,
    text_at,
    without,
)
from replay_formats.settings import ReplayFormat, RequestOptions


class ResponsesForm(BodyForm):
    name = "responses"
    history_key = "input"
    system_key = "instructions"
    text_part = "input_text"
    option_keys = SHARED_OPTIONS | {"prompt_cache_key": "cache_key", "max_output_tokens": "max_tokens"}

    def fields(self, history: Conversation, replay: ReplayFormat, options: RequestOptions) -> Json:
        schema = options.response_schema
        return {
            "input": self.write_history(history),
            "tools": [_flat_tool(tool) for tool in options.tools] or None,
            "max_output_tokens": options.max_tokens,
            "reasoning": {"effort": options.effort} if options.effort else None,
            "tool_choice": options.tool_choice,
            "text": schema and {"format": {"type": "json_schema", "name": "answer", "schema": schema}},
        }

    def read_options(self, rest: Json) -> RequestOptions:
        options = super().read_options(rest)
        return replace(options, tools=[_nested_tool(tool) for tool in options.tools])

    def items(self, body: Json) -> list[Json]:
        question = body.get(self.history_key)
        return [{"role": "user", "content": question}] if isinstance(question, str) else super().items(body)

    def read_item(self, item: Json) -> Message:
        kind = item.get("type")
        if kind == "reasoning":
            parts = objects_at(item, "content")
            reasoning = "".join(text_at(part, "text") for part in parts) if parts else None
            return AssistantTurn(reasoning=reasoning, reasoning_extra=without(item, "type", "content"))
        if kind == "function_call":
            extra = without(item, "type", "call_id", "name", "arguments")
            call = ToolCall(text_at(item, "call_id"), text_at(item, "name"), arguments_at(item), extra)
            return AssistantTurn(calls=(call,))
        if kind == "function_call_output":
            extra = without(item, "type", "call_id", "output")
            return ToolResult(text_at(item, "call_id"), content_at(item, "output"), extra)
        if item.get("role") == "assistant":
            return replace(spoken_turn(item), extra=without(item, "role", "content"))
        return plain_message(item)

    def append(self, messages: list[Message], item: Json) -> None:
        message, last = self.read_item(item), messages[-1] if messages else None
        if isinstance(last, AssistantTurn) and last.written and (both := _joined(last, message)):
            both = replace(both, written=None)
            messages[-1] = self.as_written(both, [*last.written.items, item], continues=continues_turn(last))
        else:
            messages.append(self.as_written(message, [item], continues=_goes_on(last, item)))

    def write_message(self, message: Message, position: int) -> list[Json]:
        if isinstance(message, AssistantTurn):
            return list(_turn_items(message, position))
        if isinstance(message, ToolResult):
            result = {"type": "function_call_output", "call_id": message.call_id, "output": message.content}
            return [result | (message.extra or {})]
        return [plain_item(message)]


RESPONSES_FORM = ResponsesForm()


def _flat_tool(tool: Json) -> Json:
    return {"type": "function", **tool["function"]} if isinstance(tool.get("function"), dict) else tool


def _nested_tool(tool: Json) -> Json:
    is_flat = tool.get("type") == "function" and "function" not in tool
    return {"type": "function", "function": without(tool, "type") or {}} if is_flat else tool


def _joined(turn: AssistantTurn, part: Message) -> AssistantTurn | None:
    if not isinstance(part, AssistantTurn):
        return None
    if part.calls:
        return replace(turn, calls=turn.calls + part.calls)
    if part.reasoning is None and part.text is not None and turn.text is None and not turn.calls:
        return None if turn.field == "inline" else replace(turn, text=part.text, extra=part.extra)
    return None


def _goes_on(last: Message | None, item: Json) -> bool:
    """Custom and built-in tools have items of their own, which belong to the turn that they follow."""
    kind = str(item.get("type"))
    if kind.endswith("_output"):
        return kind != "function_call_output"
    after_a_call = isinstance(last, OpaqueItem) and str(last.item.get("type")).endswith("_call")
    speaks = kind.endswith("_call") or (item.get("role") == "assistant" and bool(item.get("content")))
    return speaks and (after_a_call or isinstance(last, AssistantTurn))


def _turn_items(turn: AssistantTurn, position: int) -> Iterator[Json]:
    text = turn.text
    if turn.reasoning is not None and turn.field == "inline":
        text = with_inline_reasoning(turn, "output_text")
    elif turn.reasoning is not None or turn.reasoning_extra:
        # vLLM requires an id and a summary on a reasoning item, but reads only its content.
        item: Json = {"type": "reasoning", "id": f"rs_{position}", "summary": []}
        if turn.reasoning is not None:
            item["content"] = [{"type": "reasoning_text", "text": turn.reasoning}]
        yield item | (turn.reasoning_extra or {})
    if text:
        yield {"role": "assistant", "content": text} | (turn.extra or {})
    for call in turn.calls:
        item = {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        yield item | (call.extra or {})
