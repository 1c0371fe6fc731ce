"""The symptom: what the client saw."""

from swarm.diagnose.call_faults import CallFault, call_fault
from swarm.diagnose.calls import same_calls, undelivered
from swarm.diagnose.context import NO_CONTEXT, Circumstances
from swarm.diagnose.limit import breaks_off
from swarm.diagnose.markers import leaked_marker as leaked_marker
from swarm.diagnose.misfiled import is_requested_answer
from swarm.diagnose.vocabulary import Symptom
from swarm.formats import Generation
from swarm.wire import Reply


def symptom_of(reply: Reply, generation: Generation | None = None, context: Circumstances = NO_CONTEXT) -> Symptom:
    """The first symptom that fits. Only `lost_call` can need the raw output."""
    if reply.error is not None:
        return "http_error"
    if reply.cut is not None:
        return "cut"
    if reply.truncated:
        return "truncated"
    if context.loop:
        return "degenerate"
    # An item that cannot be read may be the answer or the call.
    lacks_call = not (reply.unknown_items or any(call.name.strip() or call.freeform for call in reply.calls))
    if lacks_call and context.at_the_limit and _is_unfinished(reply, generation, context):
        return "truncated"
    if lacks_call and not reply.text.strip():
        return "think_only" if reply.reasoning.strip() else "empty"
    if context.marker_in_text(reply):
        return "leaked_marker"
    is_comparable = not (reply.unknown_items or any(call.freeform for call in reply.calls))
    missing = undelivered(generation.calls, reply.calls) if generation and is_comparable else None
    if first_call_fault(reply, context, as_written=missing == []):
        return "broken_call"
    if disagreeing_account(reply) or (missing and context.terms.tool_choice != "none"):
        return "lost_call"
    if lacks_call and (context.expects_call(reply) or context.call_in(reply, reply.text) is not None):
        return "lost_call"
    return "ok"


def first_call_fault(reply: Reply, context: Circumstances, *, as_written: bool = False) -> CallFault | None:
    """In the reply's calls, or in any other account of them."""
    calls = (call for account in (reply.calls, *reply.other_accounts.values()) for call in account)
    return next(filter(None, (call_fault(call, context.terms, as_written=as_written) for call in calls)), None)


def disagreeing_account(reply: Reply) -> str | None:
    """The part of a Responses stream whose calls are not those of its finished items."""
    return next((name for name, calls in reply.other_accounts.items() if not same_calls(calls, reply.calls)), None)


def _is_unfinished(reply: Reply, generation: Generation | None, context: Circumstances) -> bool:
    """For a reply without calls that used up its limit."""
    if context.call_in(reply, reply.text or reply.reasoning) is not None:
        return False
    if not reply.text.strip():
        return not is_requested_answer(reply.reasoning, context.terms)
    lacks_end_token = generation is not None and bool(reply.token_ids)
    return lacks_end_token or context.expects_call(reply) or breaks_off(reply.text)
