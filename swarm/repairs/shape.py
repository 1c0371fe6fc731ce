"""Write a reply again that breaks its API's rules, but whose meaning is plain."""

from swarm.diagnose.call_faults import call_fault
from swarm.diagnose.calls import disagreeing_account
from swarm.repairs.base import Repair
from swarm.repairs.flow import Flow, Try, changed
from swarm.repairs.valid_calls import with_ids
from swarm.wire import ReceivedCall, Reply


class MendShape(Repair):
    name = flag = "shape"
    description = "give calls their ids, indexes and types, and a reply the finish reason that fits it"
    cures = ("bad_reply_shape",)
    cost = "Calls wait until the reply has ended."
    counter = "shapes_mended", "Replies that were written again in their API's shape"
    on_by_default = holds_calls = True

    def mend_reply(self, flow: Flow, sent: Try) -> Reply | None:
        reply = sent.answer
        if reply.truncated or reply.was_filtered:
            return None
        if reply.cut:
            calls = reply.calls if _lacks_only_its_finish_reason(flow, sent) else None
        elif disagreeing_account(reply):
            calls = _whole_account(flow, reply)
        elif reply.promises_call and not reply.calls:
            calls = [] if _is_a_mislabelled_answer(sent) else None
        else:
            calls = reply.calls if reply.shape_faults else None
        return None if calls is None else changed(reply, calls=with_ids(flow, calls))


def _lacks_only_its_finish_reason(flow: Flow, sent: Try) -> bool:
    last_line = flow.api.last_line.strip()
    is_closed = bool(last_line) and sent.exchange.response.rstrip().endswith(last_line)
    return is_closed and not sent.answer.finish_reason and _are_sound(flow, sent.answer.calls)


def _whole_account(flow: Flow, reply: Reply) -> list[ReceivedCall] | None:
    """A server writes its final response from the whole output, which merged deltas cannot damage."""
    accounts = [reply.other_accounts.get("final response", []), reply.calls]
    return next(
        (calls for calls in accounts if len(calls) == max(map(len, accounts)) and _are_sound(flow, calls)), None
    )


def _is_a_mislabelled_answer(sent: Try) -> bool:
    """Asking again brought no call either, so this server says `tool_calls` of a plain answer."""
    return bool(sent.attempt.asked_by and sent.answer.text.strip()) and sent.fault.cause in (
        "unknown",
        "bad_reply_shape",
    )


def _are_sound(flow: Flow, calls: list[ReceivedCall]) -> bool:
    return bool(calls) and not any(call_fault(call, flow.terms) for call in calls)
