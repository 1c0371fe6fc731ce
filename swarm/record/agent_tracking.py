"""Work out from digests of histories which agent sent a request, and whether it is a retry.

A request continues the agent whose last history it extends. It is a retry if it repeats a failed attempt's.
A load balancer may send a retry to another proxy, so agents are tracked again when several folders are read together.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from swarm.record.types import AgentOutcome, Attempt, Recording

MAX_OPEN_CONVERSATIONS = 10_000
"""Past this, the conversation that has been silent longest is taken to have ended."""

# From an attempt's start and history to its agent and retry.
_Places: TypeAlias = dict[tuple[float, bytes], tuple[str, int]]


@dataclass(eq=False)
class TrackedAgent:
    """One agent, as of its last attempt."""

    agent: str
    step: int = 0
    retry: int = 0
    lead: bool = False
    history: bytes = b""
    """A digest of the history that it sent."""
    ended: float = 0.0
    failure: str | None = None
    """The symptom, if a client would try again."""
    extends: bytes = b""
    """The digest of the history that it had sent before."""

    def outcome(self) -> AgentOutcome:
        reason = f"its last attempt was {self.failure}" if self.failure else ""
        return AgentOutcome(agent=self.agent, completed=not self.failure, lead=self.lead, reason=reason)


class AgentTracker:
    """Give it attempts in the order in which they ended."""

    def __init__(self) -> None:
        self._by_history: dict[bytes, list[TrackedAgent]] = {}
        self._open: dict[TrackedAgent, None] = {}

    def follow(
        self,
        digests: Sequence[bytes],
        started: float,
        ended: float,
        new_name: Callable[[], str],
        name: str | None = None,
    ) -> TrackedAgent:
        """The sender of a history. `digests` are those of its beginnings, the whole last. The caller sets `failure`."""
        sender = self._take(digests, started, name) or TrackedAgent(name or new_name())
        sender.retry = sender.retry + 1 if sender.history == digests[-1] else 0
        sender.extends, sender.history, sender.ended = sender.history, digests[-1], ended
        self._by_history.setdefault(sender.history, []).append(sender)
        self._open[sender] = None
        return sender

    def retire(self, keep: int = MAX_OPEN_CONVERSATIONS) -> Iterator[AgentOutcome]:
        """Forget all but the `keep` latest conversations, and give how each ended."""
        while len(self._open) > keep:
            yield self._remove(next(iter(self._open))).outcome()

    def _take(self, digests: Sequence[bytes], started: float, name: str | None) -> TrackedAgent | None:
        for digest in filter(self._by_history.__contains__, reversed(digests)):
            repeated, other = digest == digests[-1], None
            for sender in self._by_history[digest]:
                # Agents may share a history. One whose attempt was still running cannot have sent this request.
                if sender.ended <= started and name in (None, sender.agent):
                    if bool(sender.failure) == repeated:
                        return self._remove(sender)
                    other = other or sender
            if other and not repeated:
                return self._remove(other)
        return None

    def _remove(self, sender: TrackedAgent) -> TrackedAgent:
        del self._open[sender]
        self._by_history[sender.history].remove(sender)
        if not self._by_history[sender.history]:
            del self._by_history[sender.history]
        return sender


def tracked_across_proxies(recordings: Iterable[Recording]) -> Iterator[Recording]:
    """The same recordings, with those of proxies last and their agents followed from one to another."""
    proxies = []
    for recording in recordings:
        if recording.traces:
            proxies.append(recording)
        else:
            yield recording
    if len(proxies) > 1:
        track_agents(proxies)
    yield from proxies


def track_agents(recordings: Sequence[Recording]) -> None:
    """Work out the agents, retries and outcomes of these recordings afresh. An outcome goes where its agent ended."""
    traces = [(traced, index) for index, each in enumerate(recordings) if each.traces for traced in each.traces()]
    traces.sort(key=lambda pair: pair[0].ended)
    tracker, outcomes, ended_in = AgentTracker(), list[AgentOutcome](), dict[str, int]()
    places: _Places = {}
    for traced, index in traces:
        trace = traced.trace
        own = traced.agent if len(recordings) == 1 else f"proxy-{index + 1}/{traced.agent}"
        # A proxy may have taken two agents with the same history for one.
        unused = own if own not in ended_in else f"{own}+{len(ended_in)}"
        sender = tracker.follow(trace.histories, traced.started, traced.ended, partial(str, unused))
        sender.failure, sender.lead = trace.failure, sender.lead or trace.lead
        places[traced.started, sender.history], ended_in[sender.agent] = (sender.agent, sender.retry), index
        outcomes += tracker.retire()
    outcomes += tracker.retire(keep=0)
    for index, recording in enumerate(recordings):
        if any(source == index for _, source in traces):
            recording.outcomes = [outcome for outcome in outcomes if ended_in[outcome.agent] == index]
            recording.outcomes += recording.untraced_outcomes
            recording.attempts = partial(_placed, recording.attempts, places)


def _placed(attempts: Callable[[], Iterable[Attempt]], places: _Places) -> Iterator[Attempt]:
    latest: dict[str, tuple[str, int]] = {}
    for attempt in attempts():
        if attempt.asked_by:
            attempt.agent, attempt.retry = latest.get(attempt.agent, (attempt.agent, attempt.retry))
        elif attempt.trace and (place := places.get((attempt.started, attempt.trace.histories[-1]))):
            latest[attempt.agent] = place
            attempt.agent, attempt.retry = place
        yield attempt
