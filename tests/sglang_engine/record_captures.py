"""Record the captures again: `python -m tests.sglang_engine.record_captures URL`, for a lab that runs on SGLang.

A capture is one request, its reply, and the answers of `/v1/detokenize` that judging it takes.
"""

import asyncio
import json
import sys
from pathlib import Path

from experiments.parity.cases import built_in_cases
from swarm.lab.script import Dictation
from swarm.session.examiner import Examiner
from swarm.wire import Endpoint
from swarm.wire.client import Client
from swarm.wire.documents import encode, json_object
from swarm.wire.token_sources.sglang import SglangTokens

CAPTURES = Path(__file__).with_name("captures")
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "Read", "parameters": SCHEMA}}]
SCENES = {
    "kimi-k2": ("one-call", "id-sanitised", "id-counter", "think-only"),
    "kimi-k3": ("one-call", "end-no-response-close"),
}


def output_of(dialect, case):
    outputs = {each.name: each.output for each in built_in_cases(dialect)}
    return outputs["one-call"].replace("functions.Read:0", "3") if case == "id-counter" else outputs[case]


def request_for(dialect, output, sizes=(1,), **fields):
    messages = [{"role": "user", "content": Dictation(output, sizes).as_word()}]
    return {"model": f"swarm-lab/{dialect}", "messages": messages, "tools": TOOLS, **fields}


async def examine(source, request):
    examiner = Examiner(source.client, source=source)
    return await examiner.examine((await examiner.send("chat", encode(request))).result())


class DetokenizeNotes(Client):
    def __init__(self, endpoint):
        super().__init__(endpoint)
        self.notes = []

    async def fetch(self, path, payload=None):
        exchange = await super().fetch(path, payload)
        if path == "/v1/detokenize":
            self.notes.append({"asked": payload, "answer": json_object(exchange)})
        return exchange


async def record(url):
    async with DetokenizeNotes(Endpoint(url, None)) as client:
        dialect = json_object(await client.fetch("/v1/models"))["data"][0]["id"].removeprefix("swarm-lab/")
        for case in SCENES[dialect]:
            capture = {}
            for mode in ("unary", "stream"):
                client.notes = []
                request = request_for(dialect, output_of(dialect, case), (4,), stream=mode == "stream")
                reply = (await examine(SglangTokens(client), request)).attempt.exchange().response.decode()
                capture[mode] = {"request": request, "reply": reply, "detokenize": client.notes}
            lines = ",\n".join(f'"{mode}": {json.dumps(each)}' for mode, each in capture.items())
            (CAPTURES / f"{dialect}-{case}.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    asyncio.run(record(sys.argv[1]))
