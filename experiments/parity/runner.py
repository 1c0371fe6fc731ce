"""Run the cases on one engine after another."""

import asyncio
import contextlib
import itertools
import re
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from experiments.parity.cases import Case
from experiments.parity.compare import describe
from experiments.parity.groupings import SHORT_TOKENS, GroupingOptions, groupings, placement_count, write_sizes
from experiments.parity.probe import Output, PlayedOutput, Probe
from experiments.parity.results import Cell, CellFailure, Delta, Matrix, Pass, StreamCount
from experiments.parity.shrink import complexity, shrink
from swarm import eventloop
from swarm.diagnose.calls import same_calls
from swarm.engines import Engine, EngineError, LabEngine, UrlEngine, start_engine
from swarm.engines.backends import backend_named
from swarm.engines.cache import Progress
from swarm.engines.vllm import VLLM
from swarm.errors import SwarmError, UsageError
from swarm.formats import FORMATS
from swarm.lab.choice import ModelChoice, choose_family, shipped_family
from swarm.lab.family import Family
from swarm.proxy.server import serve_proxy
from swarm.record.types import LAB_MODEL_PREFIX
from swarm.repairs.settings import NO_REPAIRS
from swarm.wire import Endpoint, Reply
from swarm.wire.apis import AgentApiName, agent_api
from swarm.wire.client import Client
from swarm.wire.documents import json_object, objects
from swarm.wire.token_sources import identify

ParityFix = Literal["unary", "rescue", "terminator", "k3-parser"]
"""The last is a parser plugin. The others are repairs of the proxy."""

_MISSING_PARSER = re.compile(
    r"invalid (tool call|reasoning) parser|parser '\w+' not found|has not been registered", re.IGNORECASE
)
_SILENCE_SECONDS = 300
_REPORT_SECONDS = 15
_REGROUPING_FIXES = {"unary", "rescue"}
_MOST_TOKENS = 120_000
"""This leaves room for the prompt in the lab's context."""
_GRAMMAR_REFUSED = re.compile(r": Internal server error\Z|Grammar accept_token failed")
"""vLLM's words when its scheduler ends a request, which in the lab only a grammar does, and SGLang's for the same."""


@dataclass(frozen=True, kw_only=True)
class ParitySettings:
    """What to play, and how."""

    cases: Sequence[Case]
    """Each with its dialect settled."""
    apis: Sequence[AgentApiName] = ("chat", "responses")
    groupings: GroupingOptions = field(default_factory=GroupingOptions)
    shrink: bool = True
    fixes: Sequence[ParityFix] = ()
    server_flags: tuple[str, ...] = ()
    model: ModelChoice = field(default_factory=ModelChoice)
    parser_plugin: str | None = None
    learned: Family | None = None
    """The one family to play, where it comes from the tokenizer, the format or the template."""

    @property
    def dialects(self) -> list[str]:
        return list(dict.fromkeys(case.dialect or "" for case in self.cases))

    def model_options(self, dialect: str) -> dict[str, Any]:
        """The fields of a lab that plays this dialect. Each is also a flag."""
        own = {"dialect": "" if self.learned else dialect, "parser_plugin": self.parser_plugin}
        return msgspec.structs.asdict(self.model) | own

    def cases_of(self, dialect: str) -> list[Case]:
        return [case for case in self.cases if case.dialect == dialect]


def _engine_name(spec: LabEngine | UrlEngine) -> str:
    """The engine as --engine takes it."""
    if isinstance(spec, UrlEngine) or spec.checkout or spec.executable:
        return spec.label
    return f"{spec.backend}=={spec.version}"


def run_engine(spec: LabEngine | UrlEngine, settings: ParitySettings, matrix: Matrix, progress: Progress) -> None:
    """Add an engine's cells to `matrix`. It is started once for each dialect, since the parsers are server flags."""
    if isinstance(spec, UrlEngine):
        eventloop.run(_run_pass(Engine(spec, spec.urls), settings, matrix, progress))
        return
    for dialect in settings.dialects:
        configured = _configured(spec, dialect, settings)
        with contextlib.ExitStack() as stack:
            try:
                engine = stack.enter_context(start_engine(configured, progress=progress))
            except EngineError as error:
                if not _lacks_parser(error, configured):
                    raise
                progress(f"{spec.label} has no parser for {dialect}.")
                matrix.cells += _blank_cells(spec, "" if spec.executable else spec.version, dialect, settings)
                continue
            try:
                eventloop.run(_run_pass(engine, settings, matrix, progress))
            finally:
                engine.check()


