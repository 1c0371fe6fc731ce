"""The order of the measurements on the model that thinks."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.findings import forced_stops, stop_chances
from benchmarks.findings.journal import Journal
from benchmarks.findings.stop_chances import check_by_sampling, measure, varied_contexts
from benchmarks.findings.thinker import CONTEXTS, MODEL, Thinker, thinker_at
from swarm import eventloop
from swarm.engines import DEFAULT_VERSION, LabEngine, start_engine

OTHER_VERSION = "0.36.0"
_AT_ONCE = 28


def real_stops(work: Path, tables: Path) -> None:
    for version in (DEFAULT_VERSION, OTHER_VERSION):
        study(work, version)
        thinking_tables(work, tables)


def study(work: Path, version: str) -> None:
    async def run(url: str) -> None:
        async with thinker_at(url, Journal(work / "thinking.jsonl")) as model:
            if version == DEFAULT_VERSION:
                await _on_the_usual_release(model, work)
            else:
                await at_once(partial(measure, model, n, f"vLLM {version}") for n in varied_contexts(model))

    with start_engine(LabEngine(version=version, weights=MODEL, fixes=("end-guard",)), work / "logs") as engine:
        eventloop.run(run(engine.url))


def thinking_tables(work: Path, tables: Path) -> None:
    """Write the tables from whatever has been measured so far."""
    results = Journal(work / "thinking.jsonl").results
    forced_stops.table_of(results).to_csv(tables / "stop-cures.csv", index=False)
    for kind, name in (("chance", "stop-chances.csv"), ("sampled", "stop-samples.csv")):
        stop_chances.table_of(results, kind).to_csv(tables / name, index=False, float_format="%.4g")


async def _on_the_usual_release(model: Thinker, work: Path) -> None:
    cured = ((context, *each) for context in range(forced_stops.CONTEXTS) for each in forced_stops.TRIES)
    cures = [partial(forced_stops.try_cure, model, work, *each) for each in cured]
    await at_once([*cures, *(partial(model.think, context) for context in range(CONTEXTS))])
    await at_once(partial(measure, model, context) for context in varied_contexts(model))
    for context in varied_contexts(model):
        await measure(model, context, "one stream")
        await check_by_sampling(model, context)
    for context, arm in product(varied_contexts(model), stop_chances.REPLAY_ARMS):
        await measure(model, context, arm)
    for context in range(CONTEXTS):
        await measure(model, context)


async def at_once(jobs: Iterable[Callable[[], Awaitable[object]]]) -> None:
    waiting = iter(jobs)

    async def take_jobs() -> None:
        for job in waiting:
            await job()

    await asyncio.gather(*(take_jobs() for _ in range(_AT_ONCE)))
