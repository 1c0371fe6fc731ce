"""What `swarm experiment` shows: the dry run, the preflight, and progress."""

from collections import Counter
from collections.abc import Collection
from dataclasses import asdict
from statistics import fmean

from rich.text import Text

from analysis.experiment_folder import ExperimentFolder, FinishedRun
from analysis.power import PlanPower, plan_power
from experiments.plans.estimate import plan_cost, run_size
from experiments.plans.plan import Plan
from experiments.runner.checks.survey import run_preflight
from experiments.runner.preparation import check_machine
from experiments.runner.runner import Listener
from experiments.runner.schedule import Trial
from swarm.cli.terminal import print_json, progress, show, show_table, tell
from swarm.diagnose import Summary
from swarm.errors import SwarmError
from swarm.record.types import SCRIPTED_NOTICE
from swarm.text import one_line

_STYLES = {"ok": None, "warning": "yellow", "fails": "red"}


def show_dry_run(plan: Plan, *, as_json: bool) -> None:
    """It contacts no server, and installs nothing."""
    blocks, power = plan.file.blocks, _power(plan)
    figures, total = [asdict(plan_cost(plan, arm)) for arm in plan.arms], asdict(plan_cost(plan))
    warnings = power.warnings
    try:
        check_machine(plan)
    except SwarmError as error:
        warnings.append(f"This plan cannot run on this machine. {error}")
    rows = list(zip(plan.design.arms, figures, strict=True))
    if as_json:
        arms = [{"name": arm.name, "levels": arm.levels, "engine": arm.engine, **row} for arm, row in rows]
        reach = {"smallest_effect": power.smallest_drop, "can_reach_significance": power.can_reach_significance}
        print_json({"arms": arms, "blocks": blocks, **total, **reach, "warnings": warnings})
        return
    show(plan.file.description or plan.name)
    if levels := plan.arms[0].levels:
        show("Baseline: " + ", ".join(f"{factor}={level}" for factor, level in levels.items()))
    show_table(
        _size(plan),
        ("arm", "engine", *(name.replace("_", " ") for name in total)),
        [*((arm.name, arm.engine, *row.values()) for arm, row in rows), ("total", "", *total.values())],
    )
    show("\nThese are estimates, without retries. A real model may take more steps, and think for far longer.")
    for line in [*power.lines, SCRIPTED_NOTICE] if any(arm.scripted for arm, _ in rows) else power.lines:
        show(line)
    for warning in warnings:
        show(f"Warning: {warning}", style="yellow")


class ProgressView(Listener):
    """A line for each run, and on a terminal a live count of the current run's attempts."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._total = plan.file.blocks * len(plan.arms)
        self._runs: Collection[FinishedRun] = ()
        self.status = progress.status("")
        self._current, self._attempts = "", 0
        self.is_open = False

    def tell(self, message: str) -> None:
        tell(message)

    def opened(self, folder: ExperimentFolder) -> None:
        self.is_open, self._runs = True, folder.runs.values()
        tell(f"{self._plan.name}: {_size(self._plan)}, in {folder.path}")
        for note in folder.manifest.notes:
            tell(note)
        if folder.is_finished:
            tell("That folder holds the finished experiment. To run it afresh, give another --out.")
            return
        if any(arm.scripted for arm in folder.manifest.design.arms):
            tell(SCRIPTED_NOTICE)
        if folder.runs:
            tell(f"Resuming after {len(folder.runs)} finished run(s).")
            return
        for warning in _power(self._plan).warnings:
            tell(f"Warning: {warning}")

    def started(self, trial: Trial) -> None:
        self._current, self._attempts = one_line(str(trial)), 0
        self.status.update(Text(self._current))

    def attempted(self) -> None:
        self._attempts += 1
        if progress.is_terminal:
            self.status.update(Text(f"{self._current}: {self._attempts} attempts"))

    def finished(self, run: FinishedRun, summary: Summary) -> None:
        self.status.update("")
        done = len(self._runs)
        left = f", ETA {_duration(self._seconds_left())}" if done < self._total else ""
        tell(
            f"[{done:{len(str(self._total))}}/{self._total}] {self._current}: {summary.first_failures} of "
            f"{summary.first_attempts} first attempts were think-only stops ({_duration(run.seconds)}{left})"
        )

    def _seconds_left(self) -> float:
        """Each arm has its own mean, since one with a low concurrency takes far longer than the others."""
        timed = [[run.seconds for run in self._runs if run.arm == arm.name] for arm in self._plan.arms]
        typical = fmean(map(fmean, filter(None, timed)))
        return sum((self._plan.file.blocks - len(seconds)) * fmean(seconds or [typical]) for seconds in timed)


def _power(plan: Plan) -> PlanPower:
    baseline = plan.arms[0]
    return plan_power(plan.design, run_size(baseline).cost.requests, baseline.settings.agents)


def _size(plan: Plan) -> str:
    arms, file = len(plan.arms), plan.file
    grouped = f", {file.blocks_per_group} to an engine's turn" if file.blocks_per_group > 1 else ""
    return f"{arms} arm(s) x {file.blocks} block(s) = {arms * file.blocks} run(s), {file.design}{grouped}"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


def show_preflight(plan: Plan, *, as_json: bool) -> None:
    """Raises SwarmError, after the list, if anything will fail."""
    tell("Checking this machine against the plan. This takes up to a minute.")
    results, cost = run_preflight(plan), plan_cost(plan)
    levels = Counter(result.level for result in results)
    if as_json:
        print_json({"passed": not levels["fails"], "checks": results, **asdict(cost)})
    else:
        for result in results:
            show(str(result), style=_STYLES[result.level])
        show(f"\n{cost}")
    if levels["fails"]:
        raise SwarmError(f"The plan would fail here: {levels['fails']} failure(s), {levels['warning']} warning(s).")
    tell(f"Nothing was found that will fail. {levels['warning']} warning(s).")
