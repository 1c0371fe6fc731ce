"""Ollama's native replies and LangChain's messages, as Chat Completions."""

import json

from swarm.wire.documents import Json, member, objects

NOT_KEPT = "[not kept by LangChain]"


def is_ollama(value: Json) -> bool:
    has_output = isinstance(value.get("message"), dict) or isinstance(value.get("response"), str)
    return has_output and isinstance(value.get("done"), bool)


def from_ollama(line: Json) -> Json:
    """A line of `/api/chat` or `/api/generate`, as a chunk."""
    delta = member(line, "message") or {"content": line.get("response"), "thinking": line.get("thinking")}
    finish_reason = (line.get("done_reason") or "stop") if line["done"] else None
    usage = {"prompt_tokens": line.get("prompt_eval_count"), "completion_tokens": line.get("eval_count")}
    choice = {"delta": delta | {"role": "assistant"}, "finish_reason": finish_reason}
    return {"choices": [choice], "model": line.get("model"), "usage": usage if line["done"] else None}


def is_langchain(value: Json) -> bool:
    return {"content", "additional_kwargs", "response_metadata"} <= value.keys() and "tool_calls" in value


def from_langchain(message: Json) -> Json:
    """An `AIMessage` or an `AIMessageChunk`, as a chunk."""
    about, usage = member(message, "response_metadata"), member(message, "usage_metadata")
    finish_reason = about.get("finish_reason") or about.get("done_reason") or about.get("stop_reason")
    pieces = objects(message.get("tool_call_chunks"))
    calls = pieces or objects(message["tool_calls"]) + objects(message.get("invalid_tool_calls"))
    was_billed = member(usage, "output_token_details").get("reasoning")
    reasoning = member(message, "additional_kwargs").get("reasoning_content") or (NOT_KEPT if was_billed else None)
    # A stream's chunks have no role, but its first one is blank.
    opens = "tool_call_chunks" not in message or not (message["content"] or calls or reasoning or finish_reason)
    delta = {
        "role": "assistant" if opens and not message.get("chunk_position") else None,
        "content": message["content"],
        "reasoning_content": reasoning,
        "tool_calls": [_call(call, position) for position, call in enumerate(calls)],
    }
    return {
        "object": "chat.completion.chunk",
        "id": message.get("id"),
        "choices": [{"delta": delta, "finish_reason": finish_reason}],
        "model": about.get("model_name") or about.get("model"),
    }


def _call(call: Json, position: int) -> Json:
    given = call.get("args")
    function = {"name": call.get("name"), "arguments": json.dumps(given) if isinstance(given, dict) else given}
    return {"index": call.get("index", position), "id": call.get("id"), "function": function}
