"""A small model that thinks, in fixed contexts. It is not Kimi.

A context is an easy task after one search, which we wrote. The thinking that follows is the model's own.
"""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from benchmarks.findings.journal import Journal
from replay_formats import AssistantTurn, ToolCall, ToolResult, UserMessage
from swarm.agents.requests import RequestBuilder
from swarm.agents.settings import RunSettings
from swarm.agents.stop_chance import tokens_of
from swarm.agents.tasks import generate
from swarm.agents.tools import call_tool
from swarm.agents.workspace import Workspace
from swarm.formats import FORMATS
from swarm.wire import Endpoint
from swarm.wire.client import Client
from swarm.wire.documents import Json, encode, parse

MODEL, FORMAT, CLOSE = "HuggingFaceTB/SmolLM3-3B", FORMATS["qwen3"], "</think>"
CONTEXTS, THINKING_LIMIT = 50, 640
WORK = generate(0, CONTEXTS, easy=True)
_PATIENCE_SECONDS = 7200


@dataclass
class Thinker:
    client: Client
    journal: Journal
    end: int
    close: int

    @property
    def unguarded(self) -> Json:
        """The end guard leaves a request alone that ignores the end token, which then ends it as a stop token."""
        return {"ignore_eos": True, "stop_token_ids": [self.end]}

    async def think(self, context: int) -> list[int]:
        """The thinking, with its close unless it outlasted the limit."""

        async def sample() -> list[int]:
            stops = self.unguarded | {"stop_token_ids": [self.end, self.close]}
            return (await self.complete(await self.prompt(context), THINKING_LIMIT, **stops))["token_ids"]

        return await self.journal.once(f"thought/{context}", sample)

    async def whole_sentences(self, thought: list[int]) -> list[int]:
        cut = len(thought)
        while cut > 1 and not (await self.text(thought[cut - 1 : cut])).rstrip().endswith("."):
            cut -= 1
        return thought[:cut]

    async def closed(self, thought: list[int]) -> list[int]:
        """With the close on a line of its own, as the model writes it."""
        if thought[-1] == self.close:
            return thought
        thought = await self.whole_sentences(thought)
        return thought + await self.tokens(CLOSE if (await self.text(thought[-1:])).endswith("\n") else f"\n{CLOSE}")

    def request(self, context: int, **settings: str) -> Json:
        """The baseline drops the failed turn, so only the arms that keep one show it."""
        task = WORK.tasks[context]
        builder = RequestBuilder(RunSettings(profile="small", stream=False, **settings), MODEL)
        name = task.name.split()[-1]
        pattern = f"def {name}" if name.islower() else f"{name}( =|` )"
        search = ToolCall("functions.Grep:0", "Grep", json.dumps({"pattern": pattern}))
        conversation = [
            builder.system,
            UserMessage(task.prompt),
            AssistantTurn(reasoning=f"I will search for {name} first.", calls=(search,)),
            ToolResult(search.id, call_tool(Workspace(WORK.files), search.name, search.arguments)),
            AssistantTurn(reasoning="The search has found it. I will take the next step.", failed=True),
        ]
        return parse(builder.body(conversation, token_ids=False))

    async def prompt(self, context: int, **settings: str) -> list[int]:
        request = self.request(context, **settings)
        answer = await self.client.fetch("/tokenize", {key: request[key] for key in ("model", "messages", "tools")})
        return parse(answer.response)["tokens"]

    async def complete(self, prompt: list[int], limit: int, **fields: object) -> Json:
        request = {"model": MODEL, "prompt": prompt, "max_tokens": limit, "return_token_ids": True}
        return parse((await self.client.send("completions", encode(request | fields))).response)["choices"][0]

    async def tokens(self, text: str) -> list[int]:
        return await tokens_of(self.client, MODEL, text)

    async def text(self, tokens: list[int]) -> str:
        return parse((await self.client.fetch("/detokenize", {"model": MODEL, "tokens": tokens})).response)["prompt"]


@asynccontextmanager
async def thinker_at(url: str, journal: Journal) -> AsyncIterator[Thinker]:
    async with Client(Endpoint(url), _PATIENCE_SECONDS) as client:
        (end,), (close,) = [await tokens_of(client, MODEL, text) for text in (FORMAT.end_token(), CLOSE)]
        yield Thinker(client, journal, end, close)
