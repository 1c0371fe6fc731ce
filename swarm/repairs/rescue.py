"""Deliver what the raw tokens show that the model wrote, and the server's parser lost or damaged."""

from swarm.diagnose.calls import undelivered
from swarm.diagnose.markers import leaked_marker
from swarm.diagnose.raw_output import RawOutput, obstacle_to
from swarm.formats import Format, calls_in
from swarm.repairs.base import Repair
from swarm.repairs.flow import Flow, Try, changed
from swarm.repairs.stray_markup import is_quoted, stands_in_request
from swarm.repairs.text_calls import ended_itself
from swarm.repairs.think_tags import closing_tags
from swarm.repairs.valid_calls import as_many_as_allowed, valid_call, with_ids
from swarm.wire import ReceivedCall, Reply


class Rescue(Repair):
    name = flag = "rescue"
    description = "deliver whole, valid calls and answers that the raw tokens show were lost or damaged"
    cures = ("bad_call_id", "parser_dropped", "answer_in_reasoning")
    cost = "Requests with tools ask for raw tokens, and a reply's end waits until they are decoded."
    counter = "calls_rescued", "Replies that were restored from their raw tokens"
    on_by_default = holds_calls = invents_items = True

    def mend_reply(self, flow: Flow, sent: Try) -> Reply | None:
        reply, raw = sent.answer, _raw_output(flow, sent)
        if not ended_itself(reply):
            return None
        if sent.fault.cause == "answer_in_reasoning":
            *thinking, text = closing_tags(flow.format).split(reply.reasoning, maxsplit=1)
            text = raw.generation.text if raw and raw.generation.text.strip() else text.lstrip("\n")
            return None if leaked_marker(text) else changed(reply, reasoning="".join(thinking), text=text, calls=[])
        if raw is None or not (raw.generation.closed_thinking or _closes_turn(raw.text, raw.format)):
            return None
        if raw.generation.calls:
            return _with_lost_calls(flow, raw, reply) if flow.may_call else None
        is_text_lost = sent.fault.cause == "parser_dropped" and not (reply.text.strip() or reply.calls)
        return changed(reply, text=raw.generation.text, calls=[]) if is_text_lost and raw.is_fully_read else None


def differs_from_its_tokens(flow: Flow, sent: Try) -> bool:
    """Whether text beside the calls was dropped, or a draft was delivered as a call. Such a reply has no symptom."""
    raw = _raw_output(flow, sent) if sent.answer.calls else None
    return raw is not None and _differs(raw, sent.answer)


def _differs(raw: RawOutput, reply: Reply) -> bool:
    has_more_calls = len(reply.calls) > len(raw.generation.calls) > 0
    return (has_more_calls or _whole_text(raw, reply).strip() != reply.text.strip()) and raw.is_fully_read


def _raw_output(flow: Flow, sent: Try) -> RawOutput | None:
    attempt = sent.attempt
    if attempt.generated is None or flow.format is None or obstacle_to(attempt.generated, attempt.reply, flow.terms):
        return None
    return RawOutput(attempt.generated, flow.format, attempt.prompt_tail, sent.answer)


def _whole_text(raw: RawOutput, reply: Reply) -> str:
    written = raw.generation
    is_lost = not reply.text.strip() and written.text.strip() not in reply.reasoning
    text = written.text if is_lost or (leaked_marker(reply.text) and raw.missing_calls) else reply.text
    last_words = written.text_after_calls
    whole = text if last_words.strip() in text else text + last_words
    return reply.text if whole != text and leaked_marker(whole) else whole


def _with_lost_calls(flow: Flow, raw: RawOutput, reply: Reply) -> Reply | None:
    written = raw.generation
    # Whole calls in the text are held to the stricter rules for text.
    is_in_the_text = bool(calls_in(reply.text, flow.format))
    if (
        not (raw.missing_calls or _differs(raw, reply))
        or is_in_the_text
        or (not reply.calls and _may_be_spoken_of(raw))
    ):
        return None
    arrived, calls = list(reply.calls), list[ReceivedCall]()
    for each in written.calls:
        if twin := next((call for call in arrived if not undelivered([each], [call])), None):
            calls.append(arrived.pop(arrived.index(twin)))
        elif stands_in_request(each, flow.request, flow.format):
            return None
        elif call := valid_call(flow, each):
            calls.append(call)
        else:
            return None
    # The calls that are left arrived damaged. Their ids go to the calls that replace them.
    for call in calls:
        if not call.id and (damaged := next((other for other in arrived if other.name == call.name), None)):
            call.id = arrived.pop(arrived.index(damaged)).id
    return changed(
        reply,
        reasoning=written.reasoning if leaked_marker(reply.reasoning) else None,
        text=_whole_text(raw, reply),
        calls=with_ids(flow, as_many_as_allowed(flow, calls)),
    )


def _may_be_spoken_of(raw: RawOutput) -> bool:
    """Whether the calls stand in quotes, or words follow them."""
    text, end = raw.generation.text.strip(), raw.format.end_token_of(raw.text) or ""
    ends_in_text = bool(text) and raw.text.rstrip().removesuffix(end).rstrip().endswith(text[-20:])
    return bool(raw.generation.text_after_calls.strip()) or ends_in_text or is_quoted(text)


def _closes_turn(generated: str, format: Format) -> bool:
    """Whether the model went on to close its whole message, which it does not do after a draft in its thinking."""
    close, end = "".join(format.turn_close.split()), format.end_token_of(generated) or ""
    return bool(close) and "".join(generated.split()).removesuffix(end).endswith(close)
