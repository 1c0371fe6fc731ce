"""Record the captures again, from the real programs: `python -m tests.other_engines.record_captures`.

A capture is all the traffic of one examined request, from the question of what the server is to the last replay.
Those named `smollm3` are of HuggingFaceTB/SmolLM3-3B in Q4_0, less its template, and are not made again here.
"""

import asyncio
import json
import tempfile
from pathlib import Path

from swarm.engines import LabEngine, start_engine
from swarm.engines.backends import backend_named
from swarm.formats import FORMATS
from swarm.session.examiner import Examiner
from swarm.wire import Endpoint
from swarm.wire.client import Client
from swarm.wire.documents import encode
from swarm.wire.token_sources import identify
from tests.support import tiny_gguf as tiny

CAPTURES = Path(__file__).with_name("captures")
SCHEMA = {"type": "object", "properties": {"pattern": {"type": "string"}}, "required": ["pattern"]}
UNARY = {
    "messages": [{"role": "user", "content": "List the Markdown files."}],
    "tools": [{"type": "function", "function": {"name": "Glob", "description": "Find files.", "parameters": SCHEMA}}],
    "max_tokens": 200,
}
STREAM = UNARY | {"stream": True, "stream_options": {"include_usage": True}}
MESSAGES = {"messages": UNARY["messages"], "max_tokens": 200}
OWN_PARSER = {"tool_parser": "qwen3-vl-thinking"}
STOPS_IN_THINKING = (*tiny.THOUGHT[:-1], tiny.END)
CALLS_A_STRANGER = tuple(piece.replace("Glob", "Ls") for piece in tiny.CALLS)

# An engine, its model's script and its settings, then each capture's name and request.
SCENES = [
    (
        ("llama.cpp", tiny.STOPS_AFTER_THINKING, {}),
        {"stop-unary": UNARY, "stop-stream": STREAM, "stop-messages": MESSAGES},
    ),
    (("llama.cpp", STOPS_IN_THINKING, {}), {"stop-in-thinking": UNARY}),
    (("llama.cpp", tiny.CALLS, {}), {"call": UNARY, "stop-string": UNARY | {"stop": ["<tool_call>"]}}),
    (("ollama", tiny.STOPS_AFTER_THINKING, {}), {"stop-stream": STREAM, "stop-messages": MESSAGES}),
    (("ollama", tiny.CALLS, {}), {"call": STREAM, "stop-string": STREAM | {"stop": ["<tool_call>"]}}),
    (("ollama", CALLS_A_STRANGER, {}), {"unknown-tool": STREAM}),
    # This renderer opens the thinking in the prompt.
    (("ollama", tiny.STOPS_AFTER_THINKING[1:], OWN_PARSER), {"stop-own-parser": STREAM}),
    (("ollama", STOPS_IN_THINKING[1:], OWN_PARSER), {"stop-in-thinking-own-parser": STREAM}),
]


class NotingClient(Client):
    def __init__(self, endpoint):
        super().__init__(endpoint)
        self.noted = []

    async def _transfer(self, exchange, url, *more):
        transfer = await super()._transfer(exchange, url, *more)
        done, path = transfer.result(), "/" + url.split("/", 3)[3]
        request = json.loads(done.request) if done.request else None
        self.noted.append({"path": path, "request": request, "status": done.status, "reply": done.response.decode()})
        return transfer


async def examine(client, api, request):
    source, _ = await identify(client)
    examiner = Examiner(client, source=source, replays=2, format=FORMATS["qwen3"])
    return await examiner.examine((await examiner.send(api, encode(request))).result())


async def record(engine, name, request, folder):
    api, request = "messages" if request is MESSAGES else "chat", {"model": engine.model, **request}
    async with NotingClient(Endpoint(engine.url, None)) as client:
        print(engine.spec.backend, name, (await examine(client, api, request)).verdict)
    text = json.dumps({"api": api, "request": request, "traffic": client.noted}, indent=1, ensure_ascii=False)
    (CAPTURES / f"{engine.spec.backend}-{name}.json").write_text(text.replace(str(folder), "") + "\n", encoding="utf-8")


def gguf_engine(backend, folder, *scripts, **settings):
    weights = str(tiny.write_model(folder / "tiny.gguf", *scripts))
    return LabEngine(backend=backend, version=backend_named(backend).default_version, weights=weights, **settings)


def main():
    for (backend, script, settings), requests in SCENES:
        with tempfile.TemporaryDirectory() as folder:
            tempfile.tempdir, usual = folder, tempfile.tempdir
            with start_engine(gguf_engine(backend, Path(folder), script, **settings)) as engine:
                for name, request in requests.items():
                    asyncio.run(record(engine, name, request, folder))
            tempfile.tempdir = usual


if __name__ == "__main__":
    main()
