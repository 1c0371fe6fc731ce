"""The cause: what the evidence proves. Each function returns None when its kind of evidence proves nothing."""

import re
from typing import TypeAlias

from swarm.diagnose.call_faults import call_fault
from swarm.diagnose.calls import is_broken, undelivered
from swarm.diagnose.context import NO_CONTEXT, Circumstances
from swarm.diagnose.misfiled import goes_past_its_close, is_requested_answer, prompt_closed_thinking
from swarm.diagnose.refusals import cause_of_error
from swarm.diagnose.symptom import disagreeing_account, first_call_fault
from swarm.diagnose.vocabulary import Cause, Symptom
from swarm.formats import Format, Generation, RawCall, reader_of
from swarm.text import inline_code, one_line
from swarm.wire import Reply, parse_arguments

Proof: TypeAlias = tuple[Cause, str]

NOTHING_DELIVERED = ("think_only", "empty")
# Some models of these families have the prompt open their thinking, and others open it themselves.
_PROMPTS_DIFFER = frozenset({"qwen3"})
_TURN_OPENERS = ("<|im_start|>", "<start_of_turn>", "<|start_header_id|>")
_PLAIN_ANSWER = re.compile(r"([^<\[{]*+)<[^<>\s]{1,40}>\s*")
# What `assemble` says of a body that arrived whole, in a form that it does not know.
_UNKNOWN_FORM = "the reply is neither JSON"


def shown_on_the_wire(symptom: Symptom, reply: Reply, context: Circumstances = NO_CONTEXT) -> Proof | None:
    """Causes that need no raw tokens, and that no token could overturn."""
    if symptom in ("http_error", "cut"):
        return _fault_of_the_exchange(reply)
    if loop := context.loop:
        unit = inline_code(one_line(repr(loop.unit), 80))
        return "degenerate_output", f"The output ends in {loop.repeats:,} repeats of {unit}."
    if reply.truncated:
        return "length", "The server reports that the token limit was reached."
    if symptom == "truncated" or (
        symptom == "broken_call" and context.at_the_limit and _ends_in_a_stub(reply, context)
    ):
        finish = inline_code(one_line(str(reply.finish_reason), 40))
        return "length", f"It used all {context.terms.limit} allowed tokens, though its finish reason is {finish}."
    lacks_call = symptom in (*NOTHING_DELIVERED, "lost_call") and not reply.calls
    if lacks_call and context.call_in(reply, reply.reasoning) is not None:
        return "call_in_reasoning", "The reasoning that the client received holds a whole call."
    if symptom == "think_only" and is_requested_answer(reply.reasoning, context.terms):
        return "answer_in_reasoning", "The reasoning is nothing but the JSON that the request asked for."
    return None


def shown_by_tokens(
    symptom: Symptom, reply: Reply, generated: str, dialect: Format, context: Circumstances = NO_CONTEXT
) -> Proof | None:
    """Causes that show when the raw output is held against the reply."""
    if isinstance(reply.stop_reason, str):
        # The server cuts the text there, but returns the rest of that step's tokens too.
        generated = generated[: max(0, generated.find(reply.stop_reason))]
    generation, ended = reader_of(dialect).read(generated, context.prompt_tail), dialect.end_token_of(generated)
    missing = undelivered(generation.calls, reply.calls)
    if symptom == "leaked_marker" and not missing:
        return _origin_of_marker(context.marker_in_text(reply) or "", generated)
    if symptom == "broken_call" and (proof := _fault_of_a_readable_call(reply, generation, missing, context)):
        return proof
    # What a format cannot read proves nothing against the model.
    is_read = reader_of(dialect).accounts_for(generated, context.prompt_tail)
    finished = [call for call in missing if (call.closed or (ended and call.bad_id)) and (is_read or is_sound(call))]
    interruption = None if ended else _interrupted(reply, generation)
    # A call with a bad id vanishes whole, so it is the last thing to explain one that arrived broken.
    if symptom == "broken_call" and not all(call.bad_id for call in finished):
        finished = [call for call in finished if not call.bad_id]
    elif symptom == "broken_call" and (proof := interruption or (_invalid_arguments(generation) if is_read else None)):
        return proof
    if finished:
        return _fate_of_calls(reply, generation, finished)
    if interruption or not is_read:
        return interruption
    if symptom == "broken_call" and generation.calls:
        return "parser_dropped", "Every call in the raw tokens is well-formed, but a broken one arrived."
    start_is_known = _start_is_known(generated, dialect, context)
    if symptom in NOTHING_DELIVERED and generation.text.strip():
        return _fate_of_text(reply, generation, start_is_known)
    if not (start_is_known or generation.closed_thinking or generation.calls) and dialect.name in _PROMPTS_DIFFER:
        return _THINKING_OR_ANSWER
    if ended and symptom == "lost_call" and not generation.calls and not disagreeing_account(reply):
        return "unknown", "A call was announced or demanded, but the raw tokens hold none. Check `tool_choice`."
    return _end_of_turn(generation) if ended and (symptom in NOTHING_DELIVERED or missing) else None


