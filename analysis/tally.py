"""Reduce a recording to counts, in one pass and in memory that does not grow with its attempts."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, TypeVar, get_args

import msgspec

from analysis.comparison import Counts
from analysis.experiment_folder import Load
from swarm.diagnose import CAUSES, INFRASTRUCTURE, Cause, Culprit, JudgedAttempt, Outcomes, Symptom, judge_recording
from swarm.diagnose.verdicts import recorded_format
from swarm.errors import SwarmError
from swarm.formats import Format
from swarm.formats.detection import detect_format
from swarm.formats.tokenizer import Decoder
from swarm.record import Attempt, Recording
from swarm.render.attempt import panels
from swarm.stats.rates import Count
from swarm.text import printable

FAULTS = frozenset(get_args(Symptom)) - INFRASTRUCTURE - {"truncated", "ok"}
"""The reply ended normally, and yet is of no use or not what the model wrote."""
MOST_SPANS = 10_000
# The most requests of a run whose history is searched for foreign ids, by cause. Requests are large.
_HISTORIES = {"none": 40, "bad_call_id": 300, "eos_after_think": 300, "eos_in_think": 300, "unknown": 300}
# A quote inside a JSON string is escaped, so this matches keys only.
_FOREIGN_ID = re.compile(rb'call_id"\s*:\s*"(?!functions\.[^":]+:\d+")')
_ID_THAT_NAMES = re.compile(rb'call_id"\s*:\s*"functions[._]')
_NO_FAULT = (Culprit.NOBODY, Culprit.CONNECTION, Culprit.UNPROVEN)
_EXAMPLE_CHARACTERS = 1200

Key = TypeVar("Key")
Fate = Literal["delivered", "cured", "hidden", "abandoned"]
"""What came of a server's reply. A hidden one answered a proxy's own try, and an abandoned one's client hung up."""


class AttemptKind(msgspec.Struct, frozen=True, kw_only=True):
    """What attempts are counted by."""

    first: bool
    """Neither a client's retry nor a proxy's."""
    symptom: Symptom
    cause: Cause
    think_only_stop: bool
    foreign_ids: bool | None = None
    """Whether the history held a call id that is not in Kimi K2's form. None where it was not read."""
    ids_name_functions: bool = True
    """Whether the model is known to name the function in its call ids. Only then can ids cause a failure."""
    fate: Fate = "delivered"
    suspicions: str = ""
    """Their names, separated by blanks."""

    @property
    def is_faulty(self) -> bool:
        """A refusal, a loop or a full context is a fault too, whichever way it ended the reply."""
        if self.symptom in FAULTS or self.cause == "degenerate_output":
            return True
        return self.cause != "length" and CAUSES[self.cause].culprit not in _NO_FAULT

    @property
    def is_answered(self) -> bool:
        return self.symptom not in INFRASTRUCTURE and self.fate != "abandoned"


class RunFacts(msgspec.Struct, kw_only=True):
    """What is known of a run besides its attempts."""

    block: int
    arm: str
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
    engine_version: str | None = None
    stop_chance: float | None = None


class RunTally(RunFacts, kw_only=True):
    kinds: Counter[AttemptKind] = msgspec.field(default_factory=Counter)
    server_load: Load | None = None

    @property
    def agents(self) -> Count:
        return Count(self.agents_lost, self.agents_lost + self.agents_completed)

    @property
    def load_reached(self) -> float:
        """The most requests at once, by the server's count or else by the client's."""
        return (self.server_load.peak_running if self.server_load else 0) or self.peak_requests or 0

    def share(self, counted: Callable[[AttemptKind], bool]) -> Count:
        """Among the first attempts that were answered, and those that are counted for being refused."""
        among = self.total(lambda kind: kind.first and (kind.is_answered or counted(kind)))
        return Count(self.total(lambda kind: kind.first and counted(kind)), among)

    def total(self, counted: Callable[[AttemptKind], bool]) -> int:
        """Among all attempts."""
        return sum(n for kind, n in self.kinds.items() if counted(kind))


