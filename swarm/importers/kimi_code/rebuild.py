"""Rebuild a request that kimi-code sent. Its records hold the history as received, not as sent."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from replay_formats import (
    AssistantTurn,
    Message,
    ReasoningField,
    ReplayFormat,
    RequestOptions,
    SystemMessage,
    ToolCall,
    ToolResult,
    UserMessage,
)
from replay_formats.conversation import Json
from replay_formats.messages import as_blocks
from swarm.importers.kimi_code.records import LoopEvent, Origin, Part, Record, Result, StoredMessage
from swarm.wire import Exchange, RequestTerms
from swarm.wire.apis import CHAT, MESSAGES, RESPONSES, AgentApi

# What a failed attempt left in the history is in the records, so the format need not know the version.
_FORMAT = ReplayFormat(ids="sanitised", normalise=True)
_PROVIDERS: dict[str, AgentApi] = {"openai": CHAT, "openai_responses": RESPONSES, "anthropic": MESSAGES}
_TIMED_TOOLS = frozenset({"Agent", "AgentSwarm", "Bash", "FetchURL", "Glob", "Grep", "WebSearch"})
# The CLI makes up these two messages without recording them, so their wording here is ours.
_AFTER_COMPACTION = "<system-reminder>\nThe history was compacted. Go on with the work.\n</system-reminder>"
_NO_RESULT = "The call was interrupted, and has no result."
_CACHED = {"cache_control": {"type": "ephemeral"}}


@dataclass
class _Entry:
    """A message, with the results of its calls."""

    role: str
    origin: Origin = field(default_factory=Origin)
    parts: list[Part] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)

    @property
    def is_typed_by_user(self) -> bool:
        return self.role == "user" and (self.origin.kind == "user" or self.origin.trigger == "user-slash")


def rebuild_request(records: Iterable[Record], number: int, session_id: str | None) -> Exchange | None:
    """The agent's request of that number. None for a compaction, or a protocol that swarm does not speak."""
    history = _History()
    for record in records:
        history.apply(record)
        if record.type == "llm.request" and (number := number - 1) < 0:
            if record.kind == "compaction" or record.provider not in _PROVIDERS:
                return None
            api = _PROVIDERS[record.provider]
            system = history.system_prompt if record.system_prompt is None else record.system_prompt
            options = _options(record, history.tools.get(record.tools_hash), session_id)
            body = api.build_body([SystemMessage(system), *history.messages()], _FORMAT, options)
            if api is MESSAGES:
                body = _in_anthropic_provider_form(body, session_id, record.thinking_keep)
            elif api is RESPONSES:
                body = _in_responses_provider_form(body)
            return Exchange(api=api.name, request=msgspec.json.encode(body))
    return None


def request_terms(request: Record, snapshot: msgspec.Raw | None) -> RequestTerms | None:
    """What a request asked for. The records name its limit and tools alike for every provider type."""
    tools = None if request.tool_select else snapshot
    return CHAT.read_terms(msgspec.json.encode({"max_tokens": request.max_tokens, "tools": tools}))


def _options(request: Record, snapshot: msgspec.Raw | None, session_id: str | None) -> RequestOptions:
    try:
        tools = msgspec.json.decode(snapshot or b"[]", type=list[dict[str, Any]])
    except (ValueError, RecursionError):
        tools = []
    return RequestOptions(
        model=request.model,
        tools=[{"type": "function", "function": tool} for tool in tools],
        max_tokens=request.max_tokens,
        effort=None if request.thinking_effort in ("on", "off") else request.thinking_effort,
        temperature=request.temperature,
        top_p=request.top_p,
        cache_key=session_id,
    )


