"""What an isolation found. This is the object that `--json` prints."""

from typing import Literal

import msgspec

from swarm.diagnose import Cause, Symptom
from swarm.isolate.end_chance import EndChance

NOT_REPRODUCED = "not reproduced"

VariantStatus = Literal["cures", "helps", "fails", "no failure seen", "not tested"]


class VariantResult(msgspec.Struct, kw_only=True):
    name: str
    change: str
    status: VariantStatus
    failures: int = 0
    replies: int = 0
    errors: int = 0
    """Replays that the infrastructure failed. They are in neither count."""
    causes: dict[Cause, int] = {}
    end_chance: EndChance | None = None
    """Of ending the turn right after `</think>`."""
    reason: str | None = None
    """Why it was not tested."""


class Confirmation(msgspec.Struct, kw_only=True):
    """The cure, or else the workaround, against the baseline, on fresh replays."""

    pairs: int
    baseline_failures: int
    cure_failures: int
    p: float
    """Valid although the test stopped when it liked."""
    alpha: float


class Size(msgspec.Struct):
    messages: int
    tools: int
    bytes: int


class Shrinking(msgspec.Struct, kw_only=True):
    before: Size
    after: Size
    failures: int
    """In the same way, on fresh replays of the small request."""
    replies: int
    cure_failures: int | None = None
    cure_replies: int | None = None


class IsolationCost(msgspec.Struct, kw_only=True):
    """Requests for generation."""

    budget: int
    replays: int = 0
    """Those that the budget limits."""
    until_verdict: int = 0
    """The replays and probes after which the verdict stood."""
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
