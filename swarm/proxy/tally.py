"""What clients' requests came to. The page, the metrics and the log count them alike."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from swarm.diagnose import INFRASTRUCTURE, Cause, JudgedAttempt, Outcomes, Symptom
from swarm.diagnose.vocabulary import Suspicion

Outcome = Literal["healthy", "cured", "bad_reply", "error", "hang_up"]


def outcome_of(first: JudgedAttempt) -> Outcome:
    """`first` is the request's first attempt. A `bad_reply` and an `error` are the failures that reach clients."""
    if first.delivered != "ok":
        return "error" if first.delivered in INFRASTRUCTURE else "bad_reply"
    if first.verdict.symptom != "ok":
        return "cured"
    return "hang_up" if first.attempt.reply.client_left else "healthy"


class FailureKind(NamedTuple):
    """What was wrong with the server's first reply, and what that came to for the client."""

    symptom: Symptom
    cause: Cause
    outcome: Outcome


def failure_kind(first: JudgedAttempt) -> FailureKind | None:
    verdict = first.verdict
    return None if verdict.symptom == "ok" else FailureKind(verdict.symptom, verdict.cause, outcome_of(first))


@dataclass(slots=True)
class Tally:
    """`a + b` counts both."""

    outcomes: Outcomes = field(default_factory=Outcomes)
    failures: Counter[FailureKind] = field(default_factory=Counter)
    suspicions: Counter[Suspicion] = field(default_factory=Counter)

    def add(self, attempts: list[JudgedAttempt]) -> None:
        """Count one request, by its first attempt and the proxy's further tries."""
        self.outcomes.add(attempts[0])
        if kind := failure_kind(attempts[0]):
            self.failures[kind] += 1
        for judged in attempts:
            for suspicion in judged.verdict.suspicions:
                self.suspicions[suspicion] += 1

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.outcomes + other.outcomes, self.failures + other.failures, self.suspicions + other.suspicions)
