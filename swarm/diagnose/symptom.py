"""The symptom: what the client saw."""

from swarm.diagnose.calls import disagreeing_account as disagreeing_account
from swarm.diagnose.facts import Facts
from swarm.diagnose.markers import leaked_marker as leaked_marker
from swarm.diagnose.vocabulary import Symptom
from swarm.wire import Reply, RequestTerms


def first_symptom(facts: Facts) -> Symptom:
    """The first symptom that fits. Only `lost_call` can need the raw output."""
    reply = facts.reply
    if reply.error is not None:
        return "http_error"
    if reply.cut is not None:
        return "cut"
    if reply.truncated:
        return "truncated"
    if facts.loop:
        return "degenerate"
    if facts.lacks_call and facts.at_the_limit and facts.is_unfinished:
        return "truncated"
    if facts.lacks_call and not reply.text.strip():
        return "think_only" if reply.reasoning.strip() else "empty"
    if facts.marker:
        return "leaked_marker"
    if facts.call_fault:
        return "broken_call"
    return "lost_call" if _lost_a_call(facts) else "ok"


def _lost_a_call(facts: Facts) -> bool:
    if disagreeing_account(facts.reply) or (facts.missing_calls and facts.terms.tool_choice != "none"):
        return True
    return facts.lacks_call and (facts.expects_call or facts.call_in_text is not None)


def symptom_of(reply: Reply) -> Symptom:
    return first_symptom(
        Facts(
            reply=reply,
            terms=RequestTerms(),
            format=None,
            generated=None,
            replayed=False,
            prompt_tail=None,
            load_exchange=lambda: None,
        )
    )
