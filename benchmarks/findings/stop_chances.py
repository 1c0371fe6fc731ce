"""A real model's exact chance of a stop after its own thinking, what changes it, and whether sampling agrees."""

import asyncio
from functools import partial
from math import log

import pandas as pd

from benchmarks.findings.thinker import FORMAT, MODEL, Thinker
from swarm.agents.stop_chance import stop_chance, token_chance
from swarm.wire.documents import Json

VARIED_CONTEXTS, VARIED_AMONG, SAMPLES = 6, 16, 100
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
    """Those of the first contexts whose thinking was closed soonest, which are the cheapest to read again."""
    rows = filter(None, (model.journal.results.get(f"chance/{n}/baseline") for n in range(VARIED_AMONG)))
    return [row["context"] for row in sorted(rows, key=lambda row: row["thinking_tokens"])[:VARIED_CONTEXTS]]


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
    """No sample would show so small a chance. A bias multiplies the end token's odds by a known factor, so one does."""
    thought = await model.prompt(context) + await model.think(context)
    (line_break,), chance = await model.tokens("\n"), partial(token_chance, model.client, MODEL)
    at_once, breaks = await chance(thought, model.end), await chance(thought, line_break)
    after_break = await chance([*thought, line_break], model.end)
    factor = 1 / (at_once + after_break)
    first, second = (each * factor / (each * factor + 1 - each) for each in (at_once, after_break))
    fields = model.unguarded | {"temperature": 1, "top_p": 1, "logit_bias": {model.end: log(factor)}}
    stops = 0
    for _ in range(SAMPLES // _SAMPLES_AT_ONCE):
        choices = await asyncio.gather(*(model.complete(thought, 2, **fields) for _ in range(_SAMPLES_AT_ONCE)))
        stops += sum(choice["token_ids"] in ([model.end], [line_break, model.end]) for choice in choices)
    expected = first + (1 - first) * breaks / (1 - at_once) * second
    return {"context": context, "bias": log(factor), "expected": expected, "samples": SAMPLES, "stops": stops}
