"""Play one case on one API in every grouping, and shrink what fails."""

import asyncio
import itertools
import re
from dataclasses import dataclass

from experiments.parity.cases import Case
from experiments.parity.compare import describe
from experiments.parity.groupings import SHORT_TOKENS, GroupingOptions, groupings, placement_count, write_sizes
from experiments.parity.probe import Output, ParityApi, PlayedOutput, Probe, shows_sizes
from experiments.parity.results import Cell, CellFailure, Delta, StreamCount
from experiments.parity.shrink import complexity, shrink
from swarm.diagnose.calls import same_calls
from swarm.errors import UsageError
from swarm.wire import Reply

_MOST_TOKENS = 120_000
"""This leaves room for the prompt in the lab's context."""
_GRAMMAR_REFUSED = re.compile(r": Internal server error\Z|Grammar accept_token failed")
"""vLLM's words when its scheduler ends a request, which in the lab only a grammar does, and SGLang's for the same."""


@dataclass(frozen=True)
class CellOptions:
    groupings: GroupingOptions
    shrink: bool = True
    sizes_shown: bool = True
    """False when a fix regroups the deltas."""


async def fill_cell(cell: Cell, case: Case, probe: Probe, options: CellOptions) -> None:
    output = Output(await probe.tokenize(case.output), case.truncated)
    if output.length > _MOST_TOKENS:
        raise UsageError(f"The case `{case.name}` has {output.length:,} tokens, and the limit is {_MOST_TOKENS:,}.")
    planned = groupings(case, output.length, options.groupings)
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
    if shows_sizes(cell.api, probe.source) and options.sizes_shown:
        cell.sizes_confirmed = sum(trial.confirmed for trial in streams)
    by_kind: dict[str, list[PlayedOutput]] = {}
    for trial in (unary, *streams):
        if trial.fault:
            by_kind.setdefault(trial.fault.kind, []).append(trial)
    cell.failures = await asyncio.gather(*(_smallest(probe, cell.api, alike, options) for alike in by_kind.values()))
    cell.status = "fail" if by_kind else "pass"


def _count(streams: list[PlayedOutput]) -> StreamCount:
    return StreamCount(tried=len(streams), failed=len([trial for trial in streams if trial.fault]))


def _alike(one: Reply, other: Reply) -> bool:
    words = [(reply.reasoning.strip(), reply.text.strip(), reply.truncated) for reply in (one, other)]
    return words[0] == words[1] and same_calls(one.calls, other.calls)


async def _smallest(probe: Probe, api: ParityApi, failures: list[PlayedOutput], options: CellOptions) -> CellFailure:
    # A long output is shrunk from its fewest deltas, since each try costs as much as it has deltas.
    is_short = failures[0].output.length <= SHORT_TOKENS
    trial = min(failures, key=complexity) if is_short else min(failures, key=lambda trial: len(trial.sizes or ()))
    if options.shrink:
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
