"""What an experiment sets out to compare: its arms, blocks and rules, and the questions that follow from them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, product
from typing import Annotated, Literal

import msgspec

from swarm.diagnose.factors import ID_REPAIRS, REMEDY, THROUGH_PROMPT, THROUGH_REQUEST

DEFAULT_ALPHA = 0.05
DEFAULT_MARGIN = 0.02
_REASONING_DROPPED = "the server dropped the reasoning sent in this format, so the model never saw it"


class Arm(msgspec.Struct, frozen=True, kw_only=True):
    """One combination of settings."""

    name: str
    levels: dict[str, str] = {}
    """The level of every factor of the experiment, the baseline's levels included."""
    engine: str = ""
    """Names the server. Arms that share one start of an engine have the same value."""
    scripted: bool = False
    """The lab's scripted model answers, so rates are inputs and not measurements."""
    model: str = ""
    concurrency: int | None = None
    """The most agents that may run at once."""


class Design(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that the analysis must know before the first request. The first arm is the baseline."""

    arms: Annotated[list[Arm], msgspec.Meta(min_length=1)]
    kind: Literal["one-at-a-time", "factorial"] = "one-at-a-time"
    blocks: Annotated[int, msgspec.Meta(ge=1)] = 10
    blocks_per_group: Annotated[int, msgspec.Meta(ge=1)] = 1
    """How many blocks an engine serves before it is swapped. Engines are compared by group, not by block."""
    alpha: Annotated[float, msgspec.Meta(gt=0, lt=0.5)] = DEFAULT_ALPHA
    margin: Annotated[float, msgspec.Meta(gt=0, lt=1)] = DEFAULT_MARGIN
    """Two rates closer than this are equivalent."""
    early_stop: bool = False
    """The runner may look after every group, so every p and interval must be anytime-valid."""

    @property
    def baseline(self) -> Arm:
        return self.arms[0]

    def group_of(self, block: int) -> int:
        """Blocks and groups both count from 0."""
        return block // self.blocks_per_group

    def factors(self) -> dict[str, list[str]]:
        """The levels of each factor that varies, the baseline's first."""
        names = dict.fromkeys(name for arm in self.arms for name in arm.levels)
        levels = {name: list(dict.fromkeys(arm.levels.get(name, "") for arm in self.arms)) for name in names}
        return {name: found for name, found in levels.items() if len(found) > 1}


class Check(msgspec.Struct, frozen=True, tag="check"):
    """What an arm makes of one fixed history. Digests are kept so that any two arms can be compared."""

    arm: str
    request_digest: str
    """Of the request body, less what differs for no reason of the arm's, such as a random cache key."""
    prompt_digest: str | None = None
    """Of `prompt_token_ids`. None if the server does not give them."""
    prompt_tokens: int | None = None
    reasoning_dropped: bool = False
    """The request held earlier reasoning, and the prompt did not."""
    peak_requests: int | None = None
    """The most that the arm had in flight at once. The analysis fills it in from the runs."""

    def changes_from(self, other: "Check") -> tuple[bool | None, bool | None]:
        """Whether the request changed, and whether the prompt did. None where that is not known."""
        if self is other:
            return None, None
        is_known = self.prompt_digest and other.prompt_digest
        prompt_changed = self.prompt_digest != other.prompt_digest if is_known else None
        return self.request_digest != other.request_digest, prompt_changed


Pairs = tuple[tuple[Arm, Arm], ...]


@dataclass(frozen=True)
class Question:
    """Is the mean rate of the pairs' second arms that of their first arms?"""

    baseline: str
    arm: str
    factors: tuple[str, ...]
    pairs: Pairs
    scale: int = 1
    """2 for an interaction: a difference of differences is twice the difference between its diagonals."""
    not_tested: str | None = None
    """Why the data cannot answer it."""

    @property
    def is_inert(self) -> bool:
        """Whether both sides sent the model the same. Reasoning that the server dropped is a change, and may harm."""
        return self.not_tested not in (None, _REASONING_DROPPED)

    @property
    def unit(self) -> Literal["block", "group"]:
        """Runs on one start of an engine are correlated, so blocks are the unit only if both sides use it alike."""
        first, second = (Counter(arm.engine for arm in side) for side in zip(*self.pairs, strict=True))
        return "block" if first == second else "group"


def arm_questions(design: Design, checks: Mapping[str, Check]) -> list[Question]:
    """Each arm against the baseline."""
    pairs = [(design.baseline, arm) for arm in design.arms[1:]]
    return [_question(pair[0].name, pair[1].name, _differing_factors(*pair), (pair,), checks) for pair in pairs]


def main_effect_questions(design: Design, checks: Mapping[str, Check]) -> list[Question]:
    """In a factorial, each level against the baseline's, averaged over all other factors."""
    return [
        _question(f"{factor}={first}", f"{factor}={level}", (factor,), pairs, checks)
        for factor, first, level in _changes(design)
        if (pairs := _pairs(design, factor, first, level))
    ]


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


def _question(baseline: str, arm: str, factors: tuple[str, ...], pairs: Pairs, checks: Mapping[str, Check]) -> Question:
    reasons = [_why_not_tested(*pair, checks) for pair in pairs]
    return Question(baseline, arm, factors, pairs, not_tested=reasons[0] if all(reasons) else None)


def _differing_factors(first: Arm, second: Arm) -> tuple[str, ...]:
    return tuple(name for name in first.levels | second.levels if first.levels.get(name) != second.levels.get(name))


def _why_not_tested(baseline: Arm, arm: Arm, checks: Mapping[str, Check]) -> str | None:
    """Whether the manipulation check shows that the arm's settings never reached where they would act."""
    factors = set(_differing_factors(baseline, arm))
    before, after = checks.get(baseline.name), checks.get(arm.name)
    if not (before and after and factors):
        return None
    if factors == {"concurrency"} and baseline.concurrency and arm.concurrency:
        limits = (baseline.concurrency, before.peak_requests or 0), (arm.concurrency, after.peak_requests or 0)
        (lower, _), (_, peak) = sorted(limits)
        return f"no more than {lower} requests were ever in flight on either side" if 0 < peak <= lower else None
    _, prompt_changed = after.changes_from(before)
    # A fix acts after the request has left. For Kimi K3 it acts on the reply, and most cures leave the prompt alone.
    repairs_ids = {baseline.levels.get(REMEDY), arm.levels.get(REMEDY)} <= ID_REPAIRS
    if REMEDY in factors and (prompt_changed is None or "k3" in arm.model.lower() or not repairs_ids):
        return None
    return _why_unchanged(factors, before, after) if factors <= THROUGH_PROMPT | THROUGH_REQUEST else None


def _why_unchanged(factors: set[str], before: Check, after: Check) -> str | None:
    request_changed, prompt_changed = after.changes_from(before)
    if prompt_changed:
        if factors == {"reasoning"} and after.reasoning_dropped and not before.reasoning_dropped:
            return _REASONING_DROPPED
        return None
    if not request_changed:
        return "the prompt that the model saw did not change" if REMEDY in factors else "the request did not change"
    if prompt_changed is False and factors <= THROUGH_PROMPT:
        return "the request changed, but the prompt that the model saw did not"
    return None


def _changes(design: Design) -> Iterator[tuple[str, str, str]]:
    """Each factor with its baseline's level and one other."""
    if design.kind == "factorial":
        for factor, (first, *others) in design.factors().items():
            yield from product([factor], [first], others)


def _pairs(design: Design, factor: str, first: str, level: str) -> Pairs:
    """The arms that differ in this change alone."""
    by_levels = {frozenset(arm.levels.items()): arm for arm in design.arms}
    starts = (arm for arm in design.arms if arm.levels.get(factor) == first)
    partners = ((arm, by_levels.get(frozenset((arm.levels | {factor: level}).items()))) for arm in starts)
    return tuple((arm, partner) for arm, partner in partners if partner)
