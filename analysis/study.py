"""An experiment, a run or an imported record, reduced to what the analysis needs."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from analysis.comparison import Comparison, Contrast, compare_chances, compare_counts
from analysis.design import Check, Design
from analysis.experiment_folder import ExperimentFolder
from analysis.tally import (
    OUTCOMES,
    THINK_ONLY_STOPS,
    AttemptKind,
    Example,
    Outcome,
    RunTally,
    Timeline,
    engine_versions,
)
from swarm.diagnose import INFRASTRUCTURE, Cause, Outcomes
from swarm.record import RunInfo, Table
from swarm.replay.result import ReplayResult
from swarm.stats.rates import clustered_interval


@dataclass
class Study:
    """Plain recordings are a study of one arm, with a block for each."""

    name: str
    kind: str
    """`experiment`, or the kind of the recordings."""
    design: Design
    command: str
    """What repeats it."""
    location: str | None = None
    """What `swarm isolate` and `swarm inspect` would be given. A compact export has nothing for them."""
    experiment: ExperimentFolder | None = None
    runs: list[RunTally] = field(default_factory=list)
    timeline: Timeline | None = None
    examples: dict[Cause, Example] = field(default_factory=dict)
    by_agent: list[RunTally] = field(default_factory=list)
    """The attempts of each agent of a lone run."""
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    circumstances: dict[str, str] = field(default_factory=dict)
    """How plain recordings were made."""
    replay: ReplayResult | None = None
    info: RunInfo = field(default_factory=RunInfo)
    """How the latest recording was made."""
    outcomes: Outcomes = field(default_factory=Outcomes)
    """What the server sent and what clients were delivered. An experiment records only the second."""

    @property
    def scripted(self) -> bool:
        return any(arm.scripted for arm in self.design.arms)

    def total(self, counted: Callable[[AttemptKind], bool]) -> int:
        return sum(run.total(counted) for run in self.runs)

    def runs_by_arm(self) -> dict[str, list[RunTally]]:
        """In the design's order, without the arms that have none."""
        runs = defaultdict(list)
        for run in self.runs:
            runs[run.arm].append(run)
        return {arm.name: runs[arm.name] for arm in self.design.arms if arm.name in runs}

    def checks(self) -> dict[str, Check]:
        """The manipulation checks, with the load that each arm went on to reach."""
        checks = dict(self.experiment.checks) if self.experiment else {}
        for arm, runs in self.runs_by_arm().items():
            if arm in checks:
                peak = max(run.peak_requests or 0 for run in runs)
                checks[arm] = msgspec.structs.replace(checks[arm], peak_requests=peak or None)
        return checks

    def compare(self, outcome: Outcome = THINK_ONLY_STOPS) -> Comparison:
        comparison = compare_counts(self.design, outcome.counts(self.runs), self.checks())
        if agents := [count for count in map(outcome.count, self.by_agent) if count.requests]:
            # A lone run has no other runs to vary from, so its agents are the clusters.
            interval = clustered_interval(agents, self.design.alpha, pooled=True)
            comparison.rates[:] = [msgspec.structs.replace(rate, interval=interval) for rate in comparison.rates]
        return comparison

    @cached_property
    def comparisons(self) -> dict[str, Comparison]:
        return {name: self.compare(outcome) for name, outcome in OUTCOMES.items()}

    def chance_contrasts(self) -> list[Contrast]:
        chances = {(run.block, run.arm): run.stop_chance for run in self.runs if run.stop_chance is not None}
        return compare_chances(self.design, chances, self.checks())

    def deciding_contrasts(self, outcome: str) -> dict[str, Contrast]:
        """The one family on which the verdict rests, by arm."""
        comparison = self.comparisons[outcome]
        family = comparison.main_effects if self.design.kind == "factorial" else comparison.contrasts
        return {contrast.arm: contrast for contrast in family}

    def caveats(self) -> list[str]:
        """What a reader of the numbers must know."""
        caveats = [*self._progress(), *self.notes]
        if unanswered := self.total(lambda kind: kind.symptom in INFRASTRUCTURE and not kind.is_faulty):
            caveats.append(f"Left out of every rate: {unanswered:,} attempt(s) that got an HTTP error or were cut.")
        if abandoned := self.total(lambda kind: kind.fate == "abandoned"):
            caveats.append(f"Left out of every rate: {abandoned:,} attempt(s) whose client hung up.")
        if slow := sum(run.client_bottleneck for run in self.runs):
            caveats.append(f"The client was the bottleneck in {slow} run(s), so the load was lower than planned.")
        if self.by_agent:
            caveats.append("This is one run. Its interval allows for agents that differ, but not for runs that do.")
        return caveats

    def _progress(self) -> list[str]:
        if not self.experiment:
            return []
        lines = []
        stop, planned = self.experiment.stop, self.design.blocks * len(self.design.arms)
        if stop:
            lines.append(
                f"Stopped early, after {stop.blocks} of {self.design.blocks} blocks: {stop.reason}. "
                "The p-values and the intervals of differences allow for that, but the estimate may overstate it."
            )
        elif len(self.runs) < planned:
            lines.append(f"Unfinished: {len(self.runs)} of {planned} runs. Comparisons use blocks that hold both arms.")
            if not self.design.early_stop:
                lines.append("If you stop because of what these numbers show, their p-values are no longer valid.")
        if failures := self.experiment.failures:
            lines.append(f"Left out of every rate: {len(failures)} run(s) spoilt by infrastructure failures.")
        for arm, runs in self.runs_by_arm().items():
            if len(versions := engine_versions(runs)) > 1:
                lines.append(f"The arm {arm} ran on more than one engine version: {', '.join(versions)}.")
        return lines