def count_by(runs: Iterable[RunTally], key: Callable[[AttemptKind], Key | None]) -> Counter[Key]:
    """All attempts of the runs, less those whose key is None, in an order that does not depend on the runs' own."""
    counts: Counter[Key] = Counter()
    for kind, count in sorted((item for run in runs for item in run.kinds.items()), key=lambda item: item[0].cause):
        if (found := key(kind)) is not None:
            counts[found] += count
    return counts


def engine_versions(runs: Iterable[RunTally]) -> list[str]:
    return sorted({run.engine_version for run in runs if run.engine_version})


class TimelineSpan(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """One attempt on a timeline."""

    agent: str
    started: float
    ended: float
    first: bool
    symptom: Symptom
    think_only_stop: bool
    fate: Fate = "delivered"


class Timeline(msgspec.Struct, frozen=True):
    """A run's first `MOST_SPANS` attempts, in seconds from the first that was recorded."""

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
    panels: dict[str, str] = {}
    """By title: what the model generated, what the server sent, and what the client received."""
    engine: str | None = None


class RunReading:
    """All that one pass over a recording gives."""

    def __init__(self, recording: Recording, block: int, arm: str, decoder: Decoder | None = None) -> None:
        self.tally = RunTally(block=block, arm=arm, generated_tokens=0, engine_version=recording.info.server_version)
        self.timeline = Timeline(block, arm, [], [])
        self.outcomes, self.info = Outcomes(), recording.info
        self.examples: dict[Cause, Example] = {}
        self.by_agent: dict[str, RunTally] = defaultdict(lambda: RunTally(block=block, arm=arm))
        self._kinds: dict[AttemptKind, AttemptKind] = {}
        self._format = recorded_format(recording.info)
        self._seen: Counter[Cause] = Counter()
        self._origin = 0.0
        self._at_work: dict[str, tuple[float, float]] = {}
        for judged in judge_recording(recording, decoder):
            self._add(judged)
        self._add_context(recording)

    def _add(self, judged: JudgedAttempt) -> None:
        attempt, kind, tally = judged.attempt, self._kind(judged), self.tally
        kind = self._kinds.setdefault(kind, kind)  # Equal kinds share one object, which saves memory.
        tally.kinds[kind] += 1
        self.by_agent[attempt.agent].kinds[kind] += 1
        self.outcomes.add(judged)
        self.info = attempt.segment or self.info
        if tally.generated_tokens is not None and kind.is_answered:
            billed = attempt.reply.usage.completion_tokens
            tally.generated_tokens = None if billed is None else tally.generated_tokens + billed
        if attempt.started:
            first, last = self._at_work.get(attempt.agent, (attempt.started, attempt.started))
            self._at_work[attempt.agent] = min(first, attempt.started), max(last, attempt.ended)
        if attempt.started and len(spans := self.timeline.spans) < MOST_SPANS:
            self._origin = self._origin or attempt.started
            start, end = round(attempt.started - self._origin, 4), round(attempt.ended - self._origin, 4)
            place = attempt.agent, start, max(start, end)
            spans.append(TimelineSpan(*place, kind.first, kind.symptom, kind.think_only_stop, kind.fate))
        if kind.is_faulty and kind.cause not in self.examples and not attempt.counted_as and not attempt.asked_by:
            self.examples[kind.cause] = _example(judged, tally.arm)

    def _kind(self, judged: JudgedAttempt) -> AttemptKind:
        attempt, cause = judged.attempt, judged.verdict.cause
        self._seen[cause] += 0 if attempt.counted_as else 1
        foreign, named = _ids_of(attempt, self._format, reads_history=self._seen[cause] <= _HISTORIES.get(cause, 0))
        return AttemptKind(
            first=attempt.retry == 0 and not attempt.asked_by,
            symptom=judged.verdict.symptom,
            cause=cause,
            think_only_stop=judged.is_think_only_stop,
            foreign_ids=foreign,
            ids_name_functions=named,
            fate=fate_of(judged),
            suspicions=" ".join(judged.verdict.suspicions),
        )

    def _add_context(self, recording: Recording) -> None:
        tally, agents = self.tally, Counter(outcome.completed for outcome in recording.outcomes if not outcome.lead)
        tally.agents_completed, tally.agents_lost = agents[True], agents[False]
        self.timeline.lost_agents.extend(outcome.agent for outcome in recording.outcomes if not outcome.completed)
        if load := recording.load:
            tally.peak_requests, tally.mean_requests = load.peak_requests, round(load.mean_requests, 2)
            tally.client_bottleneck = load.bottleneck
        if self._at_work:
            tally.agent_seconds = round(sum(last - first for first, last in self._at_work.values()), 3)


def fate_of(judged: JudgedAttempt) -> Fate:
    if judged.delivered is None:
        return "hidden"
    if judged.verdict.symptom == "ok":
        return "abandoned" if judged.attempt.reply.client_left else "delivered"
    return "cured" if judged.delivered == "ok" else "delivered"


def _ids_of(attempt: Attempt, format: Format | None, *, reads_history: bool) -> tuple[bool | None, bool]:
    """Whether the history held a foreign id, and whether the model's ids name functions."""
    format = format or detect_format(attempt.reply.model, attempt.generated if reads_history else None)
    named = bool(format and any(form.id for form in format.calls))
    if not reads_history or (format and not named):
        return (False if reads_history else None), named
    # A damaged request does not spoil the verdict on its reply.
    with suppress(SwarmError):
        if (exchange := attempt.exchange()) and exchange.request:
            # Where the model is not recognised, ids such as `functions_Read_0` give its family away.
            named = named or bool(_ID_THAT_NAMES.search(exchange.request))
            return named and bool(_FOREIGN_ID.search(exchange.request)), named
    return None, named


def _example(judged: JudgedAttempt, arm: str) -> Example:
    attempt = judged.attempt
    return Example(
        arm=arm,
        agent=printable(attempt.agent, 100),
        step=attempt.step,
        symptom=judged.verdict.symptom,
        cause=judged.verdict.cause,
        evidence=printable(judged.verdict.evidence, _EXAMPLE_CHARACTERS),
        panels={panel.title: panel.as_text(_EXAMPLE_CHARACTERS) for panel in panels(attempt)},
        engine=judged.engine(),
    )


@dataclass(frozen=True)
class Outcome:
    """What is counted in a run. The first in `OUTCOMES` is the primary one."""

    name: str
    label: str
    among: str
    count: Callable[[RunTally], Count]

    @property
    def title(self) -> str:
        return f"{self.label.capitalize()}, as a share of {self.among}"

    def counts(self, runs: Iterable[RunTally]) -> Counts:
        return {(run.block, run.arm): count for run in runs if (count := self.count(run)).requests}


def _retries(run: RunTally) -> Count:
    """Those of clients. A retry after an infrastructure failure is left out with it."""
    retries = run.total(lambda kind: not kind.first and kind.fate != "hidden")
    unanswered = run.total(lambda kind: kind.symptom in INFRASTRUCTURE and kind.fate == "delivered")
    attempts = run.total(lambda kind: kind.fate != "hidden")
    return Count(max(0, retries - unanswered), attempts - unanswered)


def _of_first_attempts(name: str, label: str, counted: Callable[[AttemptKind], bool]) -> Outcome:
    return Outcome(name, label, "first attempts", lambda run: run.share(counted))


THINK_ONLY_STOPS = _of_first_attempts("think_only_stops", "think-only stops", lambda kind: kind.think_only_stop)
FAULTY_REPLIES = _of_first_attempts("faulty_replies", "faulty replies", lambda kind: kind.is_faulty)
TRUNCATED = _of_first_attempts("truncated", "truncated replies", lambda kind: kind.symptom == "truncated")
RETRIES = Outcome("retries", "retries", "attempts", _retries)
AGENTS_LOST = Outcome("agents_lost", "agents lost", "agents", lambda run: run.agents)
OUTCOMES = {outcome.name: outcome for outcome in (THINK_ONLY_STOPS, FAULTY_REPLIES, TRUNCATED, RETRIES, AGENTS_LOST)}
