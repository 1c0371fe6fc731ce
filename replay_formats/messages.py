"""The body of an Anthropic Messages request. The results of a turn's calls are blocks of the next user message."""

import json
from itertools import takewhile

from msgspec.structs import replace

from replay_formats.chat import with_inline_reasoning
from replay_formats.conversation import (
    AssistantTurn,
    Content,
    Conversation,
    Json,
    Message,
    SystemMessage,
    ToolCall,
    ToolResult,
    UserMessage,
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

_OWN_KEYS = frozenset({"system", "stop_sequences", "output_config", "anthropic_version"})
_OWN_BLOCKS = ("tool_use", "tool_result", "redacted_thinking")


class MessagesForm(BodyForm):
    name = "messages"
    history_key = "messages"
    system_key = "system"
    option_keys = SHARED_OPTIONS | {"max_tokens": "max_tokens"}

    def claims(self, body: Json) -> bool:
        """A body with none of this API's own parts is a Chat Completions body too, and is left to that form."""
        blocks = (block for item in self.items(body) for block in _objects(item.get("content")))
        return self.history_key in body and (
            not _OWN_KEYS.isdisjoint(body)
            or any("input_schema" in tool for tool in _objects(body.get("tools")))
            or any(block.get("type") in _OWN_BLOCKS or "signature" in block for block in blocks)
        )

    def fields(self, history: Conversation, replay: ReplayFormat, options: RequestOptions) -> Json:
        opening = list(takewhile(_is_own_system_prompt, history))
        prompts = [message.content for message in opening if isinstance(message, SystemMessage)]
        choice, schema = options.tool_choice, options.response_schema
        output = {
            "effort": None if options.effort in ("on", "off") else options.effort,
            "format": schema and {"type": "json_schema", "schema": schema},
        }
        system_blocks = [block for text in prompts for block in as_blocks(text)]
        return {
            "system": prompts[0] if len(prompts) == 1 else system_blocks or None,
            "messages": self.write_history(history[len(opening) :]),
            "tools": [_own_tool(tool) for tool in options.tools] or None,
            "tool_choice": choice and {"type": "any" if choice == "required" else choice},
            "max_tokens": options.max_tokens,
            "thinking": {"type": "disabled"} if options.effort == "off" else None,
            "output_config": {key: value for key, value in output.items() if value} or None,
            "prompt_cache_key": None,
        }

    def read_options(self, rest: Json) -> RequestOptions:
        options = super().read_options(rest)
        return replace(options, tools=[_function_tool(tool) for tool in options.tools])

    def with_instruction(self, body: Json, text: str) -> Json:
        return body | {"system": [*as_blocks(body.get("system")), *as_blocks(text)]}

    def read_item(self, item: Json) -> Message:
        if item.get("role") != "assistant":
            return plain_message(item)
        extra = without(item, "role", "content")
        if not isinstance(item.get("content"), list):
            return replace(spoken_turn(item), extra=extra)
        blocks = objects_at(item, "content")
        thoughts = [block for block in blocks if block.get("type") == "thinking"]
        return AssistantTurn(
            reasoning="".join(text_at(block, "thinking") for block in thoughts) if thoughts else None,
            reasoning_extra=without(thoughts[0], "type", "thinking") if thoughts else None,
            text=[block for block in blocks if block.get("type") not in ("thinking", "tool_use")] or None,
            calls=tuple(_read_call(block) for block in blocks if block.get("type") == "tool_use"),
            extra=extra,
        )

    def append(self, messages: list[Message], item: Json) -> None:
        blocks = _objects(item.get("content"))
        if item.get("role") != "user" or all(block.get("type") != "tool_result" for block in blocks):
            return super().append(messages, item)
        messages += [
            self.as_written(_read_user_block(block), [item | {"content": [block]}], continues=position > 0)
            for position, block in enumerate(objects_at(item, "content"))
        ]
        return None

    def write_message(self, message: Message, position: int) -> list[Json]:
        if isinstance(message, ToolResult):
            block = {"type": "tool_result", "tool_use_id": message.call_id, "content": message.content}
            return [{"role": "user", "content": [block | (message.extra or {})]}]
        if isinstance(message, AssistantTurn):
            return [{"role": "assistant", "content": _turn_blocks(message) or ""} | (message.extra or {})]
        return [plain_item(message)]

    def write_history(self, conversation: Conversation) -> list[Json]:
        items: list[Json] = []
        after_a_result = False
        for message, (item,) in self.written_messages(conversation):
            is_new = message.written is None or message.written.api != self.name
            joins = after_a_result and isinstance(message, ToolResult) if is_new else continues_turn(message)
            if joins and items and items[-1].get("role") == "user":
                items[-1] = items[-1] | {"content": [*as_blocks(items[-1]["content"]), *as_blocks(item["content"])]}
            else:
                items.append(item)
            after_a_result = isinstance(message, ToolResult)
        return items


MESSAGES_FORM = MessagesForm()


def _is_own_system_prompt(message: Message) -> bool:
    """One that was read from among the messages stays there."""
    return isinstance(message, SystemMessage) and not (message.written and message.written.api == MESSAGES_FORM.name)


def _objects(value: object) -> list[Json]:
    return [part for part in value if isinstance(part, dict)] if isinstance(value, list) else []


def as_blocks(content: Content | None) -> list[Json]:
    return content if isinstance(content, list) else [{"type": "text", "text": content}] if content else []


def _read_call(block: Json) -> ToolCall:
    extra = without(block, "type", "id", "name", "input")
    return ToolCall(text_at(block, "id"), text_at(block, "name"), arguments_at(block, "input"), extra)


def _read_user_block(block: Json) -> Message:
    if block.get("type") != "tool_result":
        return UserMessage([block])
    return ToolResult(
        text_at(block, "tool_use_id"), content_at(block), without(block, "type", "tool_use_id", "content")
    )


def _turn_blocks(turn: AssistantTurn) -> list[Json]:
    blocks = as_blocks(turn.text)
    if turn.reasoning is not None and turn.field == "inline":
        blocks = as_blocks(with_inline_reasoning(turn, "text"))
    elif turn.reasoning is not None:
        thought = {"type": "thinking", "thinking": turn.reasoning, "signature": ""}
        blocks = [thought | (turn.reasoning_extra or {}), *blocks]
    calls = (
        {"type": "tool_use", "id": call.id, "name": call.name, "input": _input(call.arguments)} | (call.extra or {})
        for call in turn.calls
    )
    return [*blocks, *calls]


def _input(arguments: str) -> Json:
    """This API has no way to replay arguments that are not an object."""
    try:
        parsed = json.loads(arguments)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _own_tool(tool: Json) -> Json:
    if not isinstance(function := tool.get("function"), dict):
        return tool
    return (without(function, "parameters") or {}) | {"input_schema": function.get("parameters", {"type": "object"})}


def _function_tool(tool: Json) -> Json:
    if "input_schema" not in tool:
        return tool
    return {
        "type": "function",
        "function": (without(tool, "input_schema") or {}) | {"parameters": tool["input_schema"]},
    }
