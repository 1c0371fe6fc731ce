"""Replays within a budget, and what came of them."""

import random
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil, log, log1p
from typing import NamedTuple, Protocol

from swarm.diagnose import INFRASTRUCTURE, Cause, JudgedAttempt, Symptom
from swarm.isolate.request import RawRequest
from swarm.repairs.settings import ProxySettings
from swarm.wire import Reply

BASELINE, PLACEBO, ALONE, UNDER_LOAD = "baseline", "placebo", "alone", "under-load"
_ERRORS_TO_GIVE_UP = 5
# A rate that comes from few replies may be too high.
_LEAST_TRIES, MOST_TRIES = 6, 40
# The endings of one thinking may fail together, so it takes this many to weigh as much as a whole reply.
_ENDINGS_A_REPLY = 3
# The server objects to the request itself, so it would do so again.
REFUSALS: frozenset[Cause] = frozenset({"history_refused", "request_refused", "context_full"})


@dataclass(frozen=True)
class ReplayArm:
    """A request, and the condition under which it is replayed."""

    name: str
    request: RawRequest
    loaded: bool = False
    """Other streams run meanwhile."""
    proxy: ProxySettings | None = None
    """It goes through a proxy with these settings."""
    with_placebos: bool = False
    """Each replay gets a new placebo: a change to the prompt that leaves every suspected thing alone."""

    def for_round(self, placebo: int) -> "ReplayArm":
        return replace(self, request=self.request.with_placebo(placebo)) if self.with_placebos else self


class FailureKind(NamedTuple):
    symptom: Symptom
    cause: Cause


class Tally(NamedTuple):
    failures: int
    replies: int

    @classmethod
    def of(cls, samples: Sequence[JudgedAttempt]) -> "Tally":
        return cls(len([sample for sample in samples if sample.verdict.symptom != "ok"]), len(samples))

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.failures + other.failures, self.replies + other.replies)

    def tries_to_see_a_failure(self, miss: float) -> int:
        """The replays after which a request that fails as often has shown it, but for a chance of `miss`."""
        rate = (self.failures + 0.5) / (self.replies + 2)
        return min(max(_LEAST_TRIES, ceil(log(miss) / log1p(-rate))), MOST_TRIES)


class Replay(NamedTuple):
    sample: JudgedAttempt
    endings: Tally | None = None
    """Further samples of what follows its thinking."""


class Sampler(Protocol):
    """A server, or a simulation of one."""

    def width(self, arm: ReplayArm) -> int:
        """How many replays go at once under this arm's condition."""

    async def sample(self, arms: Sequence[ReplayArm]) -> list[JudgedAttempt]:
        """Replay each arm once, starting them in the order given."""


def failure_of(sample: JudgedAttempt) -> FailureKind | None:
    """Any symptom counts, so that a variant which trades one for another is no cure."""
    verdict = sample.verdict
    return None if verdict.symptom == "ok" else FailureKind(verdict.symptom, verdict.cause)


class Trials:
    """Every replay costs one of the budget. One that the infrastructure failed is neither a failure nor a success."""

    def __init__(self, sampler: Sampler, budget: int, rng: random.Random) -> None:
        self.sampler, self.budget, self._rng = sampler, budget, rng
        self.spent = 0
        self.samples: defaultdict[str, list[JudgedAttempt]] = defaultdict(list)
        self._tallies: dict[str, Tally] = {}
        self.sample_endings: Callable[[RawRequest, Reply], Awaitable[Tally | None]] | None = None
        """While set, it follows each replay of the baseline or of a changed prompt, for one more of the budget."""
        self.endings: dict[str, Tally] = {}
        self.errors: Counter[str] = Counter()
        self.unanswered: dict[str, JudgedAttempt] = {}
        """The arms that the server only ever gave errors for, each with its last error."""

    @property
    def left(self) -> int:
        return self.budget - self.spent

    def tally(self, name: str) -> Tally:
        return self._tallies.get(name, Tally(0, 0))

    def evidence(self, name: str) -> Tally:
        """The whole replies and the endings together. It steers the search, and proves nothing."""
        failures, replies = self.endings.get(name, Tally(0, 0))
        return self.tally(name).plus(Tally(ceil(failures / _ENDINGS_A_REPLY), ceil(replies / _ENDINGS_A_REPLY)))

    def failures(self, name: str) -> list[FailureKind]:
        return [failure for failure in map(failure_of, self.samples[name]) if failure]

    def commonest_failure(self, name: str) -> FailureKind:
        """Of an arm that has failed. A proven cause comes before an unknown one, however rare it is."""
        counts = Counter(self.failures(name))
        return max(counts, key=lambda kind: (kind.cause != "unknown", counts[kind]))

    def was_refused(self, name: str) -> bool:
        return name in self.unanswered and self.unanswered[name].verdict.cause in REFUSALS

    def keep(self, name: str, samples: list[JudgedAttempt]) -> None:
        """Make these the replies of an arm."""
        self.samples[name] = samples
        self._tallies[name] = Tally.of(samples)

    async def rounds(self, arms: Sequence[ReplayArm]) -> list[dict[str, Replay]]:
        """Replay each arm once in random order, as often as fits the sampler's width. Returns each round's replies."""
        arms = arms[: self.left]
        count = min(max(1, min(map(self.sampler.width, arms)) // len(arms)), self.left // len(arms))
        placebos = enumerate(self._rng.sample(range(10_000, 100_000), count))
        order = [(at, arm.for_round(placebo)) for at, placebo in placebos for arm in self._rng.sample(arms, len(arms))]
        self.spent += len(order)
        replies: list[dict[str, Replay]] = [{} for _ in range(count)]
        for (number, arm), sample in zip(order, await self.sampler.sample([arm for _, arm in order]), strict=True):
            if sample.verdict.symptom in INFRASTRUCTURE:
                self._note_error(arm.name, sample)
            else:
                self.keep(arm.name, [*self.samples[arm.name], sample])
                self.unanswered.pop(arm.name, None)
                replies[number][arm.name] = Replay(sample, await self._endings_after(arm, sample.attempt.reply))
            # Hundreds of samples are kept, and each would hold the whole prompt twice.
            sample.attempt.exchange, sample.attempt.reply.prompt_token_json = lambda: None, b""
        return replies

    async def _endings_after(self, arm: ReplayArm, reply: Reply) -> Tally | None:
        if not (self.sample_endings and self.left and (arm.with_placebos or arm.name == BASELINE)):
            return None
        if (endings := await self.sample_endings(arm.request, reply)) is None:
            return None
        self.spent += 1
        self.endings[arm.name] = endings.plus(self.endings.get(arm.name, Tally(0, 0)))
        return endings if endings.replies else None

    def _note_error(self, name: str, sample: JudgedAttempt) -> None:
        self.errors[name] += 1
        hopeless = sample.verdict.cause in REFUSALS or self.errors[name] >= _ERRORS_TO_GIVE_UP
        if hopeless and not self.samples[name]:
            self.unanswered[name] = sample
