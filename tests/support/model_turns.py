"""A Qwen-like server on all three APIs, and the makers' SDKs as its clients. It shares no code with the proxy."""

import json
import ssl
from dataclasses import dataclass, field
from itertools import count

import anthropic
import openai

from tests.support.server import Answer, json_answer

MODEL = "local-model"
APIS = ("chat", "responses", "messages")
ROUTES = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
TOOLS = {
    "read_file": {
        "type": "object",
        "properties": {"path": {"$ref": "#/$defs/path"}, "lines": {"type": "integer", "minimum": 1}},
        "required": ["path"],
        "$defs": {"path": {"type": "string", "pattern": "^[^/]"}},
    },
    "delete_file": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
    "send_message": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
}
TOKENS = 10
_NUMBERS = count()
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@dataclass
class Turn:
    """One reply. `calls` are names with arguments, and `finish` is in the words of Chat Completions."""

    reasoning: str = ""
    text: str = ""
    calls: tuple = ()
    finish: str | None = None
    without: tuple = ()
    """Keys that its calls lack."""
    is_cut: bool = False

    @property
    def ending(self):
        return self.finish or ("tool_calls" if self.calls else "stop")

    def answer(self, api, stream, pause=0):
        """With `pause`, each event is a chunk of its own."""
        whole, events = _WRITERS[api](self, next(_NUMBERS))
        if not stream:
            answer = json_answer(whole)
            return Answer([answer.chunks[0][:-20]], headers=answer.headers, ending="reset") if self.is_cut else answer
        chunks = [_framed(event) for event in events] + ([b"data: [DONE]\n\n"] if api == "chat" else [])
        chunks = chunks[: -_CLOSING_EVENTS[api]] if self.is_cut else chunks
        paced = [part for chunk in chunks for part in (chunk, pause)] if pause else chunks
        return Answer(paced, ending="reset" if self.is_cut else "clean")


_CLOSING_EVENTS = {"chat": 3, "responses": 4, "messages": 3}


def _framed(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, separators=(',', ':'))}\n\n".encode()