class _History:
    def __init__(self) -> None:
        self.entries: list[_Entry] = []
        self.turn = _Entry("assistant")
        self.system_prompt = ""
        self.tools: dict[str, msgspec.Raw] = {}
        self.summary_end: int | None = None
        """Where the last compaction's summary ends, until the next request."""

    def apply(self, record: Record) -> None:
        if record.type == "context.append_loop_event":
            self._loop_event(record.event)
        elif record.type == "context.append_message" and isinstance(record.message, StoredMessage):
            self._append(record.message)
        elif record.type in ("profile.bind", "config.update") and record.system_prompt is not None:
            self.system_prompt = record.system_prompt
        elif record.type == "llm.tools_snapshot":
            self.tools[record.hash] = record.tools
        elif record.type == "llm.request" and record.kind != "compaction":
            self._restore_reminder(record.message_count)
        else:
            self._cut(record)

    def messages(self) -> list[Message]:
        messages: list[Message] = []
        mergeable = False
        for entry in self.entries:
            if entry.role == "assistant":
                added = _assistant_messages(entry)
                mergeable = mergeable and not added
                messages += added
            elif content := _content(entry.parts):
                is_prompt = entry.role == "user" and entry.origin.kind == "user" and isinstance(content, str)
                if is_prompt and mergeable and isinstance(last := messages[-1], UserMessage):
                    messages[-1] = UserMessage(f"{last.content}\n\n{content}")
                else:
                    messages.append(SystemMessage(content) if entry.role == "system" else UserMessage(content))
                mergeable = is_prompt
        return messages

    def _loop_event(self, event: LoopEvent) -> None:
        if event.type == "step.begin":
            self.turn = _Entry("assistant")
            self.entries.append(self.turn)
        elif event.type == "content.part":
            self.turn.parts.append(event.part)
        elif event.type == "tool.call":
            arguments = msgspec.json.encode({} if event.args is None else event.args).decode()
            self.turn.calls.append(ToolCall(event.tool_call_id, event.name, arguments))
        elif event.type == "tool.result":
            self.turn.results.setdefault(event.tool_call_id, event.result)

    def _append(self, message: StoredMessage) -> None:
        if message.role == "tool":
            self.turn.results.setdefault(message.tool_call_id, Result(message.content))
            return
        calls = [ToolCall(call.id, call.name, call.arguments or "{}") for call in message.tool_calls]
        self.entries.append(_Entry(message.role, message.origin or Origin(), message.content, calls))
        if message.role == "assistant":
            self.turn = self.entries[-1]

    def _cut(self, record: Record) -> None:
        if record.type == "context.clear":
            self.entries = []
        elif record.type == "context.apply_compaction":
            summary = Part("text", record.context_summary or str(record.summary))
            kept = [entry for entry in self.entries if entry.is_typed_by_user]
            self.entries = [*kept, _Entry("user", Origin("compaction_summary"), [summary])]
            self.summary_end = len(self.entries)
        elif record.type == "context.undo":
            prompts = [index for index, entry in enumerate(self.entries) if entry.is_typed_by_user]
            if 0 < record.count <= len(prompts):
                del self.entries[prompts[-record.count] :]
        elif record.type == "swarm_mode.exit" and self.entries and self.entries[-1].origin.variant == "swarm_mode":
            self.entries.pop()

    def _restore_reminder(self, message_count: int) -> None:
        """From 0.42 a reminder follows the summary. It shows only in the next request's count of messages."""
        if self.summary_end is not None and len(self.messages()) < message_count:
            self.entries.insert(
                self.summary_end, _Entry("user", Origin("injection"), [Part("text", _AFTER_COMPACTION)])
            )
        self.summary_end = None


def _assistant_messages(entry: _Entry) -> list[Message]:
    thoughts = [part for part in entry.parts if part.type == "think"]
    reasoning, text = "".join(part.think for part in thoughts), _content(entry.parts)
    if not (entry.calls or text or reasoning.strip()):
        return []
    # Old versions do not record the field. Every vLLM that we know sends `reasoning`.
    keys = {part.reasoning_key for part in thoughts}
    field: ReasoningField = "reasoning_content" if "reasoning_content" in keys else "reasoning"
    if keys == {"reasoning", "reasoning_content"}:
        field, reasoning = "both", "".join(part.think for part in thoughts if part.reasoning_key == "reasoning")
    turn = AssistantTurn(reasoning=reasoning if thoughts else None, field=field, text=text, calls=tuple(entry.calls))
    if signature := next((part.encrypted for part in thoughts if part.encrypted), None):
        turn = msgspec.structs.replace(turn, reasoning_extra={"signature": signature})
    return [turn, *(ToolResult(call.id, _render(call.name, entry.results.get(call.id))) for call in entry.calls)]


