"""Follow agents across proxies and restarts.

A load balancer may send an agent's retry to another proxy, which takes it for the first attempt of a new agent.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

from swarm.record.lineage import Lineage
from swarm.record.types import AgentOutcome, Attempt, Recording

# From an attempt's start and history to its agent and retry.
_Places: TypeAlias = dict[tuple[float, bytes], tuple[str, int]]


def joined(recordings: Iterable[Recording]) -> Iterator[Recording]:
    """The same recordings, with those of proxies last and their agents followed from one to another."""
    proxies = []
    for recording in recordings:
        if recording.traces:
            proxies.append(recording)
        else:
            yield recording
    if len(proxies) > 1:
        follow_agents(proxies)
    yield from proxies


def follow_agents(recordings: Sequence[Recording]) -> None:
    """Work out the agents, retries and outcomes of these recordings afresh. An outcome goes where its agent ended."""
    traces = [(traced, index) for index, each in enumerate(recordings) if each.traces for traced in each.traces()]
    traces.sort(key=lambda pair: pair[0].ended)
    lineage, outcomes, ended_in = Lineage(), list[AgentOutcome](), dict[str, int]()
    places: _Places = {}
    for traced, index in traces:
        trace = traced.trace
        own = traced.agent if len(recordings) == 1 else f"proxy-{index + 1}/{traced.agent}"
        # A proxy may have taken two agents with the same history for one.
        unused = own if own not in ended_in else f"{own}+{len(ended_in)}"
        sender = lineage.follow(trace.histories, traced.started, traced.ended, partial(str, unused))
        sender.failure, sender.lead = trace.failure, sender.lead or trace.lead
        places[traced.started, sender.history], ended_in[sender.agent] = (sender.agent, sender.retry), index
        outcomes += lineage.retire()
    outcomes += lineage.retire(keep=0)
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