def _origin_of_marker(marker: str, generated: str) -> Proof:
    if marker in _TURN_OPENERS and marker in generated:
        return "unknown", f"The model began another turn with {inline_code(marker)}, which no parser expects there."
    origin = "the model wrote" if marker in generated else "the server made from pieces of the output"
    return "parser_leak", f"The text holds {inline_code(marker)}, which {origin}."


def shown_in_any_format(reply: Reply, generated: str, context: Circumstances) -> Proof | None:
    """Output that was lost, whichever family wrote it. That nothing was lost takes the model's own format to prove."""
    if context.call_in(reply, generated) is not None:
        return "parser_dropped", "The raw tokens hold a whole call that did not arrive."
    answer = _PLAIN_ANSWER.fullmatch(generated.partition("</think>")[2])
    if answer and answer[1].strip() not in reply.reasoning:
        return "parser_dropped", "The raw tokens hold text that did not arrive."
    return None


def shown_by_a_replay(symptom: Symptom, generated: str, dialect: Format, context: Circumstances) -> Proof | None:
    """What the output of a replay that failed in the same way shows by itself. It is not this reply's."""
    proof = None
    generation = reader_of(dialect).read(generated, context.prompt_tail)
    if symptom in NOTHING_DELIVERED:
        if symptom == "empty" or generation.reasoning.strip() or generation.calls:
            proof = shown_by_tokens(symptom, Reply(), generated, dialect, context)
    elif symptom == "broken_call" and reader_of(dialect).accounts_for(generated, context.prompt_tail):
        proof = _invalid_arguments(generation)
    elif symptom == "lost_call" and (bad_ids := [call for call in generation.calls if call.bad_id]):
        proof = _fate_of_calls(Reply(), generation, bad_ids)
    return proof and (proof[0], f"This comes from a replay of the prompt, not from this reply. {proof[1]}")


def shown_in_the_text(symptom: Symptom, reply: Reply, context: Circumstances) -> Proof | None:
    """A whole call in the text, which says more than that a marker leaked or a call was lost."""
    name = context.call_in(reply, reply.text) if symptom in ("leaked_marker", "lost_call") else None
    return (
        None if name is None else ("call_in_text", f"The text holds a whole call to {inline_code(one_line(name, 80))}.")
    )


def shown_by_the_reply(symptom: Symptom, reply: Reply, context: Circumstances = NO_CONTEXT) -> Proof | None:
    """What is left to go on without raw tokens."""
    fault = first_call_fault(reply, context) if symptom == "broken_call" else None
    if fault and fault.kind == "markup":
        return "parser_leak", fault.sentence
    if isinstance(reply.stop_reason, str) and symptom != "leaked_marker":
        return _stop_string(reply)
    account = disagreeing_account(reply)
    whole = [
        calls for calls in (reply.calls, *reply.other_accounts.values()) if calls and not any(map(is_broken, calls))
    ]
    if account and whole:
        return "parser_dropped", f"The stream's finished items and its {account} hold different calls."
    if symptom in NOTHING_DELIVERED and (reply.final_text or "").strip():
        return "parser_dropped", "The final response holds text that was not streamed."
    if symptom == "think_only" and prompt_closed_thinking(context.prompt_tail, context.dialect):
        return "answer_in_reasoning", "The prompt had already closed the thinking, so this reasoning is the answer."
    if symptom == "think_only" and goes_past_its_close(reply.reasoning):
        return "answer_in_reasoning", "The reasoning holds the marker that ends the thinking, and text after it."
    return None


def is_sound(call: RawCall) -> bool:
    """Whether it is surely a call, even where the rest of the output cannot be read."""
    return call.bad_id or (call.closed and not call.malformed and parse_arguments(call.arguments) is not None)


def _fault_of_the_exchange(reply: Reply) -> Proof:
    if reply.error is not None and reply.server_error:
        return cause_of_error(reply.server_error), reply.error
    if reply.error is not None:
        return ("unknown" if reply.error.startswith(_UNKNOWN_FORM) else "transport"), reply.error
    return "transport", f"The reply was cut: {reply.cut}."


def _ends_in_a_stub(reply: Reply, context: Circumstances) -> bool:
    """Whether the last call lacks its end. A server may close the arguments that it has so far."""
    fault = call_fault(reply.calls[-1], context.terms) if reply.calls else None
    return fault is not None and (fault.kind in ("syntax", "schema") or not reply.calls[-1].arguments.strip("{} "))


