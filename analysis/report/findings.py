"""Everything that a report says, as data. findings.json is this, and the other files are drawn from it."""

from collections import Counter
from statistics import fmean

import msgspec

from analysis.comparison import Comparison
from analysis.design import Arm
from analysis.experiment_folder import InfrastructureFailure
from analysis.outcomes import OUTCOMES
from analysis.report import reasons
from analysis.report.advice import Advice, advise
from analysis.study import Study
from analysis.tally import Example, RunTally
from analysis.verdict import MECHANISMS, Mechanism, StudyConclusion, conclude
from swarm.diagnose import Cause, Symptom
from swarm.diagnose.factors import Party
from swarm.record import SCRIPTED_NOTICE, Table


class Diagnosis(msgspec.Struct, frozen=True):
    symptom: Symptom
    cause: Cause
    attempts: int


class ArmSummary(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    levels: dict[str, str]
    model: str
    engine_versions: list[str]
    diagnoses: list[Diagnosis]
    """Of every attempt, retries included."""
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


class SecondFault(msgspec.Struct, frozen=True, kw_only=True):
    """Another common way of failing, judged as the first is."""

    verdict: Party
    mechanism: Mechanism | None
    factors: list[str]
    outcome: str
    explanation: list[str]
    advice: Advice


class Findings(msgspec.Struct, frozen=True, kw_only=True):
    """Sentences mark code with backticks, and are otherwise plain text."""

    format: int = 1
    name: str
    kind: str
    verdict: Party
    reproduced: bool
    mechanism: Mechanism | None
    factors: list[str]
    """Those that the experiment shows to be at fault."""
    scripted: bool
    headline: str
    explanation: list[str]
    advice: Advice
    second_fault: SecondFault | None
    also_found: list[str]
    ruled_out: list[str]
    not_tested: list[str]
    caveats: list[str]
    command: str
    deciding_outcome: str
    outcomes: dict[str, Comparison]
    arms: list[ArmSummary]
    example: Example | None
    infrastructure_failures: list[InfrastructureFailure]
    tables: list[Table]
    """Those that only an imported record has."""
    circumstances: dict[str, str] = {}
    """How plain recordings were made. An experiment's arms say that."""

    def opening(self) -> list[str]:
        return [*self.summary(), *[SCRIPTED_NOTICE] * self.scripted]

    def summary(self) -> list[str]:
        second = (
            [f"There is a second fault, whose verdict is: {self.second_fault.verdict}."] if self.second_fault else []
        )
        return [*self.explanation, *second]


def find(study: Study) -> Findings:
    comparisons = {name: study.compare(outcome) for name, outcome in OUTCOMES.items()}
    conclusion, *others = conclusions = conclude(study, comparisons)
    deciding, runs = comparisons[conclusion.outcome], study.runs_by_arm()
    examples = (e for e in study.examples.values() if MECHANISMS.get(e.cause, "unknown") == conclusion.mechanism)
    return Findings(
        name=study.name,
        kind=study.kind,
        verdict=conclusion.party,
        reproduced=conclusion.mechanism is not None,
        mechanism=conclusion.mechanism,
        factors=_factors(conclusion),
        scripted=study.scripted,
        headline=reasons.headline(conclusion, deciding),
        explanation=reasons.explanation(conclusion, study, comparisons),
        advice=advise(conclusion, study),
        second_fault=_second_fault(others[0], study, comparisons) if others else None,
        also_found=reasons.also_found(conclusions),
        ruled_out=reasons.ruled_out(conclusion, study, deciding),
        not_tested=reasons.not_tested(study, deciding),
        caveats=study.caveats(),
        command=study.command,
        deciding_outcome=conclusion.outcome,
        outcomes=comparisons,
        arms=[_summarise(arm, runs[arm.name], study) for arm in study.design.arms if arm.name in runs],
        example=min(examples, key=lambda example: example.cause, default=None),
        infrastructure_failures=study.experiment.failures if study.experiment else [],
        tables=study.tables,
        circumstances=study.circumstances,
    )


def _factors(conclusion: StudyConclusion) -> list[str]:
    return list(dict.fromkeys(factor for effect in conclusion.culprits for factor in effect.contrast.factors))


def _second_fault(conclusion: StudyConclusion, study: Study, comparisons: dict[str, Comparison]) -> SecondFault:
    return SecondFault(
        verdict=conclusion.party,
        mechanism=conclusion.mechanism,
        factors=_factors(conclusion),
        outcome=conclusion.outcome,
        explanation=reasons.explanation(conclusion, study, comparisons),
        advice=advise(conclusion, study),
    )


def _summarise(arm: Arm, runs: list[RunTally], study: Study) -> ArmSummary:
    diagnoses: Counter[tuple[Symptom, Cause]] = Counter()
    for run in runs:
        for kind, count in run.kinds.items():
            diagnoses[kind.symptom, kind.cause] += count
    loads = [run.server_load for run in runs if run.server_load]
    request_changed, prompt_changed = _changes(arm, study)
    return ArmSummary(
        name=arm.name,
        levels=arm.levels,
        model=arm.model,
        engine_versions=sorted({run.engine_version for run in runs if run.engine_version}),
        diagnoses=[Diagnosis(*key, count) for key, count in sorted(diagnoses.items())],
        request_changed=request_changed,
        prompt_changed=prompt_changed,
        peak_in_flight=max(run.facts.peak_requests or 0 for run in runs) or None,
        mean_running=fmean(load.mean_running for load in loads) if loads else None,
        peak_running=max((load.peak_running for load in loads), default=None),
        peak_waiting=max((load.peak_waiting for load in loads), default=None),
        tokens_per_step=_per_step([run.facts.generated_tokens for run in runs], runs),
        seconds_per_step=_per_step([run.facts.agent_seconds for run in runs], runs),
    )


def _per_step(amounts: list[float | None], runs: list[RunTally]) -> float | None:
    steps = sum(run.total(lambda kind: kind.first) for run in runs)
    return sum(filter(None, amounts)) / steps if steps and None not in amounts else None


def _changes(arm: Arm, study: Study) -> tuple[bool | None, bool | None]:
    checks = study.experiment.checks if study.experiment else {}
    before, after = checks.get(study.design.baseline.name), checks.get(arm.name)
    if not (before and after) or before is after:
        return None, None
    prompts_known = before.prompt_digest and after.prompt_digest
    prompt_changed = before.prompt_digest != after.prompt_digest if prompts_known else None
    return before.request_digest != after.request_digest, prompt_changed
