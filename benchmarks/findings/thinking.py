"""Stops of a small model that thinks: their exact chance, what changes it, and what cures one. It is not Kimi.

A context is an easy task after one search, which we wrote. The thinking that follows is the model's own.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.findings.journal import Journal
from replay_formats import AssistantTurn, ToolCall, ToolResult, UserMessage
from swarm import eventloop
from swarm.agents.requests import RequestBuilder
from swarm.agents.settings import RunSettings
from swarm.agents.stop_chance import stop_chance, tokens_of
from swarm.agents.tasks import generate
from swarm.agents.tools import TOOLS, call_tool
from swarm.agents.workspace import Workspace
from swarm.engines import DEFAULT_VERSION, LabEngine, start_engine
from swarm.formats import FORMATS, reader_of
from swarm.wire import Endpoint, parse_arguments
from swarm.wire.client import Client
from swarm.wire.documents import Json, encode, parse

MODEL = "HuggingFaceTB/SmolLM3-3B"
CONTEXTS, CURED_CONTEXTS, VARIED_CONTEXTS, SOLITARY_CONTEXTS = 56, 16, 6, 3
OTHER_VERSION = "0.36.0"
THINKING_LIMIT, ANSWER_LIMIT = 640, 192
SAMPLED_ABOVE, SAMPLES = 0.02, 100
NOTE = "Your last reply ended after its thinking, with no text and no tool call. Make the call, or give your answer."
REPLAY_ARMS = {
    "baseline": {},
    "ids sanitised": {"ids": "sanitised"},
    "reasoning_content": {"reasoning": "reasoning_content"},
    "thinkingKeep off": {"thinking_keep": "off"},
    "reasoning stripped": {"thinking_keep": "strip"},
    "failed turn kept": {"failed_thinking": "keep"},
    "failed turn kept, inline": {"failed_thinking": "keep", "reasoning": "inline"},
    "reasoning inline": {"reasoning": "inline"},
}
_FORMAT = FORMATS["qwen3"]
_CLOSE = "</think>"
_WORK = generate(0, CONTEXTS, easy=True)
_AT_ONCE = 14
_PATIENCE_SECONDS = 7200


def stop_cures(work: Path, tables: Path) -> None:
    """Force a stop after real thinking, and try each cure."""
    _study(work, tables, lambda model: (partial(model.try_cures, n) for n in range(CURED_CONTEXTS)))


def replay_formats(work: Path, tables: Path) -> None:
    """Put the thinking of `stop_cures` after each replay format."""
    _study(work, tables, lambda model: (partial(model.vary_replay, n) for n in model.shortest(VARIED_CONTEXTS)))


def stop_chances(work: Path, tables: Path) -> None:
    _study(work, tables, lambda model: (partial(model.think, n) for n in range(CONTEXTS)))


def one_stream(work: Path, tables: Path) -> None:
    """The baseline again, with one request at a time, on another release."""
    jobs = lambda model: (partial(model.alone, n) for n in model.shortest(SOLITARY_CONTEXTS))  # noqa: E731
    _study(work, tables, jobs, version=OTHER_VERSION, at_once=1)


def thinking_tables(work: Path, tables: Path) -> None:
    """Write the tables from whatever has been measured so far."""
    results = Journal(work / "thinking.jsonl").results
    tries, chances = ([row for key, row in results.items() if key.startswith(kind)] for kind in ("cure/", "chance/"))
    tries = [row for row in tries if row["cure"] != "ask again"] + list(_asked_again(results))
    for name, rows in (("stop-cures.csv", list(map(_judged, tries))), ("stop-chances.csv", chances)):
        if rows:
            table = pd.DataFrame(rows).sort_values("context", kind="stable").convert_dtypes()
            table.to_csv(tables / name, index=False, float_format="%.4g")


def _asked_again(results: Json) -> Iterator[Json]:
    """The reply that we cut, with its unforced continuation, is itself a sample of what asking again gives."""
    for context in range(CURED_CONTEXTS):
        spent = len(results.get(f"thought/{context}", ()))
        if rest := results.get(f"cure/{context}/after the thinking/continue"):
            yield _try(context, "either", "ask again", rest["text"], rest["finish_reason"], spent + rest["tokens"])
        elif spent and f"chance/{context}/baseline" not in results:  # Its thinking was never closed.
            yield _try(context, "either", "ask again", "", "length" if spent == THINKING_LIMIT else "stop", spent)


def _study(
    work: Path,
    tables: Path,
    jobs: Callable[["_Model"], Iterable[Callable[[], Awaitable[object]]]],
    version: str = DEFAULT_VERSION,
    at_once: int = _AT_ONCE,
) -> None:
    async def run(url: str) -> None:
        async with Client(Endpoint(url), _PATIENCE_SECONDS) as client:
            (end,), (close,) = [await tokens_of(client, MODEL, text) for text in (_FORMAT.end_token(), _CLOSE)]
            waiting = iter(jobs(_Model(client, Journal(work / "thinking.jsonl"), end, close)))

            async def take_jobs() -> None:
                for job in waiting:
                    await job()

            await asyncio.gather(*(take_jobs() for _ in range(at_once)))

    with start_engine(LabEngine(version=version, weights=MODEL, fixes=("end-guard",)), work / "logs") as engine:
        eventloop.run(run(engine.url))
    thinking_tables(work, tables)


@dataclass
class _Model:
    client: Client
    journal: Journal
    end: int
    close: int

    async def think(self, context: int) -> tuple[list[int], list[int]]:
        """The prompt and the model's thinking. The chance of a stop is taken while the engine still holds both."""
        prompt = await self._prompt(context)
        thought = await self._thought(f"thought/{context}", prompt)
        if thought[-1] == self.close:
            await self._measure(context, "baseline", prompt, thought)
        return prompt, thought

    def shortest(self, count: int) -> list[int]:
        """Those of the cured contexts whose thinking was closed soonest, which are the cheapest to read again."""
        rows = filter(None, (self.journal.results.get(f"chance/{n}/baseline") for n in range(CURED_CONTEXTS)))
        return [row["context"] for row in sorted(rows, key=lambda row: row["thinking_tokens"])[:count]]

    async def alone(self, context: int) -> None:
        prompt, thought = await self.think(context)
        await self._measure(context, f"one stream on {OTHER_VERSION}", prompt, thought)

    async def vary_replay(self, context: int) -> None:
        baseline, thought = await self.think(context)
        for arm, settings in REPLAY_ARMS.items():
            prompt = await self._prompt(context, **settings)
            await self._measure(context, arm, prompt, thought, same_prompt=prompt == baseline)

    async def try_cures(self, context: int) -> None:
        prompt, thought = await self.think(context)
        tries = [self._ask_again(context, "ask again with a note", await self._prompt(context, UserMessage(NOTE)))]
        if thought[-1] == self.close:
            stops = {"after the thinking": thought, "inside the thinking": await self._first_half(thought)}
            for stop, kept in stops.items():
                for cure in ("continue", "end guard"):
                    tries.append(self._answer(context, stop, cure, prompt + kept, 0))
        await asyncio.gather(*tries)

    async def _ask_again(self, context: int, cure: str, prompt: list[int]) -> None:
        thought = await self._thought(f"thought/{context}/{cure}", prompt)
        if thought[-1] == self.close:
            await self._answer(context, "either", cure, prompt + thought, len(thought))
            return

        async def unclosed() -> Json:
            ending = "stop" if thought[-1] == self.end else "length"
            text = await self._text(thought)
            return _try(context, "either", cure, text, ending, len(thought))

        await self.journal.once(f"cure/{context}/either/{cure}", unclosed)

    async def _answer(self, context: int, stop: str, cure: str, thought: list[int], spent: int) -> None:
        async def answer() -> Json:
            choice = await self._complete(thought, ANSWER_LIMIT, guarded=cure == "end guard")
            text, tokens = "<think>\n</think>" + choice["text"], spent + len(choice["token_ids"])
            return _try(context, stop, cure, text, choice["finish_reason"], tokens)

        await self.journal.once(f"cure/{context}/{stop}/{cure}", answer)

    async def _measure(
        self, context: int, arm: str, prompt: list[int], thought: list[int], *, same_prompt: bool = False
    ) -> None:
        async def measure() -> Json:
            row = {"context": context, "arm": arm, "prompt_changed": arm in REPLAY_ARMS and arm != "baseline"}
            if same_prompt:
                return self.journal.results[f"chance/{context}/baseline"] | row | {"prompt_changed": False}
            chance = await stop_chance(self.client, MODEL, _FORMAT, prompt + thought)
            samples = SAMPLES if chance > SAMPLED_ABOVE else 0
            stops = await self._count_stops(prompt + thought, samples)
            return row | {"thinking_tokens": len(thought), "chance": chance, "samples": samples, "stops": stops}

        await self.journal.once(f"chance/{context}/{arm}", measure)

    async def _count_stops(self, thought: list[int], samples: int) -> int:
        stops = [[self.end], [*await tokens_of(self.client, MODEL, "\n"), self.end]]
        count = 0
        for _ in range(samples // 10):
            tries = (self._complete(thought, 2, temperature=1, top_p=1) for _ in range(10))
            count += sum(choice["token_ids"] in stops for choice in await asyncio.gather(*tries))
        return count

    async def _thought(self, key: str, prompt: list[int]) -> list[int]:
        async def think() -> list[int]:
            return (await self._complete(prompt, THINKING_LIMIT, stop_token_ids=[self.end, self.close]))["token_ids"]

        return await self.journal.once(key, think)

    async def _first_half(self, thought: list[int]) -> list[int]:
        """Up to the last full stop before the middle, and then closed, as both cures would close it."""
        cut = len(thought) // 2
        while cut > 1 and not (await self._text(thought[cut - 1 : cut])).rstrip().endswith("."):
            cut -= 1
        ends_line = (await self._text(thought[cut - 1 : cut])).endswith("\n")
        return thought[:cut] + await tokens_of(self.client, MODEL, _CLOSE if ends_line else f"\n{_CLOSE}")

    async def _prompt(self, context: int, *more: UserMessage, **settings: str) -> list[int]:
        """The baseline drops the failed turn, so only the arms that keep one show it."""
        task, builder = _WORK.tasks[context], RequestBuilder(RunSettings(profile="small", **settings), MODEL)
        name = task.name.split()[-1]
        pattern = f"def {name}" if name.islower() else f"{name}( =|` )"
        search = ToolCall("functions.Grep:0", "Grep", json.dumps({"pattern": pattern}))
        conversation = [
            builder.system,
            UserMessage(task.prompt),
            AssistantTurn(reasoning=f"I will search for {name} first.", calls=(search,)),
            ToolResult(search.id, call_tool(Workspace(_WORK.files), search.name, search.arguments)),
            AssistantTurn(reasoning="The search has found it. I will take the next step.", failed=True),
            *more,
        ]
        request = parse(builder.body(conversation, token_ids=False))
        answer = await self.client.fetch("/tokenize", {key: request[key] for key in ("model", "messages", "tools")})
        return parse(answer.response)["tokens"]

    async def _complete(self, prompt: list[int], limit: int, *, guarded: bool = False, **fields: object) -> Json:
        request = {"model": MODEL, "prompt": prompt, "max_tokens": limit, "return_token_ids": True}
        # The end guard leaves a request alone that ignores the end token, which then ends it as a stop token.
        unguarded = {} if guarded else {"ignore_eos": True, "stop_token_ids": [self.end]}
        exchange = await self.client.send("completions", encode(request | unguarded | fields))
        return parse(exchange.response)["choices"][0]

    async def _text(self, tokens: list[int]) -> str:
        return parse((await self.client.fetch("/detokenize", {"model": MODEL, "tokens": tokens})).response)["prompt"]


def _try(context: int, stop: str, cure: str, text: str, finish_reason: str, tokens: int) -> Json:
    return {
        "context": context,
        "stop": stop,
        "cure": cure,
        "finish_reason": finish_reason,
        "tokens": tokens,
        "text": text,
    }


def _judged(tried: Json) -> Json:
    """A sound answer ends by itself, says or calls something, and has no broken or bare call and no more thinking."""
    text = tried["text"].removesuffix(_FORMAT.end_token())
    said, workspace = reader_of(_FORMAT).read(text), Workspace(_WORK.files)
    for call in said.calls:
        call_tool(workspace, call.name or "", call.arguments)
    sound = (
        tried["finish_reason"] == "stop"
        and bool(said.calls or said.text.strip())
        and all(call.name in TOOLS and parse_arguments(call.arguments) is not None for call in said.calls)
        and '"arguments"' not in said.text
        and text.count("think>") <= 2
    )
    solved = sound and _WORK.tasks[tried["context"]].goal.is_met(workspace, said.text)
    kept = {name: tried[name] for name in ("context", "stop", "cure", "finish_reason", "tokens")}
    return kept | {"calls": len(said.calls), "sound": sound, "solved": solved}
