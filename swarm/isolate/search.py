"""Find the variant that stops the failure: screen adaptively, then test the favourite on fresh replays.

Only the fresh test can name a cure. Its rounds pair the variant with its control in random order, so a failure rate
that drifts favours neither. It bets on the pairs, so it may stop at any time. The variants that are ever tested share
a false-alarm rate of 5%.

Some failures need one exact prompt, as any does at temperature 0, and every change hides them. So the control of a
variant that changes the prompt is the request with a placebo. Each round has a new one, and the variant gets it too.

Where a pair's whole replies agree, the one with more failed endings loses. Endings show only some faults, so a variant
that wins by them must then give whole replies without any failure, or else win by whole replies alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from math import exp, prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from swarm.isolate.trials import MOST_TRIES, PLACEBO, Replay, ReplayArm, Tally, Trials, failure_of

_ALPHA = 0.05
# The first variant that is tested gets one of these, and each later one half of what is left. The larger is for a
# variant that raw tokens or logprobs point at, since that is seldom innocent.
_FIRST_ALPHA, _SUSPECTS_ALPHA = 0.03, 0.04
_BETS = ((0.62, 1.0), (0.23, 0.8), (0.15, 0.5))
"""Shares of the wealth, each with the part of it that is staked on every pair. Most cures remove every failure."""
_SHORTEST_TEST = 12
"""Replays: six pairs in which only the control fails. A rarer failure takes as many times more, or half with luck."""
_PROMISING = 2.5
_UNDECIDED = 0.2
_CLEARED = 0.005
_RIVALS = 3
_CLOSE_ENOUGH = 0.25
_MISS_IN_SURVEY = 0.02
_PLACEBO_EFFECT = 20
"""The Bayes factor at which the placebo counts as failing less often than the baseline."""

# Failure rates from 1% to 98%, evenly spaced in their log odds, and all as likely beforehand.
_RATES = 1 / (1 + np.exp(-np.arange(-18, 17) / 4))
# The share of the failures that a helpful change leaves, and how likely each is.
_LEFT_OVER, _LOG_WEIGHTS = np.array([[1e-9], [0.1], [0.3]]), np.log([[0.6], [0.2], [0.2]])
_LARGEST_LOG = 500.0


@dataclass(frozen=True)
class Candidate:
    arm: ReplayArm
    prior: float
    """The odds, before any replay of it, that it helps. At 0 it is replayed for the table, but never named."""
    after: tuple[str, ...] = ()
    """Narrower variants, which must be cleared before this one is sampled."""


@dataclass
class FreshTest:
    """A variant against its control, on replays that had no part in choosing it."""

    variant: str
    control: str
    alpha: float
    pairs: list[tuple[Replay, Replay]] = field(default_factory=list)
    """The control's replay, and the variant's."""
    passed_after: int = 0
    """The replays that had been spent by then."""

    @property
    def e_value(self) -> float:
        returns = [_return_on(*pair) for pair in self.pairs]
        return sum(share * prod(1 + stake * each for each in returns) for share, stake in _BETS)

    @property
    def passed(self) -> bool:
        return self.e_value >= 1 / self.alpha

    @property
    def tallies(self) -> tuple[Tally, Tally]:
        control, variant = (Tally.of([pair[side].sample for pair in self.pairs]) for side in (0, 1))
        return control, variant

    @property
    def endings(self) -> tuple[Tally, Tally] | None:
        """Of the pairs in which both sides have some."""
        if not (both := [(first, second) for (_, first), (_, second) in self.pairs if first and second]):
            return None
        control, variant = (reduce(Tally.plus, side) for side in zip(*both, strict=True))
        return control, variant


def _return_on(control: Replay, variant: Replay) -> int:
    """1 if the control did worse, and -1 if the variant did."""
    difference = bool(failure_of(control.sample)) - bool(failure_of(variant.sample))
    if not difference and control.endings and variant.endings:
        difference = control.endings.failures - variant.endings.failures
    return (difference > 0) - (difference < 0)


class SearchOutcome(NamedTuple):
    undecided: list[str]
    """The variants that may yet help, the likeliest first, and then the suspects that the server refused."""
    any_change_hides_it: bool
    """Placebos remove the failure, so no change to the prompt can be told from them."""


class Search:
    """Spends the trials' budget on `candidates`. If those are replaced, the false-alarm rate still covers all."""

    def __init__(self, trials: Trials, baseline: ReplayArm, candidates: Sequence[Candidate]) -> None:
        self._trials, self._baseline, self.candidates = trials, baseline, candidates
        self._placebo = replace(baseline, name=PLACEBO, with_placebos=True)
        self._tests: dict[str, FreshTest] = {}

    @property
    def _any_change_hides_it(self) -> bool:
        failures, replies = self._trials.evidence(PLACEBO)
        return self._placebo_helps and not failures and replies >= MOST_TRIES

    async def find_cure(self, tell: Callable[[str], object] = str) -> FreshTest | None:
        """Returns the test that a variant passed. `tell` shows a line of progress."""
        while self._is_worth_going_on() and (ranked := self._ranked()):
            best = self._odds(ranked[0])
            if ranked[0].arm.with_placebos and self._placebo_helps and not self._trials.evidence(PLACEBO).failures:
                # No variant can beat a placebo that never fails.
                await self._trials.rounds([self._placebo, self._baseline])
                continue
            if best < _PROMISING:
                rivals = [rival.arm for rival in ranked[:_RIVALS] if self._odds(rival) >= best * _CLOSE_ENOUGH]
                await self._trials.rounds([*rivals, *self._control_if_behind(rivals)])
                continue
            if ranked[0].arm.name not in self._tests:
                tell(f"Testing {ranked[0].arm.name} on fresh replays.")
            if (test := await self._test_further(ranked[0])).passed and await self._holds_for_whole_replies(test):
                return test
        return None

    async def survey(self, cure: str | None) -> None:
        """Replay the other variants until each has failed, or long enough that it should have."""
        tries = self._trials.evidence(self._baseline.name).tries_to_see_a_failure(_MISS_IN_SURVEY)
        while self._trials.left:
            unseen = [
                candidate.arm
                for candidate in self._answered()
                if candidate.arm.name != cure
                and not (tally := self._trials.evidence(candidate.arm.name)).failures
                and tally.replies < tries
            ]
            if not unseen:
                return
            await self._trials.rounds(unseen)

    def outcome(self) -> SearchOutcome:
        refused = [c for c in self.candidates if c.arm.name in self._trials.unanswered and c.prior >= _UNDECIDED]
        return SearchOutcome([each.arm.name for each in (*self._open(_UNDECIDED), *refused)], self._any_change_hides_it)

    def _is_worth_going_on(self) -> bool:
        """Long shots are dropped once the budget could no longer confirm one."""
        failures, replies = self._trials.evidence(self._baseline.name)
        needed = _SHORTEST_TEST * max(1, replies / (failures + 1) / 2)
        return self._trials.left >= (2 if self._open(_UNDECIDED) else needed)

    async def _test_further(self, candidate: Candidate) -> FreshTest:
        arm, control = candidate.arm, self._control(candidate.arm)
        if arm.name not in self._tests:
            first = _SUSPECTS_ALPHA if candidate.prior >= _PROMISING else _FIRST_ALPHA
            alpha = (_ALPHA - sum(test.alpha for test in self._tests.values())) / 2 if self._tests else first
            self._tests[arm.name] = FreshTest(arm.name, control.name, alpha)
        test = self._tests[arm.name]
        for replies in await self._trials.rounds([control, arm]):
            if len(replies) == 2:
                test.pairs.append((replies[control.name], replies[arm.name]))
        return test

    async def _holds_for_whole_replies(self, test: FreshTest) -> bool:
        trials, whole = self._trials, replace(test, pairs=[(Replay(a), Replay(b)) for (a, _), (b, _) in test.pairs])
        test.passed_after = trials.spent
        if whole.passed:
            return True
        sample_endings, trials.sample_endings = trials.sample_endings, None
        arm = next(each.arm for each in self.candidates if each.arm.name == test.variant)
        tries = trials.evidence(test.control).tries_to_see_a_failure(_MISS_IN_SURVEY)
        while trials.left and not (seen := trials.tally(arm.name)).failures and seen.replies < tries:
            await trials.rounds([arm])
        if trials.tally(arm.name).failures:
            self._tests[arm.name] = whole
            trials.endings.clear()
            return False
        trials.sample_endings = sample_endings
        return True

    def _control(self, arm: ReplayArm) -> ReplayArm:
        return self._placebo if arm.with_placebos else self._baseline

    def _control_if_behind(self, rivals: Sequence[ReplayArm]) -> list[ReplayArm]:
        replies = self._trials.evidence(self._baseline.name).replies + self._trials.evidence(PLACEBO).replies
        is_behind = replies <= max(self._trials.evidence(rival.name).replies for rival in rivals)
        return [self._control(rivals[0])] if is_behind else []

    @property
    def _placebo_helps(self) -> bool:
        return bayes_factor(*map(self._trials.evidence, (self._baseline.name, PLACEBO))) >= _PLACEBO_EFFECT

    def _answered(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.arm.name not in self._trials.unanswered]

    def _open(self, least: float) -> list[Candidate]:
        """However unlikely a variant was, it is cleared only once it has been seen to fail."""
        still_open = [
            candidate
            for candidate in self._answered()
            if candidate.prior
            and not (candidate.arm.with_placebos and self._any_change_hides_it)
            and (self._odds(candidate) >= least or not self._trials.evidence(candidate.arm.name).failures)
        ]
        return sorted(still_open, key=self._odds, reverse=True)

    def _ranked(self) -> list[Candidate]:
        waiting_for = {candidate.arm.name for candidate in self._open(_UNDECIDED)}
        return [candidate for candidate in self._open(_CLEARED) if waiting_for.isdisjoint(candidate.after)]

    def _odds(self, candidate: Candidate) -> float:
        return candidate.prior * bayes_factor(self._reference(candidate), self._trials.evidence(candidate.arm.name))

    def _reference(self, candidate: Candidate) -> Tally:
        """The control, with the other arms that fail like it, since they too tell how often the request fails."""
        if candidate.arm.with_placebos and self._placebo_helps:
            return self._trials.evidence(PLACEBO)
        baseline = self._trials.evidence(self._baseline.name)
        others = map(self._trials.evidence, [PLACEBO, *(c.arm.name for c in self.candidates if c is not candidate)])
        alike = [baseline, *(tally for tally in others if tally.failures and bayes_factor(baseline, tally) < 1)]
        return reduce(Tally.plus, alike)


@lru_cache(maxsize=4096)
def bayes_factor(baseline: Tally, variant: Tally) -> float:
    """How much better "the variant removes most failures" explains the counts than "it changes nothing"."""
    shared = _log_chance(baseline, _RATES)
    same = np.logaddexp.reduce(shared + _log_chance(variant, _RATES))
    fewer = np.logaddexp.reduce(shared + _LOG_WEIGHTS + _log_chance(variant, _LEFT_OVER * _RATES), axis=None)
    return exp(min(fewer - same, _LARGEST_LOG))


def _log_chance(tally: Tally, rates: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(tally.failures * np.log(rates) + (tally.replies - tally.failures) * np.log1p(-rates))
