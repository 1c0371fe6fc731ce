"""Sound replies on the three APIs, written without the product's code. Each function gives a body and its events."""

import json

MODEL = "test/kimi-k2"


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def chat_reply(output, reasoning_field="reasoning", prompt_tokens=9, token_ids=None):
    envelope = {"id": "r1", "created": 1, "model": MODEL}
    usage = {"prompt_tokens": prompt_tokens}
    calls = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in output.calls]
    message = {"role": "assistant", reasoning_field: output.reasoning, "content": output.text, "tool_calls": calls}
    ending = {"index": 0, "finish_reason": output.finish or ("tool_calls" if calls else "stop")}
    ending |= {"token_ids": token_ids} if token_ids else {}
    whole = envelope | {"object": "chat.completion", "choices": [ending | {"message": message}], "usage": usage}

    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{key: message[key]} for key in (reasoning_field, "content") if message[key]]
    for index, (call_id, name, arguments) in enumerate(output.calls):
        opening = {"index": index, "id": call_id, "type": "function", "function": {"name": name, "arguments": ""}}
        pieces = [{"index": index, "function": {"arguments": piece}} for piece in halves(arguments)]
        deltas += [{"tool_calls": [part]} for part in (opening, *pieces)]
    choices = [*({"index": 0, "delta": delta, "finish_reason": None} for delta in deltas), ending | {"delta": {}}]
    envelope["object"] = "chat.completion.chunk"
    chunks = [envelope | {"choices": [choice]} for choice in choices]
    return whole, [*chunks, envelope | {"choices": [], "usage": usage}]


def responses_reply(output):
    items, events = [], []

    def add(item, emptied, *inner):
        place = {"output_index": len(items)}
        item = item | {"id": f"item_{len(items)}", "status": "completed"}
        items.append(item)
        events.append({"type": "response.output_item.added", **place, "item": item | emptied})
        events.extend(event | place | {"item_id": item["id"]} for event in inner)
        events.append({"type": "response.output_item.done", **place, "item": dict(item)})

    if output.reasoning:
        thought = {"type": "reasoning_text", "text": output.reasoning}
        delta = {"type": "response.reasoning_text.delta", "content_index": 0, "delta": output.reasoning}
        add({"type": "reasoning", "summary": [], "content": [thought]}, {"content": []}, delta)
    if output.text:
        part = {"type": "output_text", "text": output.text, "annotations": []}
        add(
            {"type": "message", "role": "assistant", "content": [part]},
            {"content": []},
            {"type": "response.content_part.added", "content_index": 0, "part": part | {"text": ""}},
            {"type": "response.output_text.delta", "content_index": 0, "delta": output.text},
            {"type": "response.output_text.done", "content_index": 0, "text": output.text},
        )
    for call_id, name, arguments in output.calls:
        add(
            {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments},
            {"arguments": ""},
            *({"type": "response.function_call_arguments.delta", "delta": piece} for piece in halves(arguments)),
            {"type": "response.function_call_arguments.done", "arguments": arguments},
        )
    envelope = {"id": "resp_1", "object": "response", "created_at": 1, "model": MODEL}
    whole = envelope | {"status": "completed", "output": items}
    first = {"type": "response.created", "response": envelope | {"status": "in_progress", "output": []}}
    events = [first, *events, {"type": "response.completed", "response": whole}]
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]


def messages_reply(output):
    blocks, events = [], []

    def add(block, emptied, *deltas):
        place = {"index": len(blocks)}
        blocks.append(block)
        events.append({"type": "content_block_start", **place, "content_block": block | emptied})
        events.extend({"type": "content_block_delta", **place, "delta": delta} for delta in deltas)
        events.append({"type": "content_block_stop", **place})

    if output.reasoning:
        thought = {"type": "thinking", "thinking": output.reasoning, "signature": ""}
        add(thought, {"thinking": ""}, {"type": "thinking_delta", "thinking": output.reasoning})
    if output.text:
        add({"type": "text", "text": output.text}, {"text": ""}, {"type": "text_delta", "text": output.text})
    for call_id, name, arguments in output.calls:
        pieces = ({"type": "input_json_delta", "partial_json": piece} for piece in halves(arguments))
        add({"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)}, {"input": {}}, *pieces)
    envelope = {"id": "msg_1", "type": "message", "role": "assistant", "model": MODEL}
    envelope["usage"] = {"input_tokens": 9, "output_tokens": 1}
    ending = {"stop_reason": "tool_use" if output.calls else "end_turn", "stop_sequence": None}
    return envelope | ending | {"content": blocks}, [
        {"type": "message_start", "message": envelope | {"content": [], "stop_reason": None}},
        *events,
        {"type": "message_delta", "delta": dict(ending), "usage": {"output_tokens": 1}},
        {"type": "message_stop"},
    ]


def as_stream(events):
    """An event is named after its type, unless it holds `unnamed`. Chat Completions has no names, and an end mark."""
    lines = []
    for event in events:
        name = f"event: {event['type']}\n" if "type" in event and not event.pop("unnamed", False) else ""
        lines.append(f"{name}data: {json.dumps(event)}\n\n")
    return "".join([*lines, "data: [DONE]\n\n" if "choices" in events[-1] else ""]).encode()
