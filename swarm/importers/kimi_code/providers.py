"""How kimi-code's Messages and Responses requests differ from those that `replay_formats` writes."""

from replay_formats.conversation import Json

_CACHED = {"cache_control": {"type": "ephemeral"}}


def in_anthropic_provider_form(body: Json, session_id: str | None, thinking_keep: str | None) -> Json:
    messages: list[Json] = []
    for message in body["messages"]:
        content = list(map(_block, _blocks(message["content"])))
        if messages and messages[-1]["role"] == message["role"] == "user":
            messages[-1]["content"] += content
        else:
            messages.append(message | {"content": content})
    for last in messages[-1:]:
        last["content"] = _with_cache_mark(last["content"])
    shaped = body | {"system": _with_cache_mark(_blocks(body.get("system", ""))), "messages": messages}
    if "tools" in body:
        shaped["tools"] = _with_cache_mark(body["tools"])
    if session_id:
        shaped["metadata"] = {"user_id": session_id}
    if "output_config" in body:
        shaped["thinking"] = {"type": "adaptive", "display": "summarized"}
    if thinking_keep == "all":
        shaped["context_management"] = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}
    return shaped


def _blocks(content: str | list[Json]) -> list[Json]:
    return content if isinstance(content, list) else [{"type": "text", "text": content}] if content else []


def _block(block: Json) -> Json:
    return block | {"content": _blocks(block["content"])} if block["type"] == "tool_result" else block


def _with_cache_mark(parts: list[Json]) -> list[Json]:
    return parts[:-1] + [last if last.get("type") == "thinking" else last | _CACHED for last in parts[-1:]]


def in_responses_provider_form(body: Json) -> Json:
    """`body` starts with its system message."""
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
