"""What a request came to for its client."""

from typing import Literal

from swarm.diagnose import INFRASTRUCTURE, JudgedAttempt

Outcome = Literal["healthy", "cured", "bad_reply", "error", "hang_up"]


def outcome_of(first: JudgedAttempt) -> Outcome:
    """`first` is the request's first attempt. A `bad_reply` and an `error` are the failures that reach clients."""
    if first.delivered != "ok":
        return "error" if first.delivered in INFRASTRUCTURE else "bad_reply"
    if first.verdict.symptom != "ok":
        return "cured"
    return "hang_up" if first.attempt.reply.client_left else "healthy"
