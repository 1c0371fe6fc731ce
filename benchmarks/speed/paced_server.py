"""A server that streams as an engine does: at each step, one chunk to every open request.

It speaks HTTP by hand, so that it leaves the CPU to the client under test.
"""

import asyncio
import json
import random
import re
import threading
from collections.abc import Iterator

import uvloop

MODEL = "kimi-k2-paced"
_RANDOM = random.Random(0)
_WORDS = [" " + "".join(_RANDOM.choices("etaoinshrdlu", k=_RANDOM.randint(2, 7))) for _ in range(4096)]
_CLOSE_THINKING, _END, _OPEN_CALL, _CLOSE_CALL = range(len(_WORDS), len(_WORDS) + 4)
_VOCABULARY = [
    *(*_WORDS, "</think>", "<|im_end|>"),
    '<|tool_calls_section_begin|><|tool_call_begin|>functions.Read:30<|tool_call_argument_begin|>{"path": "',
    '"}<|tool_call_end|><|tool_calls_section_end|>',
]
_CALL_HEAD = '"id":"functions.Read:30","type":"function","function":{"name":"Read","arguments":"{\\"path\\": \\""}'
_PROMPT_IDS = json.dumps(_RANDOM.choices(range(160_000), k=16_000), separators=(",", ":"))
_ENVELOPE = f'"id":"chatcmpl-9a8f0995654147d0","object":"chat.completion.chunk","created":1798220769,"model":"{MODEL}"'


def _event(fields: str) -> bytes:
    return _http_chunk(f"data: {{{_ENVELOPE},{fields}}}\n\n".encode())


def _http_chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def _delta(delta: str, finish: str, tokens: str | None) -> bytes:
    ids = "" if tokens is None else f',"token_ids":[{tokens}]'
    return _event(f'"choices":[{{"index":0,"delta":{{{delta}}},"logprobs":null,"finish_reason":{finish}{ids}}}]')


def _arguments(piece: str) -> str:
    return f'"tool_calls":[{{"index":0,"function":{{"arguments":"{piece}"}}}}]'


def _reply(length: int, with_ids: bool, with_call: bool) -> Iterator[bytes]:
    prompt = f',"prompt_token_ids":{_PROMPT_IDS}' if with_ids else ""
    yield _event(f'"choices":[{{"index":0,"delta":{{"role":"assistant","content":""}},"finish_reason":null}}]{prompt}')
    for position in range(length):
        token = _RANDOM.getrandbits(12)
        field = "reasoning" if position < length // 2 else "content"
        tokens = f"{_CLOSE_THINKING},{token}" if position == length // 2 else str(token)
        delta = f'"{field}":"{_WORDS[token]}"'
        if with_call and position == length // 2:
            delta, tokens = f'"tool_calls":[{{"index":0,{_CALL_HEAD}}}]', f"{_CLOSE_THINKING},{_OPEN_CALL}"
        elif with_call and position > length // 2:
            delta = _arguments(_WORDS[token])
        yield _delta(delta, "null", tokens if with_ids else None)
    if with_call:
        yield _delta(_arguments('\\"}'), "null", str(_CLOSE_CALL) if with_ids else None)
    usage = (
        f'"choices":[],"usage":{{"prompt_tokens":16000,"completion_tokens":{length},"total_tokens":{16000 + length}}}'
    )
    ending = _delta(
        '"content":""', '"tool_calls"' if with_call else '"stop"', str(_END) if with_ids else None
    ) + _event(usage)
    yield ending + _http_chunk(b"data: [DONE]\n\n") + _http_chunk(b"")


class PacedServer:
    """Runs on a thread. Call `reset` before each client."""

    def __init__(self) -> None:
        self.streams: dict[asyncio.Transport, Iterator[bytes]] = {}
        self.reset(1, 0.01)
        self._loop = uvloop.new_event_loop()
        listener = self._loop.run_until_complete(
            self._loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, backlog=4096)
        )
        self.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        self._loop.call_soon(self._step)
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def reset(self, reply_chunks: int, step_seconds: float, *, with_call: bool = False) -> None:
        """Set the length and the pace of replies, and clear the counts."""
        self.reply_chunks, self.step_seconds = reply_chunks, step_seconds
        self.with_call = with_call
        self.chunks_sent = self.peak_streams = 0

    def _step(self) -> None:
        self._loop.call_later(self.step_seconds, self._step)
        self.peak_streams = max(self.peak_streams, len(self.streams))
        for transport, reply in list(self.streams.items()):
            if transport.is_closing() or (chunk := next(reply, None)) is None:
                del self.streams[transport]
            else:
                transport.write(chunk)
                self.chunks_sent += 1


class _Connection(asyncio.Protocol):
    def __init__(self, server: PacedServer) -> None:
        self._server, self._received = server, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport: asyncio.Transport = transport  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, separator, body = self._received.partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", head)
        if separator and len(body) >= (int(length[1]) if length else 0):
            self._received = b""
            self._answer(head.split()[1].decode(), body)

    def _answer(self, path: str, body: bytes) -> None:
        if path == "/v1/chat/completions":
            self._transport.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
            )
            # The lead's reply would be a stream on its own, which the other clients do not have.
            length = 2 if b"You lead " in body else self._server.reply_chunks
            self._server.streams[self._transport] = _reply(length, b"return_token_ids" in body, self._server.with_call)
            return
        answer: dict[str, object] = {"object": "list", "data": [{"id": MODEL}]}
        if path == "/version":
            answer = {"version": "0.28.0"}
        if path == "/tokenize" and b"<|tool_call_begin|>" in body and b'"prompt"' in body:
            answer = {"tokens": [_OPEN_CALL]}
        if path == "/detokenize":
            answer = {"prompt": "".join(_VOCABULARY[token] for token in json.loads(body)["tokens"])}
        data = json.dumps(answer).encode()
        self._transport.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(data), data)
        )
