"""The order of the measurements on the model that thinks."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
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
    async def study(url: str, version: str) -> None:
        async with thinker_at(url, Journal(work / "thinking.jsonl")) as model:
            if version == DEFAULT_VERSION:
                await _on_the_usual_release(model, work)
            else:
                await at_once(partial(measure, model, n, f"vLLM {version}") for n in varied_contexts(model))

    for version in (DEFAULT_VERSION, OTHER_VERSION):
        with start_engine(LabEngine(version=version, weights=MODEL, fixes=("end-guard",)), work / "logs") as engine:
            eventloop.run(study(engine.url, version))
        thinking_tables(work, tables)


def thinking_tables(work: Path, tables: Path) -> None:
    """Write the tables from whatever has been measured so far."""
    results = Journal(work / "thinking.jsonl").results
    forced_stops.table_of(results).to_csv(tables / "stop-cures.csv", index=False)
    for kind, name in (("chance", "stop-chances.csv"), ("sampled", "stop-samples.csv")):
        stop_chances.table_of(results, kind).to_csv(tables / name, index=False, float_format="%.4g")


async def _on_the_usual_release(model: Thinker, work: Path) -> None:
    cured = ((context, *each) for context in range(forced_stops.CONTEXTS) for each in forced_stops.TRIES)
    cures = [partial(forced_stops.try_cure, model, work, *each) for each in cured]
    await at_once([*cures, *(partial(measure, model, context) for context in range(CONTEXTS))])
    for context in varied_contexts(model):
        await measure(model, context, "one stream")
        await check_by_sampling(model, context)
        await at_once(partial(measure, model, context, arm) for arm in stop_chances.REPLAY_ARMS)


async def at_once(jobs: Iterable[Callable[[], Awaitable[object]]]) -> None:
    waiting = iter(jobs)

    async def take_jobs() -> None:
        for job in waiting:
            await job()

    await asyncio.gather(*(take_jobs() for _ in range(_AT_ONCE)))
