"""Reduce a recording to counts, in one pass and in memory that does not grow with its attempts."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from analysis.experiment_folder import Load
from swarm.diagnose import INFRASTRUCTURE, Cause, Decoder, JudgedAttempt, Symptom, judge_recording
from swarm.diagnose.verdicts import recorded_dialect
from swarm.errors import SwarmError
from swarm.formats import Format
from swarm.formats.detection import detect_format
from swarm.record import Attempt, Recording
from swarm.stats.rates import Count
from swarm.text import printable

FAULTS: frozenset[Symptom] = frozenset(
    {"degenerate", "think_only", "empty", "leaked_marker", "broken_call", "lost_call"}
)
"""The reply ended normally, and yet is of no use or not what the model wrote."""
MOST_SPANS = 10_000
# Requests are large, so only this many of a run's failures of each cause have theirs read.
_MOST_HISTORIES = 300
_MOST_HEALTHY_HISTORIES = 40
_SWAYED_BY_IDS: frozenset[Cause] = frozenset({"bad_call_id", "eos_after_think", "eos_in_think", "unknown"})
# A quote inside a JSON string is escaped, so this matches keys only.
_FOREIGN_ID = re.compile(rb'call_id"\s*:\s*"(?!functions\.[^":]+:\d+")')
_ID_THAT_NAMES = re.compile(rb'call_id"\s*:\s*"functions[._]')
_EXAMPLE_CHARACTERS = 1200


class AttemptKind(NamedTuple):
    """What attempts are counted by."""

    first: bool
    """Not a retry."""
    symptom: Symptom
    cause: Cause
    think_only_stop: bool
    foreign_ids: bool | None
    """Whether the history held a call id that is not in Kimi K2's form. None where it was not read."""
    ids_name_functions: bool = True
    """False where the model is not known to be one whose call ids name the function. Its ids are no suspects."""

    @property
    def is_faulty(self) -> bool:
        """A loop is a fault even when it is the token limit that ends it."""
        return self.symptom in FAULTS or self.cause == "degenerate_output"


class RunFacts(msgspec.Struct, kw_only=True):
    """What is known of a run besides its attempts."""

    agents_completed: int = 0
    agents_lost: int = 0
    peak_requests: int | None = None
    """In flight at once, as the client counted them."""
    mean_requests: float | None = None
    client_bottleneck: bool = False
    generated_tokens: int | None = None
    """Billed for all attempts. None if the server did not say for one that it answered."""
    agent_seconds: float | None = None
    """From each agent's first request to its last reply, summed over the agents."""


@dataclass(kw_only=True)
class RunTally:
    block: int
    arm: str
    kinds: Counter[AttemptKind]
    facts: RunFacts
    engine_version: str | None = None
    server_load: Load | None = None

    def share(self, counted: Callable[[AttemptKind], bool]) -> Count:
        """Among the first attempts that were answered."""
        firsts = [(kind, n) for kind, n in self.kinds.items() if kind.first and kind.symptom not in INFRASTRUCTURE]
        return Count(sum(n for kind, n in firsts if counted(kind)), sum(n for _, n in firsts))

    def total(self, counted: Callable[[AttemptKind], bool]) -> int:
        """Among all attempts."""
        return sum(n for kind, n in self.kinds.items() if counted(kind))


class TimelineSpan(msgspec.Struct, frozen=True, array_like=True):
    """One attempt on a timeline."""

    agent: str
    started: float
    ended: float
    first: bool
    symptom: Symptom
    think_only_stop: bool


class Timeline(msgspec.Struct, frozen=True, kw_only=True):
    """A run's first `MOST_SPANS` attempts, in seconds from the earliest."""

    block: int
    arm: str
    spans: list[TimelineSpan]
    lost_agents: list[str]


class Example(msgspec.Struct, frozen=True, kw_only=True):
    """One failure. Its text is the model's, and untrusted."""

    arm: str
    agent: str
    step: int
    symptom: Symptom
    cause: Cause
    evidence: str
    generated: str | None
    received: str


@dataclass(kw_only=True)
class Reading:
    """All that one pass over a recording gives."""

    tally: RunTally
    timeline: Timeline
    examples: dict[Cause, Example] = field(default_factory=dict)
    by_agent: dict[str, Count] = field(default_factory=dict)
    """Think-only stops among each agent's first attempts."""


class _CostMeter:
    def __init__(self) -> None:
        self.tokens: int | None = 0
        self._at_work: dict[str, tuple[float, float]] = {}

    def add(self, judged: JudgedAttempt) -> None:
        attempt, billed = judged.attempt, judged.attempt.reply.usage.completion_tokens
        if self.tokens is not None and judged.verdict.symptom not in INFRASTRUCTURE:
            self.tokens = None if billed is None else self.tokens + billed
        if attempt.started:
            first, last = self._at_work.get(attempt.agent, (attempt.started, attempt.started))
            self._at_work[attempt.agent] = min(first, attempt.started), max(last, attempt.ended)

    @property
    def seconds(self) -> float | None:
        return round(sum(last - first for first, last in self._at_work.values()), 3) if self._at_work else None


