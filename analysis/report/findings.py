"""Everything that a report says, as data. findings.json is this, and the other files are drawn from it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any

import msgspec

from analysis.comparison import Comparison, Contrast
from analysis.experiment_folder import InfrastructureFailure
from analysis.provenance import publishable
from analysis.report import reasons
from analysis.report.advice import Advice, advise
from analysis.study import Study
from analysis.tally import Example, RunTally, count_by, engine_versions
from analysis.verdict import MECHANISMS, Conclusion, Mechanism, conclude
from swarm.diagnose import Cause, Party, Symptom
from swarm.record import Table
from swarm.render.outcomes import details
from swarm.replay.result import ReplayResult


class Diagnosis(msgspec.Struct, frozen=True):
    symptom: Symptom
    cause: Cause
    attempts: int
    cured: int
    """Those of them whose client a proxy delivered a healthy reply all the same."""
    hidden: int
    """Those that were a proxy's own tries."""


class ArmSummary(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    levels: dict[str, str]
    model: str
    engine_versions: list[str]
    diagnoses: list[Diagnosis]
    """Of every attempt, retries included."""
    suspicions: dict[str, int]
    request_changed: bool | None
    """Against the baseline, on one fixed history. None for the baseline, and where it is not known."""
    prompt_changed: bool | None
    peak_in_flight: int | None
    mean_running: float | None
    """From the server's /metrics, like the next two."""
    peak_running: float | None
    peak_waiting: float | None
    tokens_per_step: float | None = None
    """Generated for one turn of an agent, its retries included."""
    seconds_per_step: float | None = None
    stop_chance: float | None = None


class ReplayFindings(msgspec.Struct, frozen=True):
    """What `swarm replay` found."""

    headline: str
    sentences: list[str]
    tables: list[Table]
    changes: list[dict[str, str]]


class Fault(msgspec.Struct, frozen=True, kw_only=True):
    """One way of failing, with its verdict. Sentences mark code with backticks, and are otherwise plain text."""

    verdict: Party
    mechanism: Mechanism | None
    factors: list[str]
    """Those that the experiment shows to be at fault."""
    deciding_outcome: str
    explanation: list[str]
    advice: Advice


class Findings(Fault, frozen=True, kw_only=True):
    format: int = 1
    name: str
    kind: str
    reproduced: bool
    scripted: bool
    first_line: str
    requests: dict[str, Any] | None
    """What the server sent and what clients were delivered, as `swarm inspect` counts it. None for an experiment."""
    repairs: list[str]
    """What a proxy did, in sentences."""
    headline: str
    replay: ReplayFindings | None
    second_fault: Fault | None
    also_found: list[str]
    ruled_out: list[str]
    not_tested: list[str]
    caveats: list[str]
    command: str
    outcomes: dict[str, Comparison]
    stop_chance: list[Contrast]
    """Each difference is the log10 of an arm's chance over the baseline's."""
    arms: list[ArmSummary]
    example: Example | None
    infrastructure_failures: list[InfrastructureFailure]
    tables: list[Table]
    """Those that only an imported record has."""
    circumstances: dict[str, str] = {}
    """How plain recordings were made. An experiment's arms say that."""

    def summary(self) -> list[str]:
        if not self.second_fault:
            return self.explanation
        return [*self.explanation, f"There is a second fault, whose verdict is: {self.second_fault.verdict}."]


def find(study: Study) -> Findings:
    conclusion, *others = conclusions = conclude(study)
    examples = (found for cause, found in study.examples.items() if MECHANISMS[cause] == conclusion.mechanism)
    return Findings(
        **msgspec.structs.asdict(_fault(conclusion, study)),
        name=study.name,
        kind=study.kind,
        reproduced=conclusion.mechanism is not None,
        scripted=study.scripted,
        first_line=reasons.first_line(study),
        requests=None if study.experiment else vars(study.outcomes),
        repairs=details(replace(study.outcomes, hang_ups=0)),
        headline=reasons.headline(conclusion, study),
        replay=_replay(study.replay) if study.replay else None,
        second_fault=_fault(others[0], study) if others else None,
        also_found=reasons.also_found(conclusions),
        ruled_out=reasons.ruled_out(conclusion, study),
        not_tested=reasons.not_tested(study, conclusion.outcome),
        caveats=study.caveats(),
        command=study.command,
        outcomes=study.comparisons,
        stop_chance=study.chance_contrasts(),
        arms=list(_summaries(study)),
        example=min(examples, key=lambda example: example.cause, default=None),
        infrastructure_failures=study.experiment.failures if study.experiment else [],
        tables=study.tables,
        circumstances=study.circumstances,
    )


def _fault(conclusion: Conclusion, study: Study) -> Fault:
    return Fault(
        verdict=conclusion.party,
        mechanism=conclusion.mechanism,
        factors=conclusion.factors,
        deciding_outcome=conclusion.outcome,
        explanation=reasons.explanation(conclusion, study),
        advice=advise(conclusion, study),
    )


def _replay(result: ReplayResult) -> ReplayFindings:
    changes = [change._asdict() | {"command": publishable(change.command or "")} for change in result.changes]
    return ReplayFindings(result.headline, [*result.sentences, *result.notes], result.tables, changes)


def _summaries(study: Study) -> Iterator[ArmSummary]:
    arms, checks = {arm.name: arm for arm in study.design.arms}, study.checks()
    for name, runs in study.runs_by_arm().items():
        suspected = count_by(runs, lambda kind: kind.suspicions).elements()
        loads = [run.server_load for run in runs if run.server_load]
        before, after = checks.get(study.design.baseline.name), checks.get(name)
        request_changed, prompt_changed = after.changes_from(before) if before and after else (None, None)
        yield ArmSummary(
            name=name,
            levels=arms[name].levels,
            model=arms[name].model,
            engine_versions=engine_versions(runs),
            diagnoses=_diagnoses(runs),
            suspicions=Counter(name for names in suspected for name in names.split()),
            request_changed=request_changed,
            prompt_changed=prompt_changed,
            peak_in_flight=max(run.peak_requests or 0 for run in runs) or None,
            mean_running=_mean(load.mean_running for load in loads),
            peak_running=max((load.peak_running for load in loads), default=None),
            peak_waiting=max((load.peak_waiting for load in loads), default=None),
            tokens_per_step=_per_step([run.generated_tokens for run in runs], runs),
            seconds_per_step=_per_step([run.agent_seconds for run in runs], runs),
            stop_chance=_mean(run.stop_chance for run in runs),
        )


def _diagnoses(runs: list[RunTally]) -> list[Diagnosis]:
    sent = count_by(runs, lambda kind: None if kind.fate == "abandoned" else (kind.symptom, kind.cause))
    fates = count_by(runs, lambda kind: (kind.symptom, kind.cause, kind.fate))
    return [Diagnosis(*key, sent[key], fates[*key, "cured"], fates[*key, "hidden"]) for key in sorted(sent)]


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _per_step(amounts: list[float | None], runs: list[RunTally]) -> float | None:
    steps = sum(run.total(lambda kind: kind.first) for run in runs)
    return sum(filter(None, amounts)) / steps if steps and None not in amounts else None
