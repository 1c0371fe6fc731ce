"""A real model's exact chance of a stop after its own thinking, what changes it, and whether sampling agrees."""

import asyncio
from functools import partial
from math import log

import pandas as pd

from benchmarks.findings.thinker import FORMAT, MODEL, Thinker
from swarm.agents.stop_chance import stop_chance, token_chance
from swarm.wire.documents import Json

VARIED_CONTEXTS, VARIED_AMONG, SAMPLES = 6, 16, 50
REPLAY_ARMS = {
    "ids sanitised": {"ids": "sanitised"},
    "reasoning_content": {"reasoning": "reasoning_content"},
    "thinkingKeep off": {"thinking_keep": "off"},
    "reasoning stripped": {"thinking_keep": "strip"},
    "failed turn kept": {"failed_thinking": "keep"},
    "failed turn kept, inline": {"failed_thinking": "keep", "reasoning": "inline"},
    "reasoning inline": {"reasoning": "inline"},
}
_SAMPLES_AT_ONCE = 10


def varied_contexts(model: Thinker) -> list[int]:
    """Those of the first contexts with the shortest thinking, which are the cheapest to read again."""
    return sorted(range(VARIED_AMONG), key=lambda n: len(model.journal.results[f"thought/{n}"]))[:VARIED_CONTEXTS]


async def measure(model: Thinker, context: int, arm: str = "baseline") -> None:
    """Every arm has the thinking that the baseline gave."""
    written = await model.think(context)
    thought = await model.closed(written)

    async def row() -> Json:
        prompt = await model.prompt(context, **REPLAY_ARMS.get(arm, {}))
        place = {"context": context, "arm": arm, "prompt_changed": prompt != await model.prompt(context)}
        if arm in REPLAY_ARMS and not place["prompt_changed"]:
            return model.journal.results[f"chance/{context}/baseline"] | place
        chance = await stop_chance(model.client, MODEL, FORMAT, prompt + thought)
        return place | {"thinking_tokens": len(thought), "closed_by_us": thought != written, "chance": chance}

    await model.journal.once(f"chance/{context}/{arm}", row)


async def check_by_sampling(model: Thinker, context: int) -> None:
    await model.journal.once(f"sampled/{context}", partial(_sampled, model, context))


def table_of(results: Json, kind: str) -> pd.DataFrame:
    rows = [row for key, row in results.items() if key.startswith(f"{kind}/")]
    return pd.DataFrame(rows).sort_values("context", kind="stable").convert_dtypes()


async def _sampled(model: Thinker, context: int) -> Json:
    """No sample would show so small a chance. If it is right, this bias on the end token makes the odds even."""
    thought = await model.prompt(context) + await model.think(context) + await model.tokens("\n\n")
    chance, stops = await token_chance(model.client, MODEL, thought, model.end), 0
    fields = model.unguarded | {"temperature": 1, "top_p": 1, "logit_bias": {model.end: log((1 - chance) / chance)}}
    for _ in range(SAMPLES // _SAMPLES_AT_ONCE):
        choices = await asyncio.gather(*(model.complete(thought, 1, **fields) for _ in range(_SAMPLES_AT_ONCE)))
        stops += sum(choice["token_ids"] == [model.end] for choice in choices)
    return {"context": context, "chance_after_a_blank_line": chance, "samples": SAMPLES, "stops": stops}