def read_recording(recording: Recording, block: int, arm: str, decoder: Decoder | None = None) -> Reading:
    kinds: Counter[AttemptKind] = Counter()
    seen: Counter[Cause] = Counter()
    spans: list[TimelineSpan] = []
    examples: dict[Cause, Example] = {}
    by_agent: dict[str, Count] = {}
    dialect, cost = recorded_dialect(recording.info), _CostMeter()
    for judged in judge_recording(recording, decoder):
        attempt, symptom, cause = judged.attempt, judged.verdict.symptom, judged.verdict.cause
        first, stop = attempt.retry == 0, judged.is_think_only_stop
        seen[cause] += not attempt.counted_as
        most = _MOST_HEALTHY_HISTORIES if cause == "none" else _MOST_HISTORIES * (cause in _SWAYED_BY_IDS)
        kind = AttemptKind(first, symptom, cause, stop, *_ids_of(attempt, dialect, reads_history=seen[cause] <= most))
        kinds[kind] += 1
        cost.add(judged)
        if judged.counts_as_first:
            failures, requests = by_agent.get(attempt.agent, (0, 0))
            by_agent[attempt.agent] = Count(failures + stop, requests + 1)
        if attempt.started and len(spans) < MOST_SPANS:
            spans.append(
                TimelineSpan(attempt.agent, attempt.started, max(attempt.started, attempt.ended), first, symptom, stop)
            )
        if kind.is_faulty and cause not in examples and not attempt.counted_as:
            examples[cause] = _example(judged, arm)
    lost = [outcome.agent for outcome in recording.outcomes if not outcome.completed]
    return Reading(
        tally=RunTally(
            block=block,
            arm=arm,
            kinds=kinds,
            facts=_facts(recording, cost),
            engine_version=recording.info.server_version,
        ),
        timeline=Timeline(block=block, arm=arm, spans=_from_zero(spans), lost_agents=lost),
        examples=examples,
        by_agent=by_agent,
    )


def _ids_of(attempt: Attempt, dialect: Format | None, *, reads_history: bool) -> tuple[bool | None, bool]:
    """The last two fields of an `AttemptKind`."""
    dialect = dialect or detect_format(attempt.reply.model, attempt.generated if reads_history else None)
    known = bool(dialect and any(form.id for form in dialect.calls))
    if not reads_history or (dialect and not known):
        return (False if reads_history else None), known
    try:
        exchange = attempt.exchange()
    except SwarmError:
        return None, known  # A damaged request does not spoil the verdict on its reply.
    if not (exchange and exchange.request):
        return None, known
    # Where the model is not recognised, ids such as `functions_Read_0` give its family away.
    known = known or bool(_ID_THAT_NAMES.search(exchange.request))
    return known and bool(_FOREIGN_ID.search(exchange.request)), known


def _facts(recording: Recording, cost: _CostMeter) -> RunFacts:
    agents = Counter(outcome.completed for outcome in recording.outcomes if not outcome.lead)
    load = recording.load
    return RunFacts(
        agents_completed=agents[True],
        agents_lost=agents[False],
        peak_requests=load.peak_requests if load else None,
        mean_requests=round(load.mean_requests, 2) if load else None,
        client_bottleneck=bool(load and load.bottleneck),
        generated_tokens=cost.tokens,
        agent_seconds=cost.seconds,
    )


def _from_zero(spans: list[TimelineSpan]) -> list[TimelineSpan]:
    origin = min((span.started for span in spans), default=0.0)
    return [
        msgspec.structs.replace(span, started=round(span.started - origin, 4), ended=round(span.ended - origin, 4))
        for span in spans
    ]


def _example(judged: JudgedAttempt, arm: str) -> Example:
    attempt, reply = judged.attempt, judged.attempt.reply
    short = _EXAMPLE_CHARACTERS // 3
    calls = "; ".join(f"{call.name}({call.arguments})" for call in reply.calls)
    received = {"reasoning": reply.reasoning, "text": reply.text, "calls": calls, "finish_reason": reply.finish_reason}
    return Example(
        arm=arm,
        agent=printable(attempt.agent, 100),
        step=attempt.step,
        symptom=judged.verdict.symptom,
        cause=judged.verdict.cause,
        evidence=printable(judged.verdict.evidence, _EXAMPLE_CHARACTERS),
        generated=None if attempt.generated is None else printable(attempt.generated, _EXAMPLE_CHARACTERS),
        received="\n".join(f"{name}: {printable(value or '(none)', short)}" for name, value in received.items()),
    )
