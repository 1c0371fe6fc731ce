"""The latest failures as the page shows them: without secrets, without characters that hide, and of a bounded size."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from secrets import token_hex

from swarm.diagnose import Deployment, JudgedAttempt
from swarm.proxy.tally import FailureKind, failure_kind
from swarm.render.attempt import Panel, panels
from swarm.repairs import REPAIRS
from swarm.text import printable
from swarm.wire.documents import Json
from swarm.wire.redaction import redact_exchange, redact_text

MOST_FAILURES = 50
MOST_BYTES = 32 * 2**20
TEXT_SHOWN = 6000
LARGEST_REQUEST = 8 * 2**20
_SENTENCE_SHOWN = 1000
_NAME_SHOWN = 100
# A browser gives these no width, and the marks among them reorder their neighbours.
_INVISIBLE = re.compile("[\u061c\u200b\u200e\u200f\u2060-\u2064\ufeff\U000e0000-\U000e007f]")


@dataclass(eq=False, kw_only=True)
class Failure:
    """A request whose first reply failed."""

    id: str
    time: float
    kind: FailureKind
    model: str
    api: str | None
    """None where only the verdict was recorded."""
    deployment: Deployment
    steps: list[Json]
    """Each reply of the server, and then what was delivered if that differs."""
    request: bytes | None
    """None if there was no room for it."""


class RecentFailures:
    """Room is made at the cost of the kind that takes the most, so a flood of one kind leaves the rare ones alone."""

    def __init__(self) -> None:
        self.oldest_first: list[Failure] = []

    def add(self, failure: Failure) -> None:
        self.oldest_first = sorted([*self.oldest_first, failure], key=lambda each: each.time)
        if len(self.oldest_first) > MOST_FAILURES:
            commonest = Counter(each.kind for each in self.oldest_first).most_common(1)[0][0]
            self.oldest_first.remove(self._of_kind(commonest)[0])
        while (sizes := self._sizes()).total() > MOST_BYTES:
            oldest, *newer = self._of_kind(sizes.most_common(1)[0][0])
            if newer:
                self.oldest_first.remove(oldest)
            else:
                oldest.request = None

    def find(self, id: str) -> Failure | None:
        return next((each for each in self.oldest_first if each.id == id), None)

    def _of_kind(self, kind: FailureKind) -> list[Failure]:
        return [each for each in self.oldest_first if each.kind == kind]

    def _sizes(self) -> Counter[FailureKind]:
        sizes = Counter[FailureKind]()
        for each in self.oldest_first:
            sizes[each.kind] += len(each.request or b"")
        return sizes


def describe_failure(
    attempts: list[JudgedAttempt], model: str, deployment: Deployment, secrets: tuple[str, ...]
) -> Failure:
    """`attempts` are a request's first attempt and the proxy's further tries."""
    first, kind, request = attempts[0].attempt, failure_kind(attempts[0]), None
    assert kind
    if exchange := first.exchange():
        clean, secrets = redact_exchange(exchange, first.reply, secrets)
        request = clean.request if len(clean.request) <= LARGEST_REQUEST else None
    has_error = any(judged.attempt.reply.error is not None for judged in attempts)

    def shown(text: str, limit: int) -> str:
        # Secrets go first, since shortening the text could cut one in two.
        clean = redact_text(text, secrets, is_error=has_error)
        return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], printable(clean, limit))

    return Failure(
        # With a serial number, a command copied before a restart would fetch some other request.
        id=token_hex(6),
        time=attempts[-1].attempt.ended,
        kind=kind,
        model=shown(model, _NAME_SHOWN),
        api=exchange.api if exchange else None,
        deployment=deployment,
        steps=_steps(attempts, shown),
        request=request,
    )


def _steps(attempts: list[JudgedAttempt], shown: Callable[[str, int], str]) -> list[Json]:
    def step(title: str, note: str, views: list[Panel]) -> Json:
        cleaned = [(view.title, [(name, shown(text, TEXT_SHOWN)) for name, text in view.fields]) for view in views]
        return {"title": title, "note": shown(note, _SENTENCE_SHOWN), "panels": cleaned}

    steps, delivered, delivery = [], [], attempts[0].attempt.delivery
    flags = {repair.name: repair.flag for repair in REPAIRS}
    for judged in attempts:
        attempt, verdict = judged.attempt, judged.verdict
        views = panels(attempt)
        if attempt.delivery and (attempt.delivery.repairs or attempt.delivery.tries):
            delivered.append(views.pop())
        who = f"Further try by --{flags.get(attempt.asked_by, attempt.asked_by)}" if attempt.asked_by else "First reply"
        found = "healthy" if verdict.symptom == "ok" else f"{verdict.symptom}, cause {verdict.cause}"
        steps.append(step(f"{who}: {found}", verdict.evidence, [] if attempt.counted_as else views))
    if delivery and delivered:
        used = [f"`--{each.flag}`: {each.description}." for each in REPAIRS if each.name in delivery.repairs]
        found = "a healthy reply" if delivery.symptom == "ok" else f"the failure, {delivery.symptom}"
        steps.append(step(f"Delivered: {found}", "\n".join(used), delivered))
    return steps