def _configured(spec: LabEngine, dialect: str, settings: ParitySettings) -> LabEngine:
    backend = backend_named(spec.backend)
    if "k3-parser" in settings.fixes and "k3-parser" not in backend.fixes:
        raise SwarmError(f"{backend.title} cannot load --fix k3-parser. The proxy's `terminator` does the same.")
    # Thousands of requests would bury the errors in the log.
    quiet_log = ("--disable-uvicorn-access-log",) if backend is VLLM else ("--log-level", "warning")
    return msgspec.structs.replace(
        spec,
        **settings.model_options(dialect),
        flags=(*quiet_log, *settings.server_flags),
        fixes=("k3-parser",) if "k3-parser" in settings.fixes and dialect == "kimi-k3" else (),
    )


def _lacks_parser(error: EngineError, spec: LabEngine) -> bool:
    """A parser that the user named is more likely misspelled, and vLLM's error lists the right names."""
    family = choose_family(spec.model_choice)
    names = {family.tool_parser, family.reasoning_parser} - {spec.tool_parser, spec.reasoning_parser, ""}
    error_start = error.cause.partition("(chose from")[0].partition("Available")[0]
    return bool(_MISSING_PARSER.search(error.cause)) and any(name in error_start for name in names)


def _blank_cells(spec: LabEngine | UrlEngine, version: str, dialect: str, settings: ParitySettings) -> list[Cell]:
    name = _engine_name(spec)
    return [
        Cell(engine=name, version=version, api=api, dialect=dialect, case=case.name, status="not available")
        for api in settings.apis
        for case in settings.cases_of(dialect)
    ]


async def _run_pass(engine: Engine, settings: ParitySettings, matrix: Matrix, progress: Progress) -> None:
    """Play the cases of the dialect that a running lab serves."""
    assert isinstance(engine.spec, LabEngine | UrlEngine)
    started = time.monotonic()
    async with Client(Endpoint(engine.url), _SILENCE_SECONDS) as lab, _through_fixes(lab, settings.fixes) as replies:
        family = engine.lab.family if engine.lab else await _served_family(lab, settings)
        dialect = family.name
        cases = {case.name: case for case in settings.cases_of(dialect)}
        if not cases:
            raise SwarmError(f"{engine.spec.label} serves {dialect}, and none of the chosen cases is in that dialect.")
        source, version = await identify(lab)
        if source.engine != VLLM.title:
            matrix.notice = matrix.notice.replace(VLLM.title, "the engine")
        cells = _blank_cells(engine.spec, version or "", dialect, settings)
        probe = Probe(lab, replies, family.served_name, family.format, type(source))
        work = asyncio.gather(*(_fill_cell(cell, cases[cell.case], probe, settings) for cell in cells))
        try:
            while (await asyncio.wait([work], timeout=_REPORT_SECONDS))[1]:
                done = sum(cell.status != "not available" for cell in cells)
                progress(f"  {dialect}: {done} of {len(cells)} cells, {probe.requests:,} requests")
            work.result()
        finally:
            work.cancel()
    seconds = round(time.monotonic() - started, 1)
    matrix.cells += cells
    setup = _setup(family, settings.model.tokenizer) if engine.lab else ""
    matrix.passes.append(
        Pass(engine=_engine_name(engine.spec), dialect=dialect, requests=probe.requests, seconds=seconds, setup=setup)
    )
    failed = sum(cell.status == "fail" for cell in cells)
    progress(f"  {dialect}: {failed} of {len(cells)} cells fail, {probe.requests:,} requests in {seconds:.0f} s")


def _setup(family: Family, tokenizer: str | None) -> str:
    parsers = " and ".join(dict.fromkeys(filter(None, (family.tool_parser, family.reasoning_parser))))
    vocabulary = f"the vocabulary of {tokenizer}" if tokenizer else "a stand-in vocabulary"
    return f"Parsed by {parsers}, with {vocabulary} and {family.template_origin} template."


