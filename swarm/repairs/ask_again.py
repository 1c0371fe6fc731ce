"""Send the request again, for any fault that another sample may cure."""

import json

from msgspec.structs import replace

from replay_formats import AssistantTurn, ToolResult, UserMessage
from swarm.diagnose.call_faults import call_fault, first_call_fault
from swarm.diagnose.calls import same_calls
from swarm.repairs.base import Repair
from swarm.repairs.flow import Carrier, Flow, Try
from swarm.repairs.text_calls import attempts_a_call
from swarm.wire import ReceivedCall, Reply, parse_arguments
from swarm.wire.documents import Json, objects

STEPS_THAT_GENERATE = ("recover", "continues")
_NO_ANSWER = "It held no text and no tool call. Make the next tool call, or answer in text."
_NO_CALL = "Its tool call could not be read. If you mean to call a tool, make the call in the proper format."
_LOOP = "It repeated itself without end. Think briefly, then make the next tool call or answer."


class AskAgain(Repair):
    name = flag = "recover"
    description = "send the request again after a bad reply that nothing else cures, and stop thinking that loops"
    cures = (
        *("eos_after_think", "eos_in_think", "degenerate_output", "model_bad_arguments", "bad_call_id"),
        *("parser_dropped", "call_in_text", "call_in_reasoning", "unknown"),
    )
    cost = "Each try costs a reply's tokens."
    counter = "replies_recovered", "Bad replies that a further try cured"
    other_counters = (
        ("replies_not_recovered", "Bad replies whose tries were spent"),
        ("recovery_retries", "Tries that sent the request again"),
        ("recovery_tokens", "Tokens that the tries generated"),
        ("tries_withheld", "Tries that were not made, because too many had failed"),
        ("repeats_withheld", "Calls of a further try that were not delivered, because they had just been made"),
    )
    on_by_default = holds_calls = True

    async def try_again(self, flow: Flow, failed: Try, carrier: Carrier) -> Try | None:
        if repeats_an_action(flow, failed):
            flow.counters["repeats_withheld"] += 1
            return None
        # A stream has already told the client the id under which the server keeps the failed reply.
        if not another_sample_may_cure(flow, failed) or (flow.is_stored and failed.attempt.reply.streamed):
            return None
        if not may_generate(flow):
            flow.counters["tries_withheld"] += tries_made(flow) < flow.settings.recover_tries
            return None
        flow.counters["recovery_retries"] += 1
        return await carrier.send(_with_note(flow, failed), self.name)

    def learn(self, flow: Flow) -> None:
        if further := [each for each in flow.tries if each.attempt.asked_by in STEPS_THAT_GENERATE]:
            is_cured = flow.delivered in further and flow.delivered.fault.symptom == "ok"
            flow.counters["replies_recovered" if is_cured else "replies_not_recovered"] += 1
            flow.counters["recovery_tokens"] += sum(each.generated_tokens for each in further)


def tries_made(flow: Flow) -> int:
    return sum(each.attempt.asked_by in STEPS_THAT_GENERATE for each in flow.tries)


def may_generate(flow: Flow) -> bool:
    """Whether the flow has a try left, and the model's budget allows it."""
    made = tries_made(flow)
    return (
        AskAgain.name in flow.steps
        and made < flow.settings.recover_tries
        and flow.server.budget.allows(flow.model, made)
    )


def repeats_an_action(flow: Flow, sent: Try) -> bool:
    """Silence after a tool's result can be meant, and a model that is pressed may then do the same again."""
    if sent.attempt.asked_by not in STEPS_THAT_GENERATE:
        return False
    return any(same_calls([call], [made]) for call in sent.answer.calls for made in flow.calls_just_made)


def is_bound_to_fail(flow: Flow, begun: Reply, *, is_further_try: bool) -> bool:
    """Whether streaming these unfinished calls would hand the client a fault, or an action that it has just taken."""
    for call in (call for call in begun.calls if call.name and not call.freeform):
        fault, is_whole = call_fault(call, flow.terms), parse_arguments(call.arguments) is not None
        if (fault and (is_whole or fault.kind == "name")) or call.arguments.lstrip()[:1] not in ("", "{"):
            return AskAgain.name in flow.steps
        if is_further_try and any(_may_become(call, made) for made in flow.calls_just_made):
            return True
    return False


