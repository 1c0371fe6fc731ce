"""What is counted in a run. The first outcome is the primary one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from analysis.comparison import Counts
from analysis.tally import RunTally
from swarm.diagnose import INFRASTRUCTURE
from swarm.stats.rates import Count


@dataclass(frozen=True)
class Outcome:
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
    """A retry after an infrastructure failure is left out with it."""
    retries = run.total(lambda kind: not kind.first) - run.total(lambda kind: kind.symptom in INFRASTRUCTURE)
    return Count(max(0, retries), run.total(lambda kind: kind.symptom not in INFRASTRUCTURE))


THINK_ONLY_STOPS = Outcome(
    "think_only_stops", "think-only stops", "first attempts", lambda run: run.share(lambda kind: kind.think_only_stop)
)
FAULTY_REPLIES = Outcome(
    "faulty_replies", "faulty replies", "first attempts", lambda run: run.share(lambda kind: kind.is_faulty)
)
TRUNCATED = Outcome(
    "truncated", "truncated replies", "first attempts", lambda run: run.share(lambda kind: kind.symptom == "truncated")
)
RETRIES = Outcome("retries", "retries", "attempts", _retries)
AGENTS_LOST = Outcome(
    "agents_lost",
    "agents lost",
    "agents",
    lambda run: Count(run.facts.agents_lost, run.facts.agents_lost + run.facts.agents_completed),
)

OUTCOMES = {outcome.name: outcome for outcome in (THINK_ONLY_STOPS, FAULTY_REPLIES, TRUNCATED, RETRIES, AGENTS_LOST)}
