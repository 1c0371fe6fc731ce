"""Deliver what the raw tokens show that the model wrote, and the server's parser lost or damaged."""

from swarm.diagnose.calls import undelivered
from swarm.diagnose.markers import leaked_marker
from swarm.diagnose.raw_output import RawOutput, obstacle_to
from swarm.formats import Format, calls_in, reader_of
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
        reply, generated = sent.answer, sent.attempt.generated
        if not ended_itself(reply):
            return None
        if sent.fault.cause == "answer_in_reasoning":
            *thinking, answer = closing_tags(flow.format).split(reply.reasoning, maxsplit=1)
            return changed(reply, reasoning="".join(thinking), text=answer.lstrip("\n"), calls=[])
        if generated is None or flow.format is None or obstacle_to(generated, sent.attempt.reply, flow.terms):
            return None
        raw = RawOutput(generated, flow.format, sent.attempt.prompt_tail, reply)
        if not (raw.generation.closed_thinking or _closes_turn(generated, flow.format)):
            return None
        if sent.fault.symptom == "ok":
            return changed(reply, text=_whole_text(raw, reply)) if lost_its_last_words(flow, sent) else None
        if raw.generation.calls:
            return _with_lost_calls(flow, raw, reply) if flow.may_call else None
        is_text_lost = sent.fault.cause == "parser_dropped" and not (reply.text.strip() or reply.calls)
        return changed(reply, text=raw.generation.text, calls=[]) if is_text_lost and raw.is_fully_read else None


def lost_its_last_words(flow: Flow, sent: Try) -> bool:
    """Whether text after the calls was dropped. Such a reply has no symptom."""
    reply, generated = sent.answer, sent.attempt.generated
    if not (generated and flow.format and reply.calls):
        return False
    reader = reader_of(flow.format)
    last_words = reader.read(generated, sent.attempt.prompt_tail).text_after_calls.strip()
    return bool(last_words) and last_words not in reply.text and not leaked_marker(last_words)


def _whole_text(raw: RawOutput, reply: Reply) -> str:
    text = raw.generation.text if leaked_marker(reply.text) or not reply.text.strip() else reply.text
    last_words = raw.generation.text_after_calls
    return text if last_words.strip() in text or leaked_marker(last_words) else text + last_words


def _with_lost_calls(flow: Flow, raw: RawOutput, reply: Reply) -> Reply | None:
    written = raw.generation
    # Whole calls in the text are held to the stricter rules for text.
    is_in_the_text = any(not call.unmarked for call in calls_in(reply.text, flow.format))
    if not raw.missing_calls or is_in_the_text or (not reply.calls and _may_be_spoken_of(raw)):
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