def _may_become(begun: ReceivedCall, made: ReceivedCall) -> bool:
    longest_spelling = "".join(json.dumps(parse_arguments(made.arguments)).split())
    return begun.name == made.name and len("".join(begun.arguments.split())) <= len(longest_spelling)


def another_sample_may_cure(flow: Flow, failed: Try) -> bool:
    reply, fault = failed.answer, failed.fault
    if failed.passed_calls or reply.was_filtered or _may_have_acted(flow, failed):
        return False
    if fault.cause in ("length", "stop_string", "context_full", "history_refused", "request_refused"):
        return False
    match fault.symptom:
        case "http_error" | "cut":
            return _broke_off(failed) and not (failed.passed_text and _has_answered(flow, reply))
        case "truncated" | "degenerate":
            return fault.cause == "degenerate_output" and not _has_answered(flow, reply)
        case "think_only" | "empty":
            return not _is_prefilled(flow)
        case "leaked_marker" | "lost_call":
            return _lacks_a_call(flow, failed)
    return fault.symptom != "ok"


def _broke_off(failed: Try) -> bool:
    """A generation failed. Any other error is that of a server in trouble."""
    reply = failed.answer
    had_begun = reply.status == 200 and bool(reply.error is None or reply.reasoning or reply.text or reply.calls)
    return had_begun or failed.was_dropped or failed.fault.cause != "transport"


def _has_answered(flow: Flow, reply: Reply) -> bool:
    """Text that a call follows is only its preamble. Any other is an answer, which a second one would contradict."""
    return bool(reply.text.strip()) and not reply.calls and not attempts_a_call(flow, reply.text)


def _lacks_a_call(flow: Flow, failed: Try) -> bool:
    """False for a text that only holds markup, or speaks of a call."""
    reply, fault = failed.answer, failed.fault
    if flow.may_call and fault.cause in ("bad_call_id", "parser_dropped", "model_bad_arguments"):
        return True
    if reply.calls:
        is_missing = fault.symptom == "lost_call" or first_call_fault(reply, flow.terms) is not None
    else:
        is_missing = reply.promises_call or flow.terms.tool_choice == "required"
    return is_missing or attempts_a_call(flow, reply.text)


def _may_have_acted(flow: Flow, failed: Try) -> bool:
    """Whether the server may have run a tool of its own, which it would run again."""
    reply = failed.attempt.reply
    if reply.unknown_items or any(call.freeform and call.name not in flow.terms.custom_tools for call in reply.calls):
        return True
    has_mcp = flow.request.get("mcp_servers") or any(t.get("type") == "mcp" for t in objects(flow.request.get("tools")))
    return bool(has_mcp) and (reply.cut is not None or reply.error is not None)


def _is_prefilled(flow: Flow) -> bool:
    """The client began the reply itself, and the model may have nothing to add."""
    history = flow.api.form.read_history(flow.request)
    return bool(history) and isinstance(last := history[-1], AssistantTurn) and not (last.failed or last.calls)


def _with_note(flow: Flow, failed: Try) -> Json:
    """The first try is the same request, unless that would sample the same reply, or the model erred in a call."""
    request, form = flow.request, flow.api.form
    is_fixed = request.get("temperature") == 0 or request.get("seed") is not None
    note = _what_was_wrong(flow, failed)
    if not note or flow.is_stored or not (tries_made(flow) or is_fixed or failed.fault.symptom == "broken_call"):
        return request
    # It joins the last turn: a strict template refuses a new one, and others drop earlier thinking for it.
    history = form.read_history(request)
    if not history or not isinstance(last := history[-1], UserMessage | ToolResult):
        return request
    noted = replace(last, content=form.joined(last.content, f"[Your last reply was discarded. {note}]"))
    return form.with_history(request, [*history[:-1], noted])


def _what_was_wrong(flow: Flow, failed: Try) -> str | None:
    if failed.fault.cause == "degenerate_output":
        return _LOOP
    if failed.fault.symptom in ("cut", "http_error"):
        return None
    if fault := first_call_fault(failed.answer, flow.terms):
        return f"{fault.sentence} Make the call again, with a declared tool and arguments that fit its schema."
    if failed.fault.symptom in ("think_only", "empty") and failed.fault.cause != "model_bad_arguments":
        return _NO_ANSWER if flow.may_call else "It held no text. Answer in text."
    return _NO_CALL
