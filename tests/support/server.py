"""A scriptable server on a real socket, for tests that need no vLLM.

Its tokens are code points, so `/detokenize` needs no vocabulary.
"""

import asyncio
import inspect
import json
import socket
import struct
import threading
from dataclasses import dataclass, field

import pytest
from aiohttp import web

MODEL = "test/kimi-k2"


@dataclass
class Answer:
    """A reply to send. Each chunk is bytes, or a number of seconds to wait. `chunks` may be endless."""

    chunks: object = ()
    status: int = 200
    headers: dict = field(default_factory=lambda: {"Content-Type": "text/event-stream"})
    ending: str = "clean"
    """clean, reset (the connection is broken) or stall (it stays open)."""


def event(payload):
    return f"data: {json.dumps(payload)}\n\n".encode()


def chunk(delta, **choice):
    return event({"id": "r1", "model": MODEL, "choices": [{"index": 0, "delta": delta, **choice}]})


def chat_events(reasoning="", text="", calls=(), finish=None, raw=None):
    """The events of a streamed reply. `calls` are (id, name, arguments); `raw` is what the model generated."""
    events = [chunk({"role": "assistant", "content": ""})]
    events += [chunk({"reasoning": reasoning})] if reasoning else []
    events += [chunk({"content": text})] if text else []
    for index, (call_id, name, arguments) in enumerate(calls):
        function = {"name": name, "arguments": arguments}
        call = {"index": index, "id": call_id, "type": "function", "function": function}
        events.append(chunk({"tool_calls": [call]}))
    tokens = {} if raw is None else {"token_ids": [ord(character) for character in raw]}
    events.append(chunk({}, finish_reason=finish or ("tool_calls" if calls else "stop"), **tokens))
    return [*events, b"data: [DONE]\n\n"]


def chat_answer(*arguments, **keywords):
    return Answer(chat_events(*arguments, **keywords))


def json_answer(payload, status=200, **headers):
    return Answer([json.dumps(payload).encode()], status, {"Content-Type": "application/json", **headers})


def error_answer(status, message, **headers):
    return json_answer({"error": {"message": message, "code": status}}, status, **headers)


def one_call_then_done(body):
    """A healthy model."""
    if any(message["role"] == "tool" for message in body["messages"]):
        return chat_answer("That is all.", "Done.")
    return chat_answer("I will look.", calls=[("functions.Glob:0", "Glob", '{"pattern": "*.md"}')])


class ScriptedServer:
    """Runs on a thread of its own. Set `respond` to a function, plain or async, from a request body to an Answer."""

    def __init__(self, respond=one_call_then_done, port=0):
        self.respond = respond
        self.requests = []
        """The exact body of each generation request."""
        self.headers = []
        self.routes = {
            "/v1/models": lambda body: json_answer({"data": [{"id": MODEL}]}),
            "/version": lambda body: json_answer({"version": "0.0-test"}),
            "/detokenize": lambda body: json_answer({"prompt": "".join(map(chr, body["tokens"]))}),
        }
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.port = asyncio.run_coroutine_threadsafe(self._start(port), self._loop).result()
        self.url = f"http://127.0.0.1:{self.port}/v1"

    @property
    def bodies(self):
        return [json.loads(request) for request in self.requests]

    def play(self, *answers):
        """Give these answers in order of arrival. The last one repeats."""
        remaining = list(answers)
        self.respond = lambda body: remaining.pop(0) if len(remaining) > 1 else remaining[0]

    def stop(self):
        if self._thread.is_alive():
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _start(self, port):
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, backlog=2048).start()
        return self._runner.addresses[0][1]

    async def _handle(self, request):
        data = await request.read()
        respond = self.routes.get(request.path)
        if respond is None:
            if request.path not in ("/v1/chat/completions", "/v1/responses", "/v1/completions"):
                raise web.HTTPNotFound
            self.requests.append(data)
            self.headers.append(request.headers)
            respond = self.respond
        answer = respond(json.loads(data) if data else None)
        return await _send(await answer if inspect.isawaitable(answer) else answer, request)


async def _send(answer, request):
    response = web.StreamResponse(status=answer.status, headers=answer.headers)
    await response.prepare(request)
    for piece in answer.chunks:
        await (response.write(piece) if isinstance(piece, bytes) else asyncio.sleep(piece))
    if answer.ending == "stall":
        await asyncio.Event().wait()
    if answer.ending == "reset":
        await asyncio.sleep(0.02)
        linger = struct.pack("ii", 1, 0)
        request.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        request.transport.abort()
    return response


@pytest.fixture
def server():
    running = ScriptedServer()
    yield running
    running.stop()