def _texts(parts: Iterable[Part]) -> list[str]:
    texts = (part.text if part.type == "text" else f"[{part.type} left out]" for part in parts if part.type != "think")
    return [text for text in texts if text.strip()]


def _content(parts: Iterable[Part]) -> str | list[Any]:
    texts = _texts(parts)
    return [{"type": "text", "text": text} for text in texts] if len(texts) > 1 else "".join(texts)


def _render(tool: str, result: Result | None) -> str:
    """A result inside the status lines that the CLI adds when it sends one."""
    result = result or Result(_NO_RESULT, is_error=True)
    text = result.output if isinstance(result.output, str) else "\n".join(_texts(result.output))
    empty = "Tool output is empty."
    if result.is_error:
        failed = "ERROR: Tool execution failed."
        text = f"<system>{failed}</system>\n{text}" if text else f"<system>{failed} {empty}</system>"
    elif text.strip() in ("", empty):
        text = f"<system>{empty}</system>"
    if result.duration_ms is not None and (tool in _TIMED_TOOLS or tool.startswith("mcp__")):
        text = f"Wall time: {result.duration_ms / 1000:.3f} seconds\n{text}"
    return f"{text}\n{result.note}" if result.note else text


def _in_anthropic_provider_form(body: Json, session_id: str | None, thinking_keep: str | None) -> Json:
    """How kimi-code's request differs from the one that `replay_formats` writes."""
    messages: list[Json] = []
    for message in body["messages"]:
        content = list(map(_block, as_blocks(message["content"])))
        if messages and messages[-1]["role"] == message["role"] == "user":
            messages[-1]["content"] += content
        else:
            messages.append(message | {"content": content})
    for last in messages[-1:]:
        last["content"] = _with_cache_mark(last["content"])
    shaped = body | {"system": _with_cache_mark(as_blocks(body.get("system", ""))), "messages": messages}
    if "tools" in body:
        shaped["tools"] = _with_cache_mark(body["tools"])
    if session_id:
        shaped["metadata"] = {"user_id": session_id}
    if "output_config" in body:
        shaped["thinking"] = {"type": "adaptive", "display": "summarized"}
    if thinking_keep == "all":
        shaped["context_management"] = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}
    return shaped


def _block(block: Json) -> Json:
    return block | {"content": as_blocks(block["content"])} if block["type"] == "tool_result" else block


def _with_cache_mark(parts: list[Json]) -> list[Json]:
    return parts[:-1] + [last if last.get("type") == "thinking" else last | _CACHED for last in parts[-1:]]


def _in_responses_provider_form(body: Json) -> Json:
    """The same for a Responses request, which starts with its system message."""
    system, *items = body["input"]
    shaped = body | {"instructions": system["content"], "input": list(map(_item, items)), "store": False}
    if "tools" in body:
        shaped["tools"] = [tool | {"strict": False} for tool in body["tools"]]
    if "reasoning" in body:
        shaped |= {"reasoning": body["reasoning"] | {"summary": "auto"}, "include": ["reasoning.encrypted_content"]}
    return shaped


def _item(item: Json) -> Json:
    if item.get("type") == "reasoning":
        # It reads and replays only a reasoning item's summary.
        return {"type": "reasoning", "summary": _parts(item["content"], {"type": "summary_text"})}
    if "output" in item:
        return item | {"output": _parts(item["output"], {"type": "input_text"})}
    if "role" in item:
        kind: Json = (
            {"type": "output_text", "annotations": []} if item["role"] == "assistant" else {"type": "input_text"}
        )
        return item | {"type": "message", "content": _parts(item["content"], kind)}
    return item


def _parts(content: str | list[Json], kind: Json) -> list[Json]:
    return [part | kind for part in ([{"text": content}] if isinstance(content, str) else content)]
