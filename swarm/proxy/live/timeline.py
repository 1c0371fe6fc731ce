"""Counts of clients' requests over time, in a fixed amount of memory."""

from swarm.diagnose import JudgedAttempt
from swarm.proxy.tally import Tally

SPANS = {"hour": (60, 60), "day": (30 * 60, 48), "month": (12 * 3600, 60)}
"""The `seconds` and `length` of each timeline that the page offers."""


class Timeline:
    """A tally for each of the latest `length` stretches of `seconds` that had traffic."""

    def __init__(self, seconds: int, length: int) -> None:
        self.seconds, self.length = seconds, length
        self._tallies: dict[int, Tally] = {}

    def add(self, attempts: list[JudgedAttempt]) -> None:
        number = int(attempts[-1].attempt.ended) // self.seconds
        if number not in self._tallies:
            self._tallies[number] = Tally()
        self._tallies[number].add(attempts)
        if len(self._tallies) > self.length:
            del self._tallies[min(self._tallies)]

    def until(self, now: float) -> dict[int, Tally]:
        """Every stretch by its start, the empty ones too, from the oldest to the one that is filling."""
        end = int(now) // self.seconds + 1
        return {number * self.seconds: self._tallies.get(number) or Tally() for number in range(end - self.length, end)}
