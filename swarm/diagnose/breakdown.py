"""Where failures fall: by agent, finish reason, step, and the number of agents at work."""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, TypeAlias

from swarm.diagnose.verdicts import JudgedAttempt
from swarm.record import Recording

Rows: TypeAlias = list[dict[str, Any]]


class Breakdown:
    """Feed it each recording's attempts with `add`, then the recording itself with `close_recording`."""

    def __init__(self) -> None:
        self.by_agent: Rows = []
        self._finish_reasons: Counter[tuple[str, str]] = Counter()
        # (value, whether it was a think-only stop) -> first attempts
        self._steps: Counter[tuple[int, bool]] = Counter()
        self._active: Counter[tuple[int, bool]] = Counter()
        self._start_recording()

    def add(self, judged: JudgedAttempt) -> None:
        attempt, symptom = judged.attempt, judged.verdict.symptom
        counts = self._agents[attempt.agent]
        counts["attempts"] += 1
        if symptom == "think_only":
            counts["think_only"] += 1
        if symptom != "ok":
            counts["failures"] += 1
            self._finish_reasons[symptom, attempt.reply.finish_reason or "none"] += 1
        if attempt.started:
            first, last = self._spans.get(attempt.agent, (attempt.started, attempt.started))
            self._spans[attempt.agent] = min(first, attempt.started), max(last, attempt.started, attempt.ended)
        if judged.counts_as_first:
            self._steps[attempt.step + 1, judged.is_think_only_stop] += 1
            if attempt.started:
                self._start_times[judged.is_think_only_stop].append(attempt.started)

    def close_recording(self, recording: Recording) -> None:
        """Finish what only a whole recording can tell."""
        outcomes = {outcome.agent: "completed" if outcome.completed else "failed" for outcome in recording.outcomes}
        for agent in sorted(self._agents, key=lambda name: (len(name), name)):
            self.by_agent.append(
                {"source": recording.source, "agent": agent, **self._agents[agent], "outcome": outcomes.get(agent)}
            )
        active_at = self._active_counter({outcome.agent for outcome in recording.outcomes if outcome.lead})
        for failed, times in self._start_times.items():
            self._active.update((active_at(time), failed) for time in times)
        self._start_recording()

    @property
    def by_finish_reason(self) -> Rows:
        """Failures by symptom and the server's finish reason."""
        counts = self._finish_reasons.most_common()
        return [{"symptom": symptom, "finish_reason": reason, "attempts": n} for (symptom, reason), n in counts]

    @property
    def by_step(self) -> Rows:
        """The first-attempt failure rate at each step, from 1."""
        return _rates("step", self._steps)

    @property
    def by_active_agents(self) -> Rows:
        """The first-attempt failure rate by the number of agents at work when the attempt began."""
        return _rates("active_agents", self._active)

    def _start_recording(self) -> None:
        self._agents: defaultdict[str, Counter[str]] = defaultdict(
            lambda: Counter(attempts=0, failures=0, think_only=0)
        )
        self._spans: dict[str, tuple[float, float]] = {}
        self._start_times = {False: array("d"), True: array("d")}

    def _active_counter(self, leads: set[str]) -> Callable[[float], int]:
        # A lead only waits while the others work.
        spans = [span for agent, span in self._spans.items() if agent not in leads]
        starts, ends = sorted(start for start, _ in spans), sorted(end for _, end in spans)
        return lambda time: max(1, bisect_right(starts, time) - bisect_left(ends, time))


def _rates(name: str, counts: Counter[tuple[int, bool]]) -> Rows:
    rows = []
    for value in sorted({value for value, _ in counts}):
        failures, requests = counts[value, True], counts[value, True] + counts[value, False]
        rows.append({name: value, "requests": requests, "failures": failures, "rate": failures / requests})
    return rows
