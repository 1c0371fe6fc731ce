"""Counts of clients' requests over time, in a fixed amount of memory."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from swarm.diagnose import Cause, JudgedAttempt, Outcomes, Symptom
from swarm.diagnose.vocabulary import Suspicion
from swarm.proxy.outcome import Outcome, outcome_of


class FailureKind(NamedTuple):
    """What was wrong with the server's first reply, and what that came to for the client."""

    symptom: Symptom
    cause: Cause
    outcome: Outcome


def failure_kind(first: JudgedAttempt) -> FailureKind | None:
    verdict = first.verdict
    return None if verdict.symptom == "ok" else FailureKind(verdict.symptom, verdict.cause, outcome_of(first))


@dataclass(slots=True)
class Bucket:
    """The requests that ended in one stretch of time."""

    start: int
    outcomes: Outcomes = field(default_factory=Outcomes)
    failures: Counter[FailureKind] = field(default_factory=Counter)
    suspicions: Counter[Suspicion] = field(default_factory=Counter)


class Timeline:
    """The latest `length` buckets of `seconds` each."""

    def __init__(self, seconds: int, length: int) -> None:
        self.seconds, self.length = seconds, length
        self._buckets = [Bucket(-1) for _ in range(length)]

    def add(self, attempts: list[JudgedAttempt]) -> None:
        """Count one request, by its first attempt and the proxy's further tries."""
        number = int(attempts[-1].attempt.ended) // self.seconds
        bucket, start = self._buckets[number % self.length], number * self.seconds
        if bucket.start > start:
            return
        if bucket.start < start:
            bucket = self._buckets[number % self.length] = Bucket(start)
        bucket.outcomes.add(attempts[0])
        if kind := failure_kind(attempts[0]):
            bucket.failures[kind] += 1
        for judged in attempts:
            for suspicion in judged.verdict.suspicions:
                bucket.suspicions[suspicion] += 1

    def until(self, now: float) -> list[Bucket]:
        """Every bucket, the empty ones too, from the oldest to the one that is filling."""
        end = int(now) // self.seconds + 1
        held = {bucket.start: bucket for bucket in self._buckets}
        starts = range((end - self.length) * self.seconds, end * self.seconds, self.seconds)
        return [held.get(start) or Bucket(start) for start in starts]


def new_timelines() -> dict[str, Timeline]:
    """One for each span that the page offers."""
    return {"hour": Timeline(60, 60), "day": Timeline(30 * 60, 48), "month": Timeline(12 * 3600, 60)}
