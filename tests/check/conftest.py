"""A server that is sound until a test changes one thing. Its model follows the probes, in Kimi K2's format."""

import json
from collections import Counter
from dataclasses import dataclass, field

import pytest
from aiohttp import web

from swarm.check.checker import check_server
from swarm.lab.check_roles import check_move
from swarm.lab.solver import SeenTurn
from swarm.session import Target
from swarm.wire import Endpoint
from swarm.wire.apis import CHAT, MESSAGES
from tests.support.server import Answer, ScriptedServer, json_answer


@dataclass
class Output:
    """What a reply holds. `raw` is fixed before the server's faults change the rest."""

    reasoning: str
    text: str
    calls: list = field(default_factory=list)
    finish: str | None = None
    raw: str | None = None

    def written(self):
        calls = "".join(
            f"<|tool_call_begin|>{call_id}<|tool_call_argument_begin|>{arguments}<|tool_call_end|>"
            for call_id, _, arguments in self.calls
        )
        section = calls and f"<|tool_calls_section_begin|>{calls}<|tool_calls_section_end|>"
        return self.raw or f"{self.reasoning}</think>{self.text}{section}<|im_end|>"


class ModelServer(ScriptedServer):
    """Set `model_does`, `server_does` or `refuses` to a function of the request's body, and of the `Output`."""

    def __init__(self):
        super().__init__(self.chat)
        self.paths, self.demands = [], {}
        self.gives_tokens = True
        self.replies_in, self.reads = "reasoning", {"reasoning", "reasoning_content"}
        self.model_does = self.server_does = lambda body, output: None
        self.refuses = lambda body: None
        self.routes["/v1/responses"] = self.routes["/v1/messages"] = lambda body: json_answer({"detail": "no"}, 404)

    async def _handle(self, request):
        self.paths.append(request.path)
        if any(request.headers.get(name) != value for name, value in self.demands.items()):
            raise web.HTTPUnauthorized
        return await super()._handle(request)

    def generate(self, body):
        turns = [SeenTurn(message["role"], message.get("content") or "") for message in body["messages"]]
        tools = [] if body.get("tool_choice") == "none" else body.get("tools", [])
        move = check_move([tool["function"]["name"] for tool in tools], turns)
        calls = [
            (f"functions.{call.name}:{number}", call.name, json.dumps(call.arguments, ensure_ascii=False))
            for number, call in enumerate(move.calls)
        ]
        output = Output("" if "chat_template_kwargs" in body else move.reasoning, move.text, calls)
        self.model_does(body, output)
        output.raw = output.written()
        self.server_does(body, output)
        return output

    def chat(self, body):
        if refusal := self.refuses(body):
            return refusal
        output = self.generate(body)
        calls = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in output.calls]
        message = {"role": "assistant", self.replies_in: output.reasoning, "content": output.text, "tool_calls": calls}
        choice = {"index": 0, "message": message, "finish_reason": output.finish or ("tool_calls" if calls else "stop")}
        if self.gives_tokens and body.get("return_token_ids"):
            choice["token_ids"] = list(map(ord, output.raw))
        prompt = " ".join(str(turn.get(key) or "") for turn in body["messages"] for key in ("content", *self.reads))
        reply = {"model": body["model"], "choices": [choice], "usage": {"prompt_tokens": len(prompt.split())}}
        return Answer([CHAT.as_stream(reply, body)]) if body.get("stream") else json_answer(reply)

    def messages(self, body):
        output = self.generate(MESSAGES.as_chat(body))
        blocks = [{"type": "text", "text": output.text}] * bool(output.text)
        blocks += [{"type": "tool_use", "id": i, "name": n, "input": json.loads(a)} for i, n, a in output.calls]
        ending = "tool_use" if output.calls else "end_turn"
        reply = {"type": "message", "role": "assistant", "content": blocks, "stop_reason": ending, "usage": {}}
        return Answer([MESSAGES.as_stream(reply, body)]) if body.get("stream") else json_answer(reply)


@pytest.fixture
def served():
    running = ModelServer()
    yield running
    running.stop()


@pytest.fixture
def check(served, tmp_path):
    """Checks the server, and gives the result with its lines by name. It holds every check to its count of requests."""

    async def run(model=None, key=None, **options):
        result = await check_server(Target(Endpoint(served.url, key), model), tmp_path / "out", **options)
        assert result.requests == len(served.paths) <= 60, Counter(served.paths)
        return result, {line.name: line for line in result.checks}

    return run
