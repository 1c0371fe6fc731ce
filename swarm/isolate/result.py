"""What an isolation found. This is the object that `--json` prints."""

from collections import Counter
from typing import Literal, Self

import msgspec

from swarm.diagnose import Cause, Symptom
from swarm.isolate.end_chance import EndChance
from swarm.isolate.request import RawRequest
from swarm.isolate.search import FreshTest
from swarm.isolate.shrink import Shrunk
from swarm.isolate.trials import Tally, Trials

NOT_REPRODUCED = "not reproduced"

VariantStatus = Literal["cures", "helps", "fails", "no failure seen", "not tested"]


class EndingCounts(msgspec.Struct):
    """Short samples of what follows the thinking of whole replies."""

    failures: int
    samples: int

    @classmethod
    def of(cls, tally: Tally | None) -> Self | None:
        return cls(*tally) if tally and tally.replies else None


class VariantResult(msgspec.Struct, kw_only=True):
    name: str
    change: str
    status: VariantStatus
    failures: int = 0
    replies: int = 0
    errors: int = 0
    """Replays that the infrastructure failed. They are in neither count."""
    causes: dict[Cause, int] = {}
    endings: EndingCounts | None = None
    end_chance: EndChance | None = None
    """Of ending the turn where a failing reply did, or else right after its thinking."""
    reason: str | None = None
    """Why it was not tested."""

    @classmethod
    def of(cls, trials: Trials, name: str, change: str, reason: str | None = None) -> Self:
        failures, replies = trials.tally(name)
        if name in trials.unanswered:
            reason = f"the server did not answer it: {trials.unanswered[name].verdict.evidence}"
        causes = Counter(failure.cause for failure in trials.failures(name))
        return cls(
            name=name,
            change=change,
            status="fails" if trials.evidence(name).failures else "no failure seen" if replies else "not tested",
            failures=failures,
            replies=replies,
            errors=trials.errors[name],
            causes=dict(causes.most_common()),
            endings=EndingCounts.of(trials.endings.get(name)),
            reason=None if replies else reason or "the budget ended first",
        )


class Confirmation(msgspec.Struct):
    """The cure, or else the workaround, against its control, on fresh replays."""

    control: str
    """The baseline, or the placebo for a change to the prompt."""
    pairs: int
    baseline_failures: int
    """Those of the control."""
    cure_failures: int
    p: float
    """Anytime-valid, so it allows for the test's early stop."""
    alpha: float
    baseline_endings: EndingCounts | None = None
    cure_endings: EndingCounts | None = None

    @classmethod
    def of(cls, test: FreshTest) -> Self:
        (baseline_failures, pairs), (cure_failures, _) = test.tallies
        endings = map(EndingCounts.of, test.endings or ())
        return cls(test.control, pairs, baseline_failures, cure_failures, 1 / test.e_value, test.alpha, *endings)


class Size(msgspec.Struct):
    messages: int
    tools: int
    bytes: int


class Shrinking(msgspec.Struct):
    before: Size
    after: Size
    failures: int
    """In the same way, on fresh replays of the small request."""
    replies: int
    cure_failures: int | None = None
    cure_replies: int | None = None

    @classmethod
    def of(cls, original: RawRequest, shrunk: Shrunk) -> Self:
        before, after = (Size(len(one.history), len(one.tools), len(one.data)) for one in (original, shrunk.request))
        return cls(before, after, *shrunk.fresh, *(shrunk.cured or (None, None)))


class IsolationCost(msgspec.Struct, kw_only=True):
    """Requests for generation."""

    budget: int
    replays: int = 0
    """Those that the budget limits."""
    until_verdict: int = 0
    """The replays and probes after which the verdict stood. Later ones check it, and fill the table."""
    curing: int = 0
    """For pairs of changes and for workarounds, a proxy's own tries included."""
    shrinking: int = 0
    probes: int = 0
    background: int = 0


class Conclusion(msgspec.Struct, kw_only=True):
    verdict: str
    """A `Party`, or `NOT_REPRODUCED`."""
    cure: str | None = None
    """The variant that passed its test. No setting is named otherwise."""
    workaround: str | None = None
    """Without a cure: the best workaround that passed the same test."""
    symptom: Symptom | None = None
    cause: Cause | None = None
    refused: str | None = None
    """The place of the turn or the field that the server refuses."""
    explanation: str
    addressee: str | None = None
    advice: str
    commands: list[str] = []


class Isolation(msgspec.Struct, kw_only=True):
    conclusion: Conclusion
    variants: list[VariantResult]
    """The baseline first."""
    workarounds: list[VariantResult] = []
    confirmation: Confirmation | None = None
    excluded_rates: dict[str, float] = {}
    """If nothing failed: for each condition, the rate above which that had a chance of under 5%."""
    shrunk: Shrinking | None = None
    requests: IsolationCost
    model: str
    server_version: str | None
    scripted: bool
    notes: list[str] = []
    files: list[str] = []

    def as_json(self) -> dict[str, object]:
        fields = msgspec.structs.asdict(self)
        reproduced = self.conclusion.verdict != NOT_REPRODUCED
        return msgspec.structs.asdict(fields.pop("conclusion")) | {"reproduced": reproduced} | fields
