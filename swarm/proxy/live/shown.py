"""A failure as the page shows it: without secrets, without characters that hide, and of a bounded size."""

import json
import re
from collections.abc import Sequence

import msgspec

from swarm.diagnose import Cause, Symptom
from swarm.proxy.sighting import Sighting
from swarm.text import printable
from swarm.wire import ReceivedCall, Reply
from swarm.wire.endpoint import redact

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


def show_failure(sighting: Sighting, when: float, secrets: tuple[str, ...]) -> ShownFailure:
    attempt, verdict = sighting.judged.attempt, sighting.judged.verdict
    reply = attempt.reply

    def shown(text: str, limit: int = TEXT_SHOWN) -> str:
        # Secrets go first, since shortening the text could cut one in two.
        clean = without_secrets(text.encode(errors="backslashreplace"), secrets, is_error=reply.error is not None)
        return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], printable(clean.decode(), limit))

    return ShownFailure(
        time=when,
        symptom=verdict.symptom,
        cause=verdict.cause,
        recovered=sighting.recovered,
        evidence=shown(verdict.evidence, _SENTENCE_SHOWN),
        model=shown(sighting.model, _NAME_SHOWN),
        api=sighting.exchange.api,
        streamed=reply.streamed,
        repairs=sighting.repairs,
        generated=None if attempt.generated is None else shown(attempt.generated),
        replayed=attempt.replayed,
        undecoded_tokens=len(reply.token_ids or ()) if attempt.generated is None else 0,
        received=[(name, shown(text)) for name, text in _parts(reply)],
    )


def without_secrets(data: bytes, secrets: tuple[str, ...], *, is_error: bool = False) -> bytes:
    """Remove secrets, also as JSON spells them."""
    escaped = [json.dumps(secret)[1:-1] for secret in secrets]
    plain = [secret.encode(errors="backslashreplace").decode() for secret in secrets]
    spellings = {*plain, *escaped, *(secret.replace("/", "\\/") for secret in escaped)}
    # One secret may begin with another.
    return redact(data, tuple(sorted(spellings, key=len, reverse=True)), is_error=is_error)


def _parts(reply: Reply) -> list[tuple[str, str]]:
    calls = _calls(reply.calls)
    parts = [("error", error)] if (error := reply.error or reply.cut) else []
    parts += [("reasoning", reply.reasoning), ("text", reply.text), ("calls", calls)]
    parts += [(name, other) for name, each in reply.other_accounts.items() if (other := _calls(each)) != calls]
    return [*parts, ("finish reason", reply.finish_reason or "")]


def _calls(calls: Sequence[ReceivedCall]) -> str:
    return "\n".join(f"{call.name or '(no name)'}({call.arguments.strip()})" for call in calls)
