"""Deliver a call with which the model ended its text or its reasoning."""

from swarm.diagnose.calls import same_calls
from swarm.formats import RawCall
from swarm.repairs.base import Repair
from swarm.repairs.flow import Flow, Try, changed
from swarm.repairs.stray_markup import ends_in_a_broken_call, final_calls, is_doubtful, is_quoted, stands_in_request
from swarm.repairs.valid_calls import as_many_as_allowed, valid_call, with_ids
from swarm.wire import Reply


class DeliverTextCalls(Repair):
    name, flag = "text_calls", "text-calls"
    description = "deliver a valid call that ends the text or the reasoning, unless it is quoted or in the request"
    cures = ("call_in_text", "call_in_reasoning")
    cost = "Text that may be a call waits until that is settled."
    counter = "text_calls_delivered", "Replies whose calls were taken from the text or the reasoning"
    on_by_default = holds_calls = invents_items = True

    def applies(self, flow: Flow) -> bool:
        return flow.may_call

    def mend_reply(self, flow: Flow, sent: Try) -> Reply | None:
        reply = sent.answer
        in_text = bool(reply.text.strip())
        if not ended_itself(reply) or (reply.calls and not in_text):
            return None
        words = reply.text if in_text else reply.reasoning
        start, written = _calls_made(flow, words, may_be_bare=in_text)
        calls = [call for each in written if (call := valid_call(flow, each))]
        if not calls or len(calls) < len(written) or is_doubtful(words[:start]):
            return None
        # A server may deliver a call and leave it in the text too.
        new = [call for call in calls if not any(same_calls([call], [other]) for other in reply.calls)]
        calls, rest = with_ids(flow, as_many_as_allowed(flow, [*reply.calls, *new])), words[:start].rstrip()
        return changed(reply, text=rest, calls=calls) if in_text else changed(reply, reasoning=rest, calls=calls)


def ended_itself(reply: Reply) -> bool:
    """A limit, a stop string or a filter may have cut off what the model went on to say."""
    return (reply.ended_normally or reply.promises_call) and not isinstance(reply.stop_reason, str) and not reply.cut


def attempts_a_call(flow: Flow, text: str) -> bool:
    """Whether the text ends in what the model may have meant as a call, valid or not."""
    if not flow.may_call:
        return False
    return bool(_calls_made(flow, text, may_be_bare=True)[1]) or ends_in_a_broken_call(text, flow.format)


def _calls_made(flow: Flow, words: str, *, may_be_bare: bool) -> tuple[int, list[RawCall]]:
    """The calls that end the words, unless they are surely something else."""
    start, calls = final_calls(words, flow.format)
    if any(call.unmarked for call in calls):
        is_everything = may_be_bare and not words[:start].strip() and not flow.terms.wants_json
        if not (is_everything and all(call.name in (flow.terms.tools or ()) for call in calls)):
            return start, []
    if is_quoted(words[:start]) or any(stands_in_request(call, flow.request, flow.format) for call in calls):
        return start, []
    return start, calls
