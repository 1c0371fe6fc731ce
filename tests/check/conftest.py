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
from tests.check import replies
from tests.support.server import Answer, ScriptedServer, json_answer

ROUTES = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}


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
    """Set `model_does`, `server_does` or `refuses` to a function of the request's body, and of the `Output`.

    `shape` is one of `shapes.py`. Only Chat Completions is served, until `serve` names the APIs.
    """

    def __init__(self):
        super().__init__(self.chat)
        self.paths, self.demands = [], {}
        self.gives_tokens = self.renders_tools = True
        self.replies_in, self.reads = "reasoning", {"reasoning", "reasoning_content"}
        self.model_does = self.server_does = lambda body, output: None
        self.refuses = lambda body: None
        self.shape = None
        self.serve("chat")
        self.routes["/v1/responses/resp_1"] = lambda body: json_answer(
            {"detail": "No response has the id resp_1."}, 404
        )

    def serve(self, *apis):
        for api, route in ROUTES.items():
            self.routes[route] = getattr(self, api) if api in apis else lambda body: json_answer({"detail": "no"}, 404)
        if "chat" in apis:
            del self.routes[ROUTES["chat"]]

    async def _handle(self, request):
        self.paths.append(request.path)
        if any(request.headers.get(name) != value for name, value in self.demands.items()):
            raise web.HTTPUnauthorized
        return await super()._handle(request)

    def generate(self, body):
        tools = [] if body.get("tool_choice") in ("none", {"type": "none"}) else body.get("tools", [])
        move = check_move([tool.get("function", tool)["name"] for tool in tools], list(seen_turns(body)))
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
        tokens = list(map(ord, output.raw)) if self.gives_tokens and body.get("return_token_ids") else None
        prompt = " ".join(str(turn.get(key) or "") for turn in body["messages"] for key in ("content", *self.reads))
        prompt += json.dumps(body.get("tools", [])) if self.renders_tools else ""
        return self._answer("chat", body, *replies.chat_reply(output, self.replies_in, len(prompt.split()), tokens))

    def responses(self, body):
        return self.refuses(body) or self._answer("responses", body, *replies.responses_reply(self.generate(body)))

    def messages(self, body):
        return self.refuses(body) or self._answer("messages", body, *replies.messages_reply(self.generate(body)))

    def _answer(self, api, body, whole, events):
        streamed = bool(body.get("stream"))
        reply = json.loads(json.dumps(events if streamed else whole))
        if self.shape and (self.shape.api, self.shape.streamed) == (api, streamed):
            self.shape.change(reply)
        return Answer([replies.as_stream(reply)]) if streamed else json_answer(reply)


def seen_turns(body):
    """What the model reads, from a request of any API."""
    for item in [{"role": "system", "content": body.get("system")}, *body.get("messages", ()), *body.get("input", ())]:
        role, content = item.get("role", "tool" if "output" in item else "assistant"), item.get("content")
        for part in content if isinstance(content, list) else [{"text": content or item.get("output")}]:
            is_result = part.get("type") == "tool_result"
            yield SeenTurn("tool" if is_result else role, part.get("content" if is_result else "text") or "")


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
