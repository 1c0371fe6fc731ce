"""Have the model go on from thinking that is already paid for, on `/v1/completions`.

That route has no parser, so the output is read by the model's format. The client will act on it: doubt means no.
"""

from swarm.diagnose import Verdict, judge, judge_attempt
from swarm.diagnose.markers import leaked_marker
from swarm.diagnose.unparsed import read_unparsed
from swarm.formats import Format, reader_of
from swarm.repairs.ask_again import another_sample_may_cure, may_generate, tries_made
from swarm.repairs.base import Repair
from swarm.repairs.flow import Carrier, Flow, Try, changed
from swarm.repairs.settings import ProxySettings
from swarm.repairs.stray_markup import is_quoted, stands_in_request
from swarm.repairs.text_calls import ended_itself
from swarm.repairs.think_tags import closing_tags
from swarm.repairs.valid_calls import valid_call, with_ids
from swarm.session.thinking import prompt_of, thinking_after
from swarm.wire import Reply
from swarm.wire.apis import COMPLETIONS
from swarm.wire.documents import Json
from swarm.wire.token_sources.carrying import is_text_only

_DEFAULT_LIMIT = 8192
# The model may not end again at once. More than one token could lengthen an answer such as "Yes".
_LEAST_TOKENS = 1


class Continue(Repair):
    name, flag = "continues", "continue"
    description = "with --recover: after a think-only stop, first have the model go on from its thinking"
    cures = ("eos_after_think", "eos_in_think")
    cost = "The answer arrives in one piece."
    counter = "recovery_continuations", "Tries that went on from the thinking"
    on_by_default = True

    def is_on(self, settings: ProxySettings) -> bool:
        return settings.continues and settings.recover

    async def try_again(self, flow: Flow, failed: Try, carrier: Carrier) -> Try | None:
        is_a_stop = failed.fault.symptom == "think_only" and ended_itself(failed.answer) and not failed.is_mended
        if not is_a_stop or flow.is_stored or tries_made(flow) or flow.settings.recover_tries < 2:
            return None
        format = flow.format
        if not (format and format.thinking and may_generate(flow) and another_sample_may_cure(flow, failed)):
            return None
        is_padded = format.thinking.close != format.thinking.close.lstrip()
        thought = (failed.answer.reasoning.strip() if is_padded else failed.answer.reasoning) + format.thinking.close
        if not (request := await _request_after(thought, flow, failed.answer, format)):
            return None
        flow.counters[self.counter[0]] += 1
        further = await carrier.send_aside(COMPLETIONS, request, self.name)
        _read_output(further, thought, flow, failed.answer, format)
        return further


async def _request_after(thought: str, flow: Flow, first: Reply, format: Format) -> Json | None:
    """None unless the server gives the prompt, and all that the client's request means carries over."""
    source, terms = flow.examiner.source, flow.terms
    twin = flow.api.as_chat(flow.request)
    room = terms.limit - (first.usage.completion_tokens or 0) if terms.limit else _DEFAULT_LIMIT
    if room <= _LEAST_TOKENS or leaked_marker(first.reasoning) or not is_text_only(flow.request):
        return None
    if not source.continuing(twin or flow.request, [], room):
        return None
    if not (prompt := await prompt_of(flow.examiner, flow.api, flow.request, first)):
        return None
    tokens = await thinking_after(flow.examiner, prompt, thought, format, first.model)
    return source.continuing(twin or flow.request, prompt + tokens, room, _LEAST_TOKENS) if tokens else None


def _read_output(further: Try, thought: str, flow: Flow, first: Reply, format: Format) -> None:
    """Give the try the answer that its raw output stands for, and judge that."""
    raw, reader, attempt = further.attempt.reply, reader_of(format), further.attempt
    if not ended_itself(raw):
        further.verdict = judge(raw)
        further.answer, further.fault = changed(first), Verdict("think_only", "unknown")
        return
    generated = thought + raw.text + ("" if format.end_token_of(raw.text) else format.end_tokens[0])
    attempt.generated, attempt.unparsed = generated, "thinking"
    read_unparsed(attempt, format)
    further.verdict = judge_attempt(attempt, format)
    written = reader.read(generated)
    trusted = (each for each in written.calls if not stands_in_request(each, flow.request, format))
    calls = [call for each in trusted if (call := valid_call(flow, each))] if flow.may_call else []
    is_understood = reader.accounts_for(generated) and len(calls) == len(written.calls)
    is_spoken_of = bool(calls) and (is_quoted(written.text) or bool(written.text_after_calls.strip()))
    # A model that closes its thinking a second time had gone on thinking.
    thinks_on = closing_tags(format).search(raw.text) or leaked_marker(written.text)
    is_answer = is_understood and not (is_spoken_of or thinks_on)
    text = written.text if written.text.strip() else ""
    further.answer = changed(first, text=text, calls=with_ids(flow, calls)) if is_answer else changed(first)
    further.fault = judge(further.answer, None, format, terms=flow.terms)
