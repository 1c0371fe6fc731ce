"""Exchanges of each API with a canary in every place that can hold text."""

import base64
import json
import zipfile
from itertools import pairwise
from random import Random

from swarm.formats import FORMATS, RawCall, write_turn
from swarm.record import Attempt, RunInfo, RunWriter
from swarm.wire import Exchange, Reply
from swarm.wire.apis import AGENT_APIS

SCRIPTS = (
    "aeiounrst",
    "aeiounrstAEIOU",
    "aeiou0123456789",
    "абвгдежз",
    "机密文件客户名单",
    "कखगाीे",
    "𠮷𠮟𩸽😀🔑",
    "123456789",
)


class Canaries:
    """Each word is new, and is remembered."""

    def __init__(self, seed):
        self.random, self.planted = Random(seed), []

    def word(self, letters=None):
        letters = letters or self.random.choice(SCRIPTS)
        self.planted.append("".join(self.random.choices(letters, k=self.random.randint(9, 12))))
        return self.planted[-1]

    def name(self):
        return self.word(SCRIPTS[0])

    def number(self):
        return int(self.word(SCRIPTS[-1]))

    def prose(self):
        joints = (" ", ", ", ".\n", " /", "\\", "_", ' "', "@", "\t")
        return self.name() + "".join(self.random.choice(joints) + self.word() for _ in range(5)) + "."

    def tokens(self):
        return [self.number() for _ in range(3)]

    def blob(self):
        self.planted.append(base64.b64encode(self.random.randbytes(30)).decode())
        return self.planted[-1]

    def cut(self, text):
        places = sorted({0, len(text), *self.random.choices(range(len(text)), k=len(text) // 3)})
        return [text[start:end] for start, end in pairwise(places)]

    def found_in(self, text):
        """Whole or by its end, since the first letter may pass for an escape."""
        spellings = ((word, word[1:], json.dumps(word[1:])[1:-1]) for word in self.planted)
        return [word for word, *others in spellings if any(other in text for other in others)]


def request_of(api, c, tool, key):
    schema = {
        "type": "object",
        "title": c.name(),
        "properties": {
            key: {"type": "string", "description": c.prose(), "pattern": f"{c.name()}|.", "examples": [c.word()]},
            c.name(): {"enum": [c.word(), c.number()], "default": c.word(), "maximum": c.number()},
            c.name(): {"$ref": f"#/$defs/{(part := c.name())}"},
        },
        "$defs": {part: {"const": c.word()}},
        "required": [key],
        f"x-{c.name()}": c.prose(),
    }
    given = {key: c.prose(), "index": c.number(), c.name(): [{"type": c.name(), "code": c.number()}]}
    call_id, described = f"functions_{tool}_0", {"name": tool, "description": c.prose()}
    common = {
        "model": f"/home/{c.name()}/Kimi-K2-{c.name()}",
        "metadata": {"user_id": c.word(), c.name(): c.number()},
        "user": c.word(),
        "prompt_cache_key": c.word(),
        "stop": [c.word()],
        "seed": c.number(),
        "logit_bias": {str(c.number()): 1},
        "chat_template_kwargs": {"enable_thinking": True, c.name(): c.prose()},
        "service_tier": c.name(),
        "temperature": 0.6,
        c.name(): {"content": c.prose()},
    }
    if api == "chat":
        image = {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{c.blob()}"}}
        call = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": json.dumps(given)}}
        history = [
            {"role": "system", "content": c.prose()},
            {"role": "user", "name": c.name(), "content": [{"type": "text", "text": c.prose()}, image]},
            {"role": "assistant", "content": c.prose(), "reasoning": c.prose(), "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": c.prose()},
        ]
        tools = [{"type": "function", "function": described | {"parameters": schema}}]
        return common | {"messages": history, "tools": tools}
    if api == "responses":
        file = {"type": "input_file", "filename": c.prose(), "file_data": c.blob(), "file_url": c.prose()}
        history = [
            {"role": "user", "content": [{"type": "input_text", "text": c.prose()}, file]},
            {"type": "reasoning", "id": f"rs_{c.name()}", "encrypted_content": c.blob(), "summary": []},
            {"type": "function_call", "call_id": call_id, "name": tool, "arguments": json.dumps(given)},
            {"type": "function_call_output", "call_id": call_id, "output": c.prose()},
        ]
        tools = [{"type": "function", **described, "parameters": schema}, {"type": "mcp", "server_url": c.prose()}]
        return common | {"instructions": c.prose(), "input": history, "tools": tools}
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": c.blob()}}
    thought = {"type": "thinking", "thinking": c.prose(), "signature": c.blob()}
    history = [
        {"role": "user", "content": [{"type": "text", "text": c.prose()}, image]},
        {"role": "assistant", "content": [thought, {"type": "tool_use", "id": call_id, "name": tool, "input": given}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": c.prose()}]},
    ]
    system = [{"type": "text", "text": c.prose()}]
    return common | {"system": system, "messages": history, "tools": [described | {"input_schema": schema}]}


def reply_of(api, c, request, thought, tool, arguments):
    """Thinking and one call, with all that engines put beside them."""
    listed = [{"token": c.word(), "bytes": c.tokens(), "id": c.number(), "logprob": -0.5}]
    common = {"id": c.name(), "model": request["model"], "system_fingerprint": f"vllm-0.28.0-{c.name()}"}
    if api == "chat":
        call = {"id": c.name(), "type": "function", "function": {"name": tool, "arguments": arguments}}
        message = {"role": "assistant", "reasoning": thought, "tool_calls": [call]}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls", "token_ids": c.tokens()}
        return common | {
            "choices": [choice | {"logprobs": {"content": listed}}],
            "prompt_token_ids": c.tokens(),
            "prompt_text": c.prose(),
            "prompt_logprobs": [{str(c.number()): listed[0]}],
            "sglext": {"output_ids": [c.tokens()], "input_ids": c.tokens()},
            "__verbose": {"prompt": c.prose(), "tokens": c.tokens()},
            "kv_transfer_params": {"remote_host": c.name()},
        }
    if api == "responses":
        raw = [{"message": c.prose(), "tokens": c.tokens(), "type": "raw_message_tokens"} for _ in range(2)]
        output = [
            {"type": "reasoning", "id": c.name(), "content": [{"type": "reasoning_text", "text": thought}]},
            {"type": "function_call", "id": c.name(), "call_id": c.name(), "name": tool, "arguments": arguments},
        ]
        echoed = {name: request[name] for name in ("instructions", "tools", "metadata", "user")}
        tokens = {"input_messages": [raw[0]], "output_messages": [json.dumps(raw[1])]}
        return common | echoed | tokens | {"object": "response", "status": "completed", "output": output}
    content = [
        {"type": "thinking", "thinking": thought, "signature": c.blob()},
        {"type": "tool_use", "id": f"toolu_{c.name()}", "name": tool, "input": json.loads(arguments)},
    ]
    return common | {"type": "message", "role": "assistant", "content": content, "stop_reason": "tool_use"}


def in_pieces(stream, c):
    """The same stream, with its deltas cut anywhere, even inside an escape."""
    events = [f": {c.prose().split()[0]}"]
    for event in stream.decode().strip().split("\n\n"):
        head, _, payload = event.partition("data: ")
        document = {} if payload == "[DONE]" else json.loads(payload)
        delta = document["choices"][0]["delta"] if document.get("choices") else document.get("delta")
        holder = document if isinstance(delta, str) else delta or {}
        holder = holder["tool_calls"][0]["function"] if "tool_calls" in holder else holder
        key = next((key for key in ("reasoning", "arguments", "delta", "thinking", "partial_json") if key in holder), 0)
        for piece in c.cut(holder[key]) if key else ():
            holder[key] = piece
            events.append(f"{head}data: {json.dumps(document, ensure_ascii=c.random.random() < 0.5)}")
        events += [event] * (not key)
    return "\n\n".join([*events, ""]).encode()


def plant(folder, seed, api, stream, family="kimi-k2"):
    """A run folder with one attempt. The model writes two calls, and the server loses the second."""
    c, format = Canaries(seed), FORMATS[family]
    tool, key, thought = f"{c.name()}_{c.name()}", c.name(), c.prose() if format.thinking else ""
    request = request_of(api, c, tool, key)
    calls = [json.dumps({key: c.prose(), c.name(): c.number()}, ensure_ascii=seed % 2 == 0) for _ in range(2)]
    reply = reply_of(api, c, request, thought, tool, calls[0])
    body = in_pieces(AGENT_APIS[api].as_stream(reply, request), c) if stream else json.dumps(reply).encode()
    written = [RawCall(name=tool, arguments=arguments) for arguments in calls]
    generated = write_turn(format, thought, "", written, prompt="opens") + format.end_token(after_calls=True)
    info = RunInfo(
        kind="proxy",
        endpoint=f"http://{c.name()}.example/v1",
        model=request["model"],
        server_version=f"0.28.0+{c.name()}",
        dialect=family,
        settings={"tokenizer": f"/home/{c.name()}"},
        engine={"command": [c.prose()]},
    )
    tail = c.prose() + (format.thinking.open if format.thinking else "")
    attempt = Attempt(reply=Reply(), agent=c.word(), generated=generated, prompt_tail=tail)
    with RunWriter(folder / c.name(), info) as writer:
        writer.add(attempt, Exchange(api=api, request=json.dumps(request).encode(), response=body, status=200))
    return c


def unpacked(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
