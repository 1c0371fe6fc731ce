"""The symptom: what the client saw."""

from swarm.diagnose.calls import disagreeing_account
from swarm.diagnose.facts import Facts
from swarm.diagnose.vocabulary import Symptom


def symptom_of(facts: Facts) -> Symptom:
    """The first symptom that fits. Only `lost_call` can need the raw output."""
    reply = facts.reply
    if reply.error is not None:
        return "http_error"
    if reply.client_left or reply.pending:
        # The server did not get to finish, so only a loop counts against it.
        return "degenerate" if facts.loop else "ok"
    if reply.cut is not None:
        return "cut"
    if reply.truncated:
        return "truncated"
    if facts.loop or reply.finish_reason == "repetition":
        return "degenerate"
    if facts.lacks_call and facts.at_the_limit and facts.is_unfinished:
        return "truncated"
    if facts.lacks_call and not reply.text.strip():
        return "think_only" if reply.reasoning.strip() else "empty"
    if facts.marker:
        return "leaked_marker"
    # A lost call leaves gaps and fragments behind, and mending those would only hide the loss.
    if facts.shape_faults and not facts.misses_an_allowed_call:
        return "malformed_reply"
    if facts.call_fault:
        return "broken_call"
    return "lost_call" if _lost_a_call(facts) else "ok"


def _lost_a_call(facts: Facts) -> bool:
    if disagreeing_account(facts.reply) or facts.misses_an_allowed_call:
        return True
    return facts.lacks_call and bool(facts.expects_call or facts.call_in_text is not None or facts.damaged_call_in_text)
