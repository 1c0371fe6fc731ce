"""Take a flow up the ladder: mend its request, judge each reply, and cure a fault by the first step that can."""

import asyncio
import time
from urllib.parse import quote

from msgspec.structs import replace

from swarm.diagnose import Verdict, judge, judge_attempt
from swarm.diagnose.calls import same_calls
from swarm.repairs import REPAIRS, Repair
from swarm.repairs.ask_again import STEPS_THAT_GENERATE, repeats_an_action
from swarm.repairs.flow import Carrier, Flow, Try
from swarm.repairs.rescue import Rescue, differs_from_its_tokens
from swarm.wire import ReceivedCall
from swarm.wire.apis import AgentApi
from swarm.wire.documents import encode
from swarm.wire.engine_signs import engine_in
from swarm.wire.memory import REFUSAL_SECONDS

_DECODING_SECONDS = 3
_SECONDS_WITHOUT_DECODING = 30
_LEARNING_SECONDS = 2
_ENGINES_THAT_STORE_NOTHING = ("llama.cpp", "Ollama")


def mend_request(flow: Flow, repairs: list[Repair]) -> None:
    """Settle which of the repairs that are on apply to this flow, and let each mend its request."""
    if not (flow.request and isinstance(flow.route, AgentApi)):
        return
    steps = [repair for repair in repairs if repair.fits(flow.format) and repair.applies(flow)]
    flow.steps = frozenset(repair.name for repair in steps)
    for repair in steps:
        if count := repair.mend_request(flow):
            flow.counters[repair.counter[0]] += count
            flow.note(repair.name)
    if flow.repairs:
        flow.body = encode(flow.request)


def flag_of(name: str) -> str:
    return next(repair.flag for repair in REPAIRS if repair.name == name)


def steps_of(flow: Flow) -> list[Repair]:
    return [repair for repair in REPAIRS if repair.name in flow.steps]


def acts_on_replies(flow: Flow) -> bool:
    """Several choices, and a reply that the server adds to a conversation or finishes later, pass as they are."""
    request = flow.request
    is_one_reply = request.get("n") in (None, 1) and not (request.get("background") or request.get("conversation"))
    return is_one_reply and any(map(_has_reply_hook, steps_of(flow)))


async def climb(flow: Flow, carrier: Carrier) -> Try:
    """Go on from the flow's first try, and give the one whose answer the client is to get."""
    latest: Try | None = flow.tries[0]
    while latest:
        await _judge(flow, latest)
        if latest.fault.symptom != "ok" or differs_from_its_tokens(flow, latest):
            flow.is_stored = flow.is_stored or await _is_stored(flow, latest)
            _mend_reply(flow, latest)
        is_sound = latest.fault.symptom == "ok" and not repeats_an_action(flow, latest)
        if latest.exchange.status == 200 or latest.attempt.asked_by in STEPS_THAT_GENERATE:
            flow.server.budget.note(flow.model, is_sound=is_sound, is_further_try=latest is not flow.tries[0])
        if is_sound:
            return _settle(flow, latest)
        latest = await _try_again(flow, latest, carrier)
    return _settle(flow, _own_failure(flow))


def _has_reply_hook(repair: Repair) -> bool:
    kind = type(repair)
    return kind.mend_reply is not Repair.mend_reply or kind.try_again is not Repair.try_again


async def _judge(flow: Flow, sent: Try) -> None:
    attempt, formats, source = sent.attempt, flow.server.formats, flow.examiner.source
    if sent.verdict:
        return
    if attempt.reply.token_ids and Rescue.name in flow.steps and time.monotonic() >= flow.server.decodes_from:
        try:
            async with asyncio.timeout(_DECODING_SECONDS):
                if await _is_plainly_an_answer(flow, sent):
                    return
                await flow.examiner.gather(attempt, sent.exchange)
                sent.is_examined = True
        except TimeoutError:
            flow.server.decodes_from = time.monotonic() + _SECONDS_WITHOUT_DECODING
    if attempt.generated:
        formats.ask(flow.model, source)
        flow.format = formats.known(flow.model, attempt.generated)
    sent.verdict = judge_attempt(attempt, flow.format)
    if attempt.generated and sent.verdict.symptom != "ok":
        flow.format = await formats.get(flow.model, source, attempt.generated, wait=_LEARNING_SECONDS)
        sent.verdict = judge_attempt(attempt, flow.format)
    sent.fault = sent.verdict


