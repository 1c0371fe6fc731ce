"""From counts by block and arm to rates, contrasts and their verdicts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import starmap
from math import log10
from statistics import fmean
from typing import Literal, TypeVar

import msgspec

from analysis.design import (
    Check,
    Design,
    Question,
    arm_questions,
    deciding_questions,
    interaction_questions,
    main_effect_questions,
)
from swarm.stats.paired import Estimate, Unit, holm, paired_estimate, sign_flip_estimate
from swarm.stats.rates import Count, clustered_interval, mean_rate, total
from swarm.stats.sign_flip import smallest_p

Value = TypeVar("Value")
Run = tuple[int, str]
"""Its block and arm."""
Counts = Mapping[Run, Count]
"""A run without requests has no entry."""
Decision = Literal["differs", "equivalent", "inconclusive"]
_LEAST_CHANCE = 1e-12


class Rate(msgspec.Struct, frozen=True):
    arm: str
    rate: float
    """The mean of the runs' rates."""
    interval: tuple[float, float]
    failures: int
    requests: int
    runs: int


class Contrast(msgspec.Struct, frozen=True, kw_only=True):
    baseline: str
    arm: str
    difference: float
    interval: tuple[float, float]
    """Not adjusted for the other contrasts, so it agrees with `p`."""
    p: float
    p_adjusted: float
    verdict: Decision
    tested: bool
    """False if the arm changed nothing. The verdict is then `inconclusive`, whatever the numbers."""
    factors: tuple[str, ...]
    unit: Literal["block", "group"]
    units: int
    note: str | None


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    """One outcome. Holm's correction is applied within each list of contrasts."""

    contrasts: list[Contrast]
    main_effects: list[Contrast]
    interactions: list[Contrast]
    rates: list[Rate]
    alpha: float
    margin: float
    test: Literal["sign-flip", "anytime-valid"]


def compare_counts(design: Design, counts: Counts, checks: Mapping[str, Check]) -> Comparison:
    return Comparison(
        contrasts=answer(arm_questions(design, checks), design, counts),
        main_effects=answer(main_effect_questions(design, checks), design, counts),
        interactions=answer(interaction_questions(design, checks), design, counts),
        rates=arm_rates(design, counts),
        alpha=design.alpha,
        margin=design.margin,
        test="anytime-valid" if design.early_stop else "sign-flip",
    )


def arm_rates(design: Design, counts: Counts) -> list[Rate]:
    """Runs on one start of an engine are not independent, so groups can only widen an interval."""
    groups: dict[str, dict[int, list[Count]]] = defaultdict(lambda: defaultdict(list))
    for (block, arm), count in sorted(counts.items()):
        groups[arm][design.group_of(block)].append(count)
    return [_rate(arm.name, list(groups[arm.name].values()), design.alpha) for arm in design.arms if arm.name in groups]


def answer(questions: Sequence[Question], design: Design, counts: Counts) -> list[Contrast]:
    """One family of contrasts. A question without data is left out of the result, but not of the correction."""
    units = [list(starmap(Unit, _units(question, design, counts))) for question in questions]
    estimates = [_estimate(question, found, design) for question, found in zip(questions, units, strict=True)]
    return _family(questions, estimates, list(map(len, units)), design)


def compare_chances(design: Design, chances: Mapping[Run, float], checks: Mapping[str, Check]) -> list[Contrast]:
    """Each arm against the baseline. Chances span many powers of ten, so a difference is the log10 of their ratio."""
    logs = {run: log10(max(chance, _LEAST_CHANCE)) for run, chance in chances.items()}
    questions = arm_questions(design, checks)
    steps = [[fmean(arm) - fmean(baseline) for baseline, arm in _units(each, design, logs)] for each in questions]
    estimates = [sign_flip_estimate(found, design.alpha, bound=-log10(_LEAST_CHANCE)) for found in steps]
    return _family(questions, estimates, list(map(len, steps)), design)


def _family(asked: Sequence[Question], estimates: list[Estimate], units: list[int], design: Design) -> list[Contrast]:
    family = [index for index, question in enumerate(asked) if not question.is_inert]
    adjusted = dict(zip(family, holm([estimates[index].p for index in family]), strict=True))
    return [
        _contrast(question, estimates[index], adjusted.get(index, 1.0), units[index], design)
        for index, question in enumerate(asked)
        if units[index]
    ]


def reason_to_stop(design: Design, counts: Counts, checks: Mapping[str, Check]) -> str | None:
    """Stop once one tested contrast differs, or all are equivalent. Only a design that planned for it may."""
    if not design.early_stop:
        return None
    questions = [question for question in deciding_questions(design, checks) if not question.is_inert]
    contrasts = answer(questions, design, counts)
    if found := [contrast for contrast in contrasts if contrast.verdict == "differs"]:
        return f"{found[0].arm} differs from {found[0].baseline}"
    if questions and sum(contrast.verdict == "equivalent" for contrast in contrasts) == len(questions):
        return "every tested arm is equivalent to the baseline"
    return None


def _rate(arm: str, groups: Sequence[Sequence[Count]], alpha: float) -> Rate:
    runs = [run for group in groups for run in group]
    low, high = clustered_interval(runs, alpha)
    if 1 < len(groups) < len(runs):
        group_low, group_high = clustered_interval([total(group) for group in groups], alpha)
        low, high = min(low, group_low), max(high, group_high)
    return Rate(arm, mean_rate(runs), (low, high), *total(runs), len(runs))


def _units(question: Question, design: Design, counts: Mapping[Run, Value]) -> list[list[list[Value]]]:
    """Both sides of each unit, in the order in which they ran, from the blocks that hold all the arms needed."""
    baselines, arms = ([arm.name for arm in side] for side in zip(*question.pairs, strict=True))
    grouped = question.unit == "group"
    blocks: dict[int, list[int]] = defaultdict(list)
    for block in range(design.blocks):
        if all((block, name) in counts for name in baselines + arms):
            blocks[design.group_of(block) if grouped else block].append(block)
    return [
        [[counts[block, name] for block in members for name in side] for side in (baselines, arms)]
        for members in blocks.values()
    ]


def _estimate(question: Question, units: Sequence[Unit], design: Design) -> Estimate:
    if not units:
        return Estimate(0.0, (-1.0, 1.0), 1.0)
    difference, (low, high), p = paired_estimate(units, design.alpha, anytime=design.early_stop)
    return Estimate(question.scale * difference, (question.scale * low, question.scale * high), p)


def _contrast(question: Question, estimate: Estimate, p_adjusted: float, units: int, design: Design) -> Contrast:
    unit = question.unit if design.blocks_per_group > 1 else "block"
    low, high = estimate.interval
    within_margin = -design.margin < low and high < design.margin
    verdict: Decision = "inconclusive"
    note = None
    if p_adjusted <= design.alpha:
        verdict = "differs"
        note = question.not_tested or ("the difference is within the margin" if within_margin else None)
    elif question.not_tested:
        note = f"not tested, since {question.not_tested}"
    elif within_margin:
        verdict = "equivalent"
    elif estimate.p <= design.alpha:
        note = "significant alone, but not after Holm's correction"
    elif smallest_p(units) > design.alpha:
        note = f"too few {unit}s: with {units}, p cannot fall below {smallest_p(units):.3g}"
    return Contrast(
        baseline=question.baseline,
        arm=question.arm,
        **estimate._asdict(),
        p_adjusted=p_adjusted,
        verdict=verdict,
        tested=verdict == "differs" or not question.not_tested,
        factors=question.factors,
        unit=unit,
        units=units,
        note=note,
    )
