"""Make a failing request small: delta debugging (Zeller and Hildebrandt 2002), for a failure that comes and goes.

A smaller request is kept as soon as it fails in the same way, and given up after so many healthy replies that the
original would nine times in ten have failed. Luck can thus keep one that seldom fails, so the result must fail again
on fresh replays. If it does not, an earlier and larger one is checked.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from swarm.diagnose import JudgedAttempt
from swarm.isolate import cuts
from swarm.isolate.request import RawRequest
from swarm.isolate.trials import FailureKind, ReplayArm, Tally, Trials, failure_of
from swarm.isolate.variants import Variant, with_kimi_ids

_MISS = 0.1
_FRESH_FAILURES = 3
_CHECK_LENGTH = 4
"""In multiples of the tries that one candidate gets."""
_KINDS = (cuts.turns, cuts.tools, cuts.calls, cuts.long_texts)


@dataclass(frozen=True)
class Shrunk:
    request: RawRequest
    fresh: Tally
    """Its failures of the same kind, on replays made after it was chosen."""
    example: JudgedAttempt
    cured: Tally | None
    """Its failures of any kind under the cure."""


@dataclass
class Shrinker:
    trials: Trials
    baseline: ReplayArm
    failure: FailureKind
    rate: Tally
    """How often the baseline fails in this way."""
    cure: Variant | None = None
    exhausted: bool = False
    """The budget ended before every part had been tried."""
    _kept: list[RawRequest] = field(default_factory=list)
    _given_up: set[bytes] = field(default_factory=set)

    async def shrink(self) -> Shrunk | None:
        """Returns None if nothing smaller was seen to fail."""
        self._kept = [self.baseline.request]
        for kind in _KINDS:
            await self._reduce(kind)
        # Some candidates were given up by bad luck. Few parts are left, so a second chance costs little.
        self._given_up.clear()
        for kind in (cuts.turns, cuts.tools):
            await self._reduce(kind)
        step = len(self._kept) - 1
        while step:
            if shrunk := await self._check(self._kept[step]):
                return shrunk
            step //= 2
        return None

    @property
    def _tries(self) -> int:
        return self.rate.tries_to_see_a_failure(_MISS)

    async def _reduce(self, kind: Callable[[RawRequest], cuts.Cuts]) -> None:
        """Take out all the parts, then halves, then quarters, and so on down to single ones."""
        parts = kind(self._kept[-1])
        gone: frozenset[int] = frozenset()
        size = parts.count
        while size and not self.exhausted:
            left = [part for part in range(parts.count) if part not in gone]
            for start in range(0, len(left), size):
                more = gone.union(left[start : start + size])
                if await self._accept(parts.without(more)):
                    gone = more
            size = 0 if size == 1 else (min(size, parts.count - len(gone)) + 1) // 2

    async def _accept(self, candidate: RawRequest) -> bool:
        if self._has_kimi_ids:
            # A gap in the numbering would be a fault that the user's request did not have.
            candidate = with_kimi_ids(candidate)
        if candidate == self._kept[-1]:
            return True
        if not self._is_fair(candidate) or candidate.data in self._given_up:
            return False
        reserve = min(self._tries * (_CHECK_LENGTH + 1), self.trials.budget // 2)
        self.exhausted |= self.trials.left < reserve + self._tries
        if self.exhausted:
            return False
        if not self._same_failures(await self._replay(candidate, self._tries, wanted=1)):
            self._given_up.add(candidate.data)
            return False
        self._kept.append(candidate)
        return True

    @cached_property
    def _has_kimi_ids(self) -> bool:
        return with_kimi_ids(self.baseline.request) is self.baseline.request

    def _is_fair(self, candidate: RawRequest) -> bool:
        """It must still ask something, offer a tool, and hold what the cure takes away."""
        original = self.baseline.request

        def asks(request: RawRequest) -> bool:
            return any(item.get("role") == "user" for item in request.history)

        def is_curable(request: RawRequest) -> bool:
            return self.cure is not None and self.cure.apply(request) != request

        needs: tuple[Callable[[RawRequest], object], ...] = (lambda r: r.history, lambda r: r.tools, asks, is_curable)
        return all(need(candidate) or not need(original) for need in needs)

    async def _check(self, request: RawRequest) -> Shrunk | None:
        samples = await self._replay(request, self._tries * _CHECK_LENGTH, wanted=_FRESH_FAILURES)
        failures = self._same_failures(samples)
        if len(failures) < _FRESH_FAILURES:
            return None
        cured, small = None, replace(self.baseline, request=request)
        if self.cure and ((arm := self.cure.arm(small)).request, arm.loaded) != (request, small.loaded):
            replies = await self._replay(arm.request, self._tries, wanted=self._tries, loaded=arm.loaded)
            cured = Tally.of(replies) if replies else None
        return Shrunk(request, Tally(len(failures), len(samples)), failures[0], cured)

    async def _replay(
        self, request: RawRequest, most: int, *, wanted: int, loaded: bool | None = None
    ) -> list[JudgedAttempt]:
        arm = ReplayArm(f"shrink-{self.trials.spent}", request, self.baseline.loaded if loaded is None else loaded)
        while self.trials.left and arm.name not in self.trials.unanswered:
            samples = self.trials.samples[arm.name]
            if len(samples) >= most or len(self._same_failures(samples)) >= wanted:
                break
            await self.trials.rounds([arm])
        return self.trials.samples[arm.name]

    def _same_failures(self, samples: list[JudgedAttempt]) -> list[JudgedAttempt]:
        return [sample for sample in samples if failure_of(sample) == self.failure]