def _pieces(words):
    size = max(5, len(words) // 100)
    return [words[at : at + size] for at in range(0, len(words), size)]


def _without(call, turn):
    return {key: value for key, value in call.items() if key not in turn.without}


def _chat(turn, number):
    head = {"id": f"chatcmpl-{number}", "created": 1, "model": MODEL}
    usage = {"prompt_tokens": 30, "completion_tokens": TOKENS, "total_tokens": 30 + TOKENS}
    deltas, calls = [{"role": "assistant", "content": ""}], []
    deltas += [{"reasoning_content": piece} for piece in _pieces(turn.reasoning)]
    deltas += [{"content": piece} for piece in _pieces(turn.text)]
    for index, (name, arguments) in enumerate(turn.calls):
        call = {"id": f"call_{number}_{index}", "type": "function", "function": {"name": name, "arguments": arguments}}
        calls.append(_without(call, turn))
        parts = [call | {"function": {"name": name, "arguments": ""}}]
        parts += [{"function": {"arguments": piece}} for piece in _pieces(arguments)]
        deltas += [{"tool_calls": [_without(part | {"index": index}, turn)]} for part in parts]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": turn.ending})
    chunk = head | {"object": "chat.completion.chunk"}
    message = {"role": "assistant", "content": turn.text or None, "reasoning_content": turn.reasoning or None}
    choice = {"index": 0, "message": message | {"tool_calls": calls}, "finish_reason": turn.ending}
    return head | {"object": "chat.completion", "choices": [choice], "usage": usage}, [
        *(chunk | {"choices": [each]} for each in choices),
        chunk | {"choices": [], "usage": usage},
    ]


def _responses(turn, number):
    items, events = [], []

    def add(item, emptied, kind, key, words, part=None):
        place = {"output_index": len(items), "item_id": item["id"]} | ({"content_index": 0} if part else {})
        frame = "reasoning_part" if kind == "reasoning_text" else "content_part"
        events.append({"type": "response.output_item.added", "output_index": len(items), "item": item | emptied})
        events.extend([{"type": f"response.{frame}.added", **place, "part": part | {"text": ""}}] if part else [])
        events.extend({"type": f"response.{kind}.delta", **place, "delta": piece} for piece in _pieces(words))
        events.append({"type": f"response.{kind}.done", **place, key: words})
        events.extend([{"type": f"response.{frame}.done", **place, "part": part}] if part else [])
        events.append({"type": "response.output_item.done", "output_index": len(items), "item": item})
        items.append(item)

    if turn.reasoning:
        part = {"type": "reasoning_text", "text": turn.reasoning}
        item = {"type": "reasoning", "id": "rs_0", "summary": [], "content": [part]}
        add(item, {"content": []}, "reasoning_text", "text", turn.reasoning, part)
    if turn.text:
        part = {"type": "output_text", "text": turn.text, "annotations": []}
        item = {"type": "message", "id": "msg_0", "role": "assistant", "status": "completed", "content": [part]}
        add(item, {"content": []}, "output_text", "text", turn.text, part)
    for index, (name, arguments) in enumerate(turn.calls):
        item = {"type": "function_call", "id": f"fc_{index}", "name": name, "arguments": arguments}
        item |= {} if "id" in turn.without else {"call_id": f"call_{number}_{index}"}
        add(item, {"arguments": ""}, "function_call_arguments", "arguments", arguments)
    head = {"id": f"resp_{number}", "object": "response", "model": MODEL, "created_at": 1}
    status = "incomplete" if turn.ending == "length" else "completed"
    whole = head | {"status": status, "output": items, "usage": {"input_tokens": 30, "output_tokens": TOKENS}}
    created = {"type": "response.created", "response": head | {"status": "in_progress", "output": []}}
    events = [created, *events, {"type": f"response.{status}", "response": whole}]
    return whole, [event | {"sequence_number": at} for at, event in enumerate(events)]


def _messages(turn, number):
    blocks, events = [], []

    def add(block, emptied, kind, key, words):
        index = len(blocks)
        events.append({"type": "content_block_start", "index": index, "content_block": block | emptied})
        deltas = ({"type": kind, key: piece} for piece in _pieces(words))
        events.extend({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        events.append({"type": "content_block_stop", "index": index})
        blocks.append(block)

    if turn.reasoning:
        block = {"type": "thinking", "thinking": turn.reasoning, "signature": "c2ln"}
        add(block, {"thinking": ""}, "thinking_delta", "thinking", turn.reasoning)
    if turn.text:
        add({"type": "text", "text": turn.text}, {"text": ""}, "text_delta", "text", turn.text)
    for index, (name, arguments) in enumerate(turn.calls):
        block = {"type": "tool_use", "name": name, "input": _loaded(arguments)}
        block |= {} if "id" in turn.without else {"id": f"call_{number}_{index}"}
        add(block, {"input": {}}, "input_json_delta", "partial_json", arguments)
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": MODEL}
    ending = {"stop_reason": {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}[turn.ending]}
    usage = {"input_tokens": 30, "output_tokens": TOKENS}
    return head | ending | {"content": blocks, "usage": usage}, [
        {"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 0}}},
        *events,
        {"type": "message_delta", "delta": ending, "usage": usage},
        {"type": "message_stop"},
    ]


def _loaded(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


_WRITERS = {"chat": _chat, "responses": _responses, "messages": _messages}


@dataclass
class Played:
    bodies: list = field(default_factory=list)
    answers: list = field(default_factory=list)

    @property
    def first_bytes(self):
        return b"".join(chunk for chunk in self.answers[0].chunks if isinstance(chunk, bytes))


def play(server, api, *turns, pause=0):
    """Serve these in turn, streamed if the request says so. The last one repeats."""
    played = Played()

    def respond(body):
        turn = turns[min(len(played.bodies), len(turns) - 1)]
        played.bodies.append(body)
        played.answers.append(turn if isinstance(turn, Answer) else turn.answer(api, body.get("stream"), pause))
        return played.answers[-1]

    server.routes[ROUTES[api]] = respond
    return played


def request_for(api, task="Read a.py.", made=None, result="Done.", tools=TOOLS, **fields):
    """`made` is a call, with a name and arguments, whose result ends the history."""
    history = [{"role": "user", "content": task}]
    name, arguments = made or ("", "{}")
    if api == "messages":
        use = {"type": "tool_use", "id": "made", "name": name, "input": json.loads(arguments)}
        answer = {"type": "tool_result", "tool_use_id": "made", "content": result}
        turns = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]
        declared = [{"name": tool, "input_schema": schema} for tool, schema in tools.items()]
        own = {"max_tokens": 999}
    elif api == "responses":
        call = {"type": "function_call", "call_id": "made", "name": name, "arguments": arguments}
        turns = [call, {"type": "function_call_output", "call_id": "made", "output": result}]
        declared = [{"type": "function", "name": tool, "parameters": schema} for tool, schema in tools.items()]
        own = {"store": False}
    else:
        call = {"id": "made", "type": "function", "function": {"name": name, "arguments": arguments}}
        turns = [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "made", "content": result},
        ]
        declared = [{"type": "function", "function": {"name": n, "parameters": s}} for n, s in tools.items()]
        own = {}
    if api == "messages" and isinstance(fields.get("tool_choice"), str):
        fields["tool_choice"] = {"type": fields["tool_choice"].replace("required", "any")}
    key = "input" if api == "responses" else "messages"
    return (
        {"model": MODEL, key: history + (turns if made else []), **own}
        | ({"tools": declared} if tools else {})
        | fields
    )


@dataclass
class Got:
    """A reply as an SDK's own helpers put it together."""

    reasoning: str
    text: str
    calls: list
    finish: str
    tokens: int
    id: str
    call_ids: list


def _options(sdk):
    """Loading certificates would take longer than all the rest."""
    return {"api_key": "none", "max_retries": 0, "http_client": sdk.DefaultAsyncHttpxClient(verify=_NO_CERTIFICATES)}


async def ask(url, api, stream, request):
    request = dict(request)
    extra = {"extra_body": {key: request.pop(key) for key in ("include_reasoning",) if key in request}}
    if api == "messages":
        async with anthropic.AsyncAnthropic(base_url=url.removesuffix("/v1"), **_options(anthropic)) as client:
            send = client.messages
            final = await (
                _final(send.stream(**request, **extra), "message") if stream else send.create(**request, **extra)
            )
        uses = [block for block in final.content if block.type == "tool_use"]
        assert all(block.text.strip() for block in final.content if block.type == "text"), (
            "the API refuses a blank block"
        )
        return Got(
            "".join(block.thinking for block in final.content if block.type == "thinking"),
            "".join(block.text for block in final.content if block.type == "text"),
            [(use.name, use.input) for use in uses],
            {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}[final.stop_reason],
            final.usage.output_tokens,
            final.id,
            [use.id for use in uses],
        )
    async with openai.AsyncOpenAI(base_url=url, **_options(openai)) as client:
        return await (_ask_responses if api == "responses" else _ask_chat)(client, stream, request | extra)


async def _ask_chat(client, stream, request):
    if stream:
        async with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
            async for _ in events:
                pass
            final = events.current_completion_snapshot
    else:
        final = await client.chat.completions.create(**request)
    message = final.choices[0].message
    calls = message.tool_calls or ()
    assert message.role in ("assistant", None) and all(call.type == "function" for call in calls)
    return Got(
        getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None) or "",
        message.content or "",
        [(call.function.name, _loaded(call.function.arguments)) for call in calls],
        final.choices[0].finish_reason,
        final.usage.completion_tokens if final.usage else 0,
        final.id,
        [call.id for call in calls],
    )


async def _ask_responses(client, stream, request):
    if stream:
        async with client.responses.stream(**request) as manager:
            events = [event async for event in manager]
        final = events[-1].response
        assert [event.sequence_number for event in events] == list(range(len(events)))
        assert (
            "".join(event.delta for event in events if event.type == "response.output_text.delta") == final.output_text
        )
        done = [event.item.id for event in events if event.type == "response.output_item.done"]
        assert len(done) == len(set(done)) == len(final.output)
    else:
        final = await client.responses.create(**request)
    calls = [item for item in final.output if item.type == "function_call"]
    return Got(
        "".join(part.text for item in final.output if item.type == "reasoning" for part in item.content),
        final.output_text,
        [(call.name, _loaded(call.arguments)) for call in calls],
        "length" if final.status == "incomplete" else "tool_calls" if calls else "stop",
        final.usage.output_tokens if final.usage else 0,
        final.id,
        [call.call_id for call in calls],
    )


async def _final(manager, what):
    async with manager as events:
        return await getattr(events, f"get_final_{what}")()
