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
            # The stream was closed properly, and lacks only its finish reason.
            last_line = flow.api.last_line.strip()
            is_closed = last_line and not reply.finish_reason and sent.exchange.response.rstrip().endswith(last_line)
            is_whole = is_closed and _are_sound(flow, reply.calls)
            return changed(reply, calls=with_ids(flow, reply.calls)) if is_whole else None
        if disagreeing_account(reply):
            # A server writes its final response from the whole output, which merged deltas cannot damage.
            accounts = [reply.other_accounts.get("final response", []), reply.calls]
            whole = (calls for calls in accounts if len(calls) == max(map(len, accounts)) and _are_sound(flow, calls))
            return changed(reply, calls=with_ids(flow, calls)) if (calls := next(whole, None)) else None
        if reply.shape_faults and (reply.calls or not reply.promises_call):
            return changed(reply, calls=with_ids(flow, reply.calls))
        # Asking again brought no call either, so this server says `tool_calls` of a plain answer.
        is_mislabelled = reply.promises_call and not reply.calls and reply.text.strip() and sent.attempt.asked_by
        return (
            changed(reply, calls=[]) if is_mislabelled and sent.fault.cause in ("unknown", "bad_reply_shape") else None
        )


def _are_sound(flow: Flow, calls: list[ReceivedCall]) -> bool:
    return bool(calls) and not any(call_fault(call, flow.terms) for call in calls)
