"""A failure as the page shows it: without secrets, without characters that hide, and of a bounded size."""

import re

import msgspec

from swarm.diagnose import Cause, Symptom
from swarm.render.attempt import reply_fields
from swarm.repairs.flow import Flow
from swarm.repairs.ladder import flag_of
from swarm.text import printable
from swarm.wire.redaction import redact_text

TEXT_SHOWN = 6000
_SENTENCE_SHOWN = 1000
_NAME_SHOWN = 100
# A browser gives these no width, and the marks among them reorder their neighbours.
_INVISIBLE = re.compile("[\u061c\u200b\u200e\u200f\u2060-\u2064\ufeff\U000e0000-\U000e007f]")


class ShownFailure(msgspec.Struct, kw_only=True):
    """All of a failure but its request."""

    time: float
    symptom: Symptom
    cause: Cause
    recovered: bool
    evidence: str
    model: str
    api: str
    streamed: bool
    repairs: tuple[str, ...]
    generated: str | None
    replayed: bool
    undecoded_tokens: int
    received: list[tuple[str, str]]
    """The parts of the server's reply, each with its name."""


def show_failure(flow: Flow, when: float, secrets: tuple[str, ...]) -> ShownFailure:
    attempt, verdict = flow.attempts[0].attempt, flow.attempts[0].verdict
    reply = attempt.reply

    def shown(text: str, limit: int = TEXT_SHOWN) -> str:
        # Secrets go first, since shortening the text could cut one in two.
        clean = redact_text(text, secrets, is_error=reply.error is not None)
        return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], printable(clean, limit))

    return ShownFailure(
        time=when,
        symptom=verdict.symptom,
        cause=verdict.cause,
        recovered=flow.delivery().symptom == "ok",
        evidence=shown(verdict.evidence, _SENTENCE_SHOWN),
        model=shown(flow.model, _NAME_SHOWN),
        api=flow.route.name,
        streamed=reply.streamed,
        repairs=tuple(map(flag_of, flow.repairs)),
        generated=None if attempt.generated is None else shown(attempt.generated),
        replayed=attempt.replayed,
        undecoded_tokens=len(reply.token_ids or ()) if attempt.generated is None else 0,
        received=[(name, shown(text)) for name, text in reply_fields(reply)],
    )
