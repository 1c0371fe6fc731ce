"""Counts of replies over time, in a fixed amount of memory."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from swarm.diagnose import INFRASTRUCTURE, Cause, Symptom


class Kind(NamedTuple):
    """A kind of failure."""

    symptom: Symptom
    cause: Cause
    recovered: bool

    @property
    def outcome(self) -> str:
        """What it came to for the client."""
        return "recovered" if self.recovered else "transport" if self.symptom in INFRASTRUCTURE else "delivered"


@dataclass(slots=True)
class Bucket:
    """The replies that ended in one stretch of time."""

    start: int
    replies: int = 0
    failures: Counter[Kind] = field(default_factory=Counter)


class Ring:
    """The latest `length` buckets of `seconds` each."""

    def __init__(self, seconds: int, length: int) -> None:
        self.seconds, self._length = seconds, length
        self._buckets = [Bucket(-1) for _ in range(length)]

    def add(self, when: int, failure: Kind | None) -> None:
        number = when // self.seconds
        bucket = self._buckets[number % self._length]
        if bucket.start != number * self.seconds:
            bucket = self._buckets[number % self._length] = Bucket(number * self.seconds)
        bucket.replies += 1
        if failure:
            bucket.failures[failure] += 1

    def until(self, now: float) -> list[Bucket]:
        """Every bucket, the empty ones too, from the oldest to the one that is filling."""
        end = int(now) // self.seconds + 1
        held = {bucket.start: bucket for bucket in self._buckets}
        starts = range((end - self._length) * self.seconds, end * self.seconds, self.seconds)
        return [held.get(start) or Bucket(start) for start in starts]


def new_rings() -> dict[str, Ring]:
    """A ring for each span that the page offers."""
    return {"hour": Ring(60, 60), "day": Ring(30 * 60, 48), "month": Ring(12 * 3600, 60)}
