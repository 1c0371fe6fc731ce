"""The comparisons that a design calls for. They are fixed before any outcome is seen."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, product
from typing import Literal

from analysis.design import Arm, Design
from analysis.experiment_folder import Check
from swarm.diagnose.factors import ID_REPAIRS, REMEDY, THROUGH_PROMPT, THROUGH_REQUEST

Pair = tuple[Arm, Arm]
_REASONING_DROPPED = "the server dropped the reasoning sent in this format, so the model never saw it"


@dataclass(frozen=True)
class Question:
    """Is the mean rate of the pairs' second arms that of their first arms?"""

    baseline: str
    arm: str
    factors: tuple[str, ...]
    pairs: tuple[Pair, ...]
    scale: int = 1
    """2 for an interaction: a difference of differences is twice the difference between its diagonals."""
    not_tested: str | None = None
    """Why the data cannot answer it."""

    @property
    def is_inert(self) -> bool:
        """The two sides were the same. Dropped reasoning leaves a format untested, but may itself do harm."""
        return self.not_tested not in (None, _REASONING_DROPPED)

    @property
    def unit(self) -> Literal["block", "group"]:
        """One start of an engine sways all its runs alike. That cancels only if both sides use it equally."""
        first, second = (Counter(arm.engine for arm in side) for side in zip(*self.pairs, strict=True))
        return "block" if first == second else "group"


def arm_questions(design: Design, checks: Mapping[str, Check]) -> list[Question]:
    """Each arm against the baseline."""
    baseline = design.baseline
    return [
        Question(
            baseline.name,
            arm.name,
            differing_factors(baseline, arm),
            ((baseline, arm),),
            not_tested=why_not_tested(baseline, arm, checks),
        )
        for arm in design.arms[1:]
    ]


def main_effect_questions(design: Design, checks: Mapping[str, Check]) -> list[Question]:
    """In a factorial, each level against the baseline's, averaged over all other factors."""
    questions = []
    for factor, first, level in _changes(design):
        pairs = _pairs(design, factor, first, level)
        if not pairs:
            continue
        reasons = [why_not_tested(*pair, checks) for pair in pairs]
        not_tested = reasons[0] if all(reasons) else None
        questions.append(Question(f"{factor}={first}", f"{factor}={level}", (factor,), pairs, not_tested=not_tested))
    return questions


def interaction_questions(design: Design, checks: Mapping[str, Check]) -> list[Question]:
    """In a factorial, a tested level's effect at another factor's level, less its effect at that factor's baseline."""
    untested = {question.arm for question in main_effect_questions(design, checks) if question.not_tested}
    changes = [change for change in _changes(design) if f"{change[0]}={change[2]}" not in untested]
    questions = []
    for (factor, first, level), (other, other_first, other_level) in combinations(changes, 2):
        pairs = _pairs(design, factor, first, level)
        there = [pair for pair in pairs if pair[0].levels.get(other) == other_level]
        here = [(after, before) for before, after in pairs if before.levels.get(other) == other_first]
        if factor != other and there and len(there) == len(here):
            labels = "no interaction", f"{factor}={level} x {other}={other_level}"
            questions.append(Question(*labels, (factor, other), (*there, *here), scale=2))
    return questions


def deciding_questions(design: Design, checks: Mapping[str, Check]) -> list[Question]:
    """The one family on which the verdict, the power and the early stop rest."""
    return (main_effect_questions if design.kind == "factorial" else arm_questions)(design, checks)


def differing_factors(first: Arm, second: Arm) -> tuple[str, ...]:
    return tuple(name for name in first.levels | second.levels if first.levels.get(name) != second.levels.get(name))


def why_not_tested(baseline: Arm, arm: Arm, checks: Mapping[str, Check]) -> str | None:
    """Whether the manipulation check shows that the arm's settings never reached where they would act."""
    factors = set(differing_factors(baseline, arm))
    before, after = checks.get(baseline.name), checks.get(arm.name)
    if not (before and after and factors):
        return None
    if factors == {"concurrency"} and baseline.concurrency and arm.concurrency:
        (lower, _), (_, peak) = sorted(
            [(baseline.concurrency, before.peak_requests or 0), (arm.concurrency, after.peak_requests or 0)]
        )
        return f"no more than {lower} requests were ever in flight on either side" if 0 < peak <= lower else None
    if not factors <= THROUGH_PROMPT | THROUGH_REQUEST:
        return None
    prompts_known = before.prompt_digest is not None and after.prompt_digest is not None
    # A fix acts after the request has left. For Kimi K3 it acts on the reply, and most cures leave the prompt alone.
    if REMEDY in factors and (not prompts_known or "k3" in arm.model.lower() or not _repairs_ids(baseline, arm)):
        return None
    if prompts_known and before.prompt_digest != after.prompt_digest:
        if factors == {"reasoning"} and after.reasoning_dropped and not before.reasoning_dropped:
            return _REASONING_DROPPED
        return None
    if before.request_digest == after.request_digest:
        return "the prompt that the model saw did not change" if REMEDY in factors else "the request did not change"
    if prompts_known and factors <= THROUGH_PROMPT:
        return "the request changed, but the prompt that the model saw did not"
    return None


def _repairs_ids(*arms: Arm) -> bool:
    return all(arm.levels[REMEDY] in ID_REPAIRS for arm in arms)


def _changes(design: Design) -> Iterator[tuple[str, str, str]]:
    """Each factor with its baseline's level and one other."""
    if design.kind == "factorial":
        for factor, (first, *others) in design.factors().items():
            yield from product([factor], [first], others)


def _pairs(design: Design, factor: str, first: str, level: str) -> tuple[Pair, ...]:
    """The arms that differ in this change alone."""
    by_levels = {frozenset(arm.levels.items()): arm for arm in design.arms}
    starts = (arm for arm in design.arms if arm.levels.get(factor) == first)
    partners = ((arm, by_levels.get(frozenset((arm.levels | {factor: level}).items()))) for arm in starts)
    return tuple((arm, partner) for arm, partner in partners if partner)