def _fault_of_a_readable_call(
    reply: Reply, generation: Generation, missing: list[RawCall], context: Circumstances
) -> Proof | None:
    fault = first_call_fault(reply, context, as_written=not missing)
    if fault is None or fault.kind == "syntax":
        return None
    if fault.kind == "markup":
        return "parser_leak", fault.sentence
    if missing or len(generation.calls) != len(reply.calls) or disagreeing_account(reply):
        return None
    if "not of the type" in fault.sentence and any(call.untyped for call in generation.calls):
        return "unknown", f"{fault.sentence} This model writes values as text, and the server gives them their types."
    if context.terms.tool_choice == "none":
        return "unknown", f"{fault.sentence} The server did not enforce `tool_choice`."
    return "model_bad_arguments", f"{fault.sentence} The raw tokens hold the same call."


def _start_is_known(generated: str, dialect: Format, context: Circumstances) -> bool:
    """Whether it is proven, and not only the family's habit, where the thinking ends and the text begins."""
    never_thinks = dialect is not None and dialect.thinking is None
    return never_thinks or bool(context.prompt_tail) or reader_of(dialect).shows_thinking(generated)


def _fate_of_text(reply: Reply, generation: Generation, start_is_known: bool) -> Proof | None:
    text, beyond_thinking = "".join(generation.text.split()), len("".join(generation.reasoning.split()))
    if text not in "".join(reply.reasoning.split())[beyond_thinking:]:
        return "parser_dropped", "The raw tokens hold text that did not arrive."
    if start_is_known:
        return "answer_in_reasoning", "The raw tokens hold text outside the thinking, and it arrived as reasoning."
    return _THINKING_OR_ANSWER


def _fate_of_calls(reply: Reply, generation: Generation, missing: list[RawCall]) -> Proof:
    for call in missing:
        if call.arguments and call.arguments in reply.reasoning and call.arguments not in generation.reasoning:
            return "call_in_reasoning", "The raw tokens hold a call, and it arrived as reasoning."
    if bad_id := next((call for call in missing if call.bad_id), None):
        written = one_line(bad_id.id or "", 80)
        return "bad_call_id", f"The raw tokens hold a call with the id `{written}`, which the parser cannot read."
    # One invalid call can take its neighbours with it, so it comes before them.
    if any(call.malformed for call in generation.calls):
        return _MALFORMED
    if any(call.arguments and parse_arguments(call.arguments) is None for call in generation.calls):
        return _BAD_ARGUMENTS
    name = one_line(missing[0].name or "", 80)
    return "parser_dropped", f"The raw tokens hold a well-formed call to `{name}` that did not arrive as written."


def _interrupted(reply: Reply, generation: Generation) -> Proof | None:
    """The output lacks an end token, so something else may have ended it."""
    if isinstance(reply.stop_reason, str):
        return _stop_string(reply)
    if reply.stop_reason is not None:
        return "stop_string", f"Generation stopped at token {reply.stop_reason}, which does not end a turn."
    # Some versions report `tool_calls` in place of `length` once a call has begun.
    if reply.finish_reason == "tool_calls" and generation.calls and not generation.calls[-1].closed:
        return "length", "The raw tokens stop inside a call, with no end token."
    return None


def _invalid_arguments(generation: Generation) -> Proof | None:
    invalid = any(parse_arguments(call.arguments) is None for call in generation.calls if not call.bad_id)
    return _BAD_ARGUMENTS if invalid else None


def _end_of_turn(generation: Generation) -> Proof:
    if generation.calls:
        if generation.calls[-1].malformed:
            return _MALFORMED
        if parse_arguments(generation.calls[-1].arguments or "{}") is None:
            return _BAD_ARGUMENTS
        return "eos_after_think", "The model ended its turn inside a call that it never closed."
    if generation.closed_thinking:
        return "eos_after_think", "The raw tokens end after the thinking is closed. They hold no text and no call."
    return "eos_in_think", "The raw tokens end before the thinking is closed."


def _stop_string(reply: Reply) -> Proof:
    return "stop_string", f"The server stopped at the string {one_line(str(reply.stop_reason), 80)!r}."


_THINKING_OR_ANSWER: Proof = (
    "unknown",
    "No think marker was written. The prompt's end would show if this is the answer.",
)
_MALFORMED: Proof = "unknown", "The model wrote a call that lacks a part of its format. `inspect --show` prints it."
_BAD_ARGUMENTS: Proof = "model_bad_arguments", "The arguments in the raw tokens are already not a JSON object."