async def _is_plainly_an_answer(flow: Flow, sent: Try) -> bool:
    """A sound text whose tokens lack the one that starts a call has lost none, and need not be decoded."""
    reply, format, known = sent.attempt.reply, flow.format, flow.server.call_tokens
    if reply.calls or not reply.text.strip() or not (format and format.call_opener):
        return False
    if (opener := known.recall(key := (flow.model, format.name))) is None:
        known.keep(
            key, opener := await flow.examiner.source.encode(format.call_opener, reply.model) or [], REFUSAL_SECONDS
        )
    if len(opener) != 1 or opener[0] in (reply.token_ids or ()):
        return False
    if (verdict := judge_attempt(sent.attempt, format)).symptom == "ok":
        sent.verdict = verdict
    return sent.verdict is not None


async def _is_stored(flow: Flow, sent: Try) -> bool:
    """A missing `store` means true, but not every server obeys that."""
    response_id = sent.attempt.reply.id
    if not flow.api.stores_replies or flow.request.get("store") is False or not response_id:
        return False
    if (engine_in(sent.exchange.response) or flow.examiner.source.engine) in _ENGINES_THAT_STORE_NOTHING:
        return False
    found = await flow.examiner.source.client.fetch(f"/v1{flow.api.route}/{quote(response_id, safe='')}")
    # Any other 404 may only mean that a gateway lacks the route.
    return not (found.status == 404 and response_id.encode() in found.response)


def _mend_reply(flow: Flow, sent: Try) -> None:
    reply = sent.attempt.reply
    is_hosted = any(call.freeform and call.name not in flow.terms.custom_tools for call in reply.calls)
    if reply.error is not None or reply.unknown_items or is_hosted:
        return
    for repair in steps_of(flow):
        if (sent.fault.symptom == "ok" and repair.name != Rescue.name) or (flow.is_stored and repair.invents_items):
            continue
        if (answer := repair.mend_reply(flow, sent)) and not _takes_back_a_call(sent, answer.calls):
            sent.answer = answer
            sent.fault = _fault_of_the_answer(flow, sent)
            sent.repairs.append(repair.name)


def _takes_back_a_call(sent: Try, calls: list[ReceivedCall]) -> bool:
    passed = sent.attempt.reply.calls
    return sent.passed_calls and not same_calls(passed, calls[: len(passed)])


def _fault_of_the_answer(flow: Flow, sent: Try) -> Verdict:
    """The raw tokens speak of the server's own calls, and not of calls that were mended."""
    attempt = sent.attempt
    generated = attempt.generated if same_calls(sent.answer.calls, attempt.reply.calls) else None
    return judge(sent.answer, generated, flow.format, terms=flow.terms, prompt_tail=attempt.prompt_tail)


async def _try_again(flow: Flow, failed: Try, carrier: Carrier) -> Try | None:
    for repair in steps_of(flow):
        if further := await repair.try_again(flow, failed, carrier):
            return further
    return None


def _own_failure(flow: Flow) -> Try:
    """The try that the client has begun to get, or else the server's first reply."""
    replies = [each for each in flow.tries if each.exchange.api == flow.api.name]
    if begun := [each for each in replies if each.passed_text or each.passed_calls]:
        return begun[-1]
    failure = next((each for each in replies if each.fault.cause != "history_refused"), replies[0])
    if failure.was_stopped:
        # Left alone, the loop would have run into the token limit.
        failure.answer = replace(failure.answer, cut=None, truncated=True, chat_finish_reason="length")
        failure.fault = _fault_of_the_answer(flow, failure)
    return failure


def _settle(flow: Flow, delivered: Try) -> Try:
    flow.delivered = delivered
    for repair in steps_of(flow):
        if repair.name in delivered.repairs:
            flow.counters[repair.counter[0]] += 1
            flow.note(repair.name)
        if len(flow.tries) > 1:
            repair.learn(flow)
    return delivered