async def _served_family(lab: Client, settings: ParitySettings) -> Family:
    listing = await lab.fetch("/v1/models")
    served = [str(model.get("id")) for model in objects(json_object(listing).get("data"))]
    for name in (name.removeprefix(LAB_MODEL_PREFIX) for name in served if name.startswith(LAB_MODEL_PREFIX)):
        if settings.learned and name == settings.learned.name:
            return settings.learned
        if name in FORMATS:
            return shipped_family(name)
        raise SwarmError(f"The lab serves {name}. Give the --tokenizer, --chat-template or --format that it was given.")
    raise SwarmError(
        f"{lab.endpoint!r} is not a running lab ({listing.fault or 'it serves no scripted model'}). "
        "Parity dictates each output, which a real model cannot obey. Start a lab with `swarm lab serve`."
    )


@contextlib.asynccontextmanager
async def _through_fixes(lab: Client, fixes: Sequence[ParityFix]) -> AsyncIterator[Client]:
    repairs = {fix: True for fix in fixes if fix != "k3-parser"}
    if not repairs:
        yield lab
        return
    async with (
        serve_proxy(lab.endpoint, msgspec.structs.replace(NO_REPAIRS, **repairs), judge=False) as proxy,
        Client(Endpoint(proxy.url), _SILENCE_SECONDS) as client,
    ):
        yield client


async def _fill_cell(cell: Cell, case: Case, probe: Probe, settings: ParitySettings) -> None:
    """Play one case on one API in every grouping, and shrink what fails."""
    output = Output(await probe.tokenize(case.output), case.truncated)
    if output.length > _MOST_TOKENS:
        raise UsageError(f"The case `{case.name}` has {output.length:,} tokens, and the limit is {_MOST_TOKENS:,}.")
    planned = groupings(case, output.length, settings.groupings)
    unary = await probe.play(cell.api, output, None)
    if _GRAMMAR_REFUSED.search(unary.reply.error or ""):
        cell.tokens, cell.status = output.length, "forbidden"
        return
    streams = await asyncio.gather(*(probe.play(cell.api, output, sizes, unary.reply) for sizes in planned))
    cell.streamed = _count(streams)
    for kind in sorted(set().union(*planned.values())):
        cell.groupings[kind] = _count([trial for trial in streams if kind in planned[trial.sizes or ()]])
    cell.tokens, cell.possible_placements = output.length, placement_count(output.length)
    cell.unary = unary.fault.kind if unary.fault else "ok"
    cell.unlike_unary = sum(not _alike(trial.reply, unary.reply) for trial in streams)
    if probe.source.shows_deltas(agent_api(cell.api)) and _REGROUPING_FIXES.isdisjoint(settings.fixes):
        cell.sizes_confirmed = sum(trial.confirmed for trial in streams)
    by_kind: dict[str, list[PlayedOutput]] = {}
    for trial in (unary, *streams):
        if trial.fault:
            by_kind.setdefault(trial.fault.kind, []).append(trial)
    cell.failures = await asyncio.gather(*(_smallest(probe, cell.api, alike, settings) for alike in by_kind.values()))
    cell.status = "fail" if by_kind else "pass"


def _count(streams: list[PlayedOutput]) -> StreamCount:
    return StreamCount(tried=len(streams), failed=len([trial for trial in streams if trial.fault]))


def _alike(one: Reply, other: Reply) -> bool:
    words = [(reply.reasoning.strip(), reply.text.strip(), reply.truncated) for reply in (one, other)]
    return words[0] == words[1] and same_calls(one.calls, other.calls)


async def _smallest(
    probe: Probe, api: AgentApiName, failures: list[PlayedOutput], settings: ParitySettings
) -> CellFailure:
    # A long output is shrunk from its fewest deltas, since each try costs as much as it has deltas.
    is_short = failures[0].output.length <= SHORT_TOKENS
    trial = min(failures, key=complexity) if is_short else min(failures, key=lambda trial: len(trial.sizes or ()))
    if settings.shrink:
        trial = await shrink(probe, api, trial)
    assert trial.fault
    return CellFailure(
        kind=trial.fault.kind,
        cause=trial.fault.cause,
        count=len(failures),
        output=await probe.spell(trial.output),
        truncated=trial.output.truncated,
        sizes=write_sizes(trial.sizes) if trial.sizes else None,
        deltas=_deltas(trial) if trial.output.length <= SHORT_TOKENS else [],
        detail=trial.fault.detail,
        received=describe(trial.reply),
    )


def _deltas(trial: PlayedOutput) -> list[Delta]:
    spellings = (token.spelling for token in trial.output.tokens)
    return [
        Delta(b"".join(itertools.islice(spellings, size)).decode(errors="backslashreplace"), size)
        for size in trial.sizes or ()
    ]
