"""Force a stop after a real model's own thinking, and try each cure on it.

The real proxy makes its cures. Behind it, a relay answers the first request with the stop, and passes on all others.
"""

import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pandas as pd
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from benchmarks.findings.thinker import CLOSE, FORMAT, MODEL, THINKING_LIMIT, WORK, Thinker
from swarm.agents.tools import TOOLS, call_tool
from swarm.agents.workspace import Workspace
from swarm.formats import reader_of
from swarm.proxy.server import serve_proxy
from swarm.repairs.settings import ProxySettings
from swarm.wire import Endpoint, assemble, parse_arguments
from swarm.wire.documents import Json, encode, parse

CONTEXTS, ANSWER_LIMIT = 16, 192
AFTER, INSIDE = "after the thinking", "inside the thinking"
LADDER, CONTINUE, END_GUARD = "the default ladder", "continue", "end guard"
ASK_AGAIN, WITH_A_NOTE = "ask again", "ask again with a note"
# Asking again discards the thinking, so it does not matter where that stopped.
TRIES = (
    (AFTER, LADDER),
    (INSIDE, LADDER),
    (AFTER, END_GUARD),
    (INSIDE, END_GUARD),
    (AFTER, ASK_AGAIN),
    (AFTER, WITH_A_NOTE),
)
_ASKING_ONCE = ProxySettings(continues=False, recover_tries=1)
_APIS = {"/v1/chat/completions": "chat", "/v1/completions": "completions"}


async def try_cure(model: Thinker, work: Path, context: int, stop: str, cure: str) -> None:
    if (thought := await model.think(context))[-1] != model.close:
        return
    kept = thought if stop == AFTER else await model.whole_sentences(thought[: len(thought) // 2])
    folder = work / "forced-stops" / f"{context} {stop}, {cure}".replace(" ", "-")
    run = (
        partial(_guarded, model, context, kept)
        if cure == END_GUARD
        else partial(_proxied, model, context, kept, cure, folder)
    )
    await model.journal.once(f"stop/{context}/{stop}/{cure}", run)


def table_of(results: Json) -> pd.DataFrame:
    """Continuing is the ladder's first step, so its row is what the client would have got after that step."""
    rows = []
    for (kind, context, *arm), tried in ((key.split("/"), tried) for key, tried in results.items()):
        if kind != "stop":
            continue
        place = {"context": int(context), "stop": arm[0], "cure": arm[1]}
        row = place | _judged(int(context), tried) | {"tries": len(tried["tokens"]), "tokens": sum(tried["tokens"])}
        rows.append(row)
        if arm[1] == LADDER and tried["continued"]:
            failed = {"sound": False, "solved": False} if row["tries"] > 1 else {}
            rows.append(row | failed | {"cure": CONTINUE, "tries": 1, "tokens": tried["tokens"][0]})
    return pd.DataFrame(rows).sort_values(["context", "stop", "cure"])


async def _guarded(model: Thinker, context: int, thought: list[int]) -> Json:
    """Inside the thinking, the guard turns the end token into the close. It then keeps the turn from ending."""
    closed = thought if thought[-1] == model.close else [*thought, model.close]
    choice = await model.complete(await model.prompt(context) + closed, ANSWER_LIMIT)
    said = reader_of(FORMAT).read(f"<think>\n{CLOSE}{choice['text']}")
    calls = [(call.name, call.arguments) for call in said.calls]
    return {
        "text": said.text,
        "calls": calls,
        "ended": choice["finish_reason"] == "stop",
        "tokens": [len(choice["token_ids"])],
    }


async def _proxied(model: Thinker, context: int, thought: list[int], cure: str, folder: Path) -> Json:
    request = model.request(context) | model.unguarded | {"max_tokens": THINKING_LIMIT + ANSWER_LIMIT}
    # With a seed, the same request would give the same reply, so the proxy adds its note at once.
    request |= {"seed": context} if cure == WITH_A_NOTE else {}
    relay = _StoppingRelay(model, await _stop_after(model, context, thought))
    shutil.rmtree(folder, ignore_errors=True)
    async with (
        relay.serving() as upstream,
        serve_proxy(upstream, ProxySettings() if cure == LADDER else _ASKING_ONCE, folder) as proxy,
        model.client.like(Endpoint(proxy.url, None)) as client,
    ):
        reply = assemble(await client.send("chat", encode(request)))
    if reply.error:
        raise RuntimeError(reply.error)
    return {
        "text": reply.text,
        "calls": [(call.name, call.arguments) for call in reply.calls],
        "ended": not reply.truncated,
        "tokens": relay.generated,
        "continued": bool(proxy.counters["recovery_continuations"]),
    }


async def _stop_after(model: Thinker, context: int, thought: list[int]) -> Json:
    """What vLLM sends when the model ends its turn after these tokens."""
    prompt, tokens = await model.prompt(context), [*thought, model.end]
    reasoning = (await model.text(thought)).removeprefix("<think>").removesuffix(CLOSE)
    message = {"role": "assistant", "content": None, "reasoning": reasoning, "tool_calls": []}
    return {
        "id": f"chatcmpl-{context}",
        "object": "chat.completion",
        "model": MODEL,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop", "token_ids": tokens}],
        "usage": {"prompt_tokens": len(prompt), "completion_tokens": len(tokens), "total_tokens": len(prompt + tokens)},
        "prompt_token_ids": prompt,
    }


@dataclass
class _StoppingRelay:
    model: Thinker
    stop: Json | None
    generated: list[int] = field(default_factory=list)
    """The tokens of each try after the stop."""

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[Endpoint]:
        async with RawTestServer(self._answer) as server:
            yield Endpoint(str(server.make_url("")), None)

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        body, api = await request.read(), _APIS.get(request.path)
        if api and self.stop:
            stop, self.stop = self.stop, None
            return web.json_response(stop)
        if api:
            exchange = await self.model.client.send(api, body)
            self.generated.append(assemble(exchange).usage.completion_tokens or 0)
        else:
            exchange = await self.model.client.fetch(request.path, parse(body) if body else None)
        return web.Response(body=exchange.response, status=exchange.status or 502, content_type="application/json")


def _judged(context: int, tried: Json) -> Json:
    """A sound answer ends by itself, says or calls something, and has no broken or bare call and no more thinking."""
    text, calls, workspace = tried["text"], tried["calls"], Workspace(WORK.files)
    for name, arguments in calls:
        call_tool(workspace, name or "", arguments)
    sound = (
        tried["ended"]
        and bool(calls or text.strip())
        and all(name in TOOLS and parse_arguments(arguments) is not None for name, arguments in calls)
        and not any(markup in text for markup in ('"arguments"', "think>"))
    )
    return {"sound": sound, "solved": sound and WORK.tasks[context].goal.is_met(workspace, text)}
