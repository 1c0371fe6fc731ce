"""Causes that show when the raw output is held against the reply. None means that the tokens prove nothing."""

import re

from swarm.diagnose.call_faults import first_call_fault
from swarm.diagnose.calls import disagreeing_account
from swarm.diagnose.facts import Facts
from swarm.diagnose.raw_output import RawOutput
from swarm.diagnose.vocabulary import NOTHING_DELIVERED, Proof, Symptom
from swarm.formats import FORMATS, Generation, RawCall
from swarm.text import inline_code, one_line
from swarm.wire import Reply, parse_arguments

# Some models of these families have the prompt open their thinking, and others open it themselves.
_PROMPTS_DIFFER = frozenset({"qwen3"})
_TURN_OPENERS = ("<|im_start|>", "<start_of_turn>", "<|start_header_id|>")
_PLAIN_ANSWER = re.compile(r"([^<\[{]*+)<[^<>\s]{1,40}>\s*")

_THINKING_OR_ANSWER = Proof(
    "unknown", "No think marker was written. The prompt's end would show if this is the answer."
)
_BAD_ARGUMENTS = Proof("model_bad_arguments", "The arguments in the raw tokens are already not a JSON object.")
_FORBIDDEN_CALL = Proof("unknown", "The model wrote a call, though the request allows none, so the server left it out.")
_LOST_TEXT = Proof("parser_dropped", "The raw tokens hold text that did not arrive.")


def shown_by_tokens(symptom: Symptom, facts: Facts, raw: RawOutput) -> Proof | None:
    """What this reply's own tokens prove."""
    if symptom == "leaked_marker" and not raw.missing_calls:
        has_no_answer = facts.lacks_call and raw.ends_the_turn and not raw.generation.text.strip()
        if has_no_answer and facts.text_after_thinking is not None and raw.is_fully_read:
            return _end_of_turn(raw.generation)
        if not raw.format.calls and facts.marker and facts.marker in (each.call_opener for each in FORMATS.values()):
            return _origin_of_an_unread_call(facts.marker, raw)
        return _origin_of_marker(facts.marker or "", raw.text)
    if symptom == "broken_call":
        return _origin_of_a_readable_call(facts, raw) or _origin_of_a_damaged_call(raw)
    if facts.terms.tool_choice == "none" and raw.missing_calls:
        return _FORBIDDEN_CALL
    return _fate_of_output(symptom, raw)


def shown_by_a_replay(symptom: Symptom, raw: RawOutput) -> Proof | None:
    """What the output of a replay that failed in the same way shows by itself. It is not this reply's."""
    proof, generation = None, raw.generation
    if symptom in NOTHING_DELIVERED:
        if symptom == "empty" or generation.reasoning.strip() or generation.calls:
            proof = _fate_of_output(symptom, raw)
    elif symptom == "broken_call":
        proof = _invalid_arguments(raw)
    elif symptom == "lost_call" and (bad_ids := [call for call in generation.calls if call.bad_id]):
        proof = _fate_of_calls(raw, bad_ids)
    return proof and Proof(
        proof.cause, f"This comes from a replay of the prompt, not from this reply. {proof.evidence}"
    )


def shown_in_any_format(facts: Facts, tokens: str) -> Proof | None:
    """Output that was lost, whichever family wrote it. That nothing was lost takes the model's own format to prove."""
    if facts.call_in(tokens) is not None:
        lost = Proof("parser_dropped", "The raw tokens hold a whole call that did not arrive.")
        return _FORBIDDEN_CALL if facts.terms.tool_choice == "none" else lost
    answer = _PLAIN_ANSWER.fullmatch(tokens.partition("</think>")[2])
    return _LOST_TEXT if answer and answer[1].strip() not in facts.reply.reasoning else None


def stop_string(reply: Reply) -> Proof:
    return Proof("stop_string", f"The server stopped at the string {one_line(str(reply.stop_reason), 80)!r}.")


def _origin_of_marker(marker: str, tokens: str) -> Proof:
    shown = inline_code(marker)
    if marker in _TURN_OPENERS and marker in tokens:
        return Proof("unknown", f"The model began another turn with {shown}, which no parser expects there.")
    origin = "the model wrote" if marker in tokens else "the server made from pieces of the output"
    return Proof("parser_leak", f"The text holds {shown}, which {origin}.")


def _origin_of_an_unread_call(opener: str, raw: RawOutput) -> Proof:
    """The format lacks the form of a call, so it cannot show that a parser should have read this one."""
    call = raw.generation.text.partition(opener)[2].partition(opener.replace("<", "</", 1))[0].strip()
    if raw.ends_the_turn and call.startswith("{") and parse_arguments(call) is None:
        return Proof("model_bad_arguments", "The call in the raw tokens is not valid JSON.")
    return Proof("unknown", f"The model wrote {inline_code(opener)}, and its template shows no call to compare with.")


def _origin_of_a_readable_call(facts: Facts, raw: RawOutput) -> Proof | None:
    """For a call with a name and JSON arguments, of which something else is wrong."""
    reply, written = raw.reply, raw.generation.calls
    fault = first_call_fault(reply, facts.terms, as_written=not raw.missing_calls)
    if fault is None or fault.kind == "syntax":
        return None
    if fault.kind == "markup":
        return Proof("parser_leak", fault.sentence)
    if raw.missing_calls or len(written) != len(reply.calls) or disagreeing_account(reply):
        return None
    if fault.cause:
        return Proof(fault.cause, fault.sentence)
    if facts.terms.tool_choice == "none":
        return Proof("unknown", f"{fault.sentence} The server did not enforce `tool_choice`.")
    return Proof("model_bad_arguments", f"{fault.sentence} The raw tokens hold the same call.")


def _origin_of_a_damaged_call(raw: RawOutput) -> Proof | None:
    lost = raw.lost_whole_calls
    if with_good_ids := [call for call in lost if not call.bad_id]:
        return _fate_of_calls(raw, with_good_ids)
    if proof := _interruption(raw) or _invalid_arguments(raw):
        return proof
    # Parsers drop a call with a bad id altogether, so that is the least likely reason for one that arrived broken.
    if lost:
        return _fate_of_calls(raw, lost)
    if raw.is_fully_read and raw.generation.calls:
        return Proof("parser_dropped", "Every call in the raw tokens is well-formed, but a broken one arrived.")
    return None


def _fate_of_output(symptom: Symptom, raw: RawOutput) -> Proof | None:
    """For a reply that lacks an answer or a call."""
    generation = raw.generation
    if lost := raw.lost_whole_calls:
        return _fate_of_calls(raw, lost)
    if (interruption := _interruption(raw)) or not raw.is_fully_read:
        return interruption
    if symptom in NOTHING_DELIVERED and generation.text.strip():
        return _fate_of_text(raw)
    is_all_thinking = not (generation.closed_thinking or generation.calls)
    if is_all_thinking and raw.format.name in _PROMPTS_DIFFER and not raw.shows_where_thinking_ends:
        return _THINKING_OR_ANSWER
    if not raw.ends_the_turn:
        return None
    if symptom == "lost_call" and not generation.calls and not disagreeing_account(raw.reply):
        return Proof("unknown", "A call was announced or demanded, but the raw tokens hold none. Check `tool_choice`.")
    return _end_of_turn(generation) if symptom in NOTHING_DELIVERED or raw.missing_calls else None


def _fate_of_text(raw: RawOutput) -> Proof:
    text, thinking, received = (
        "".join(part.split()) for part in (raw.generation.text, raw.generation.reasoning, raw.reply.reasoning)
    )
    if text not in received[len(thinking) :]:
        return _LOST_TEXT
    if not raw.shows_where_thinking_ends:
        return _THINKING_OR_ANSWER
    return Proof("answer_in_reasoning", "The raw tokens hold text outside the thinking, and it arrived as reasoning.")


def _fate_of_calls(raw: RawOutput, lost: list[RawCall]) -> Proof:
    generation = raw.generation
    for call in lost:
        if call.arguments and call.arguments in raw.reply.reasoning and call.arguments not in generation.reasoning:
            return Proof("call_in_reasoning", "The raw tokens hold a call, and it arrived as reasoning.")
    if bad_id := next((call for call in lost if call.bad_id), None):
        written = one_line(bad_id.id or "", 80)
        return Proof(
            "bad_call_id", f"The raw tokens hold a call with the id `{written}`, which the parser cannot read."
        )
    # One invalid call can take its neighbours with it, so it comes before them.
    if malformed := next((call for call in generation.calls if call.malformed), None):
        return _why_malformed(malformed)
    if any(call.arguments and parse_arguments(call.arguments) is None for call in generation.calls):
        return _BAD_ARGUMENTS
    name = one_line(lost[0].name or "", 80)
    return Proof(
        "parser_dropped", f"The raw tokens hold a well-formed call to `{name}` that did not arrive as written."
    )


def _why_malformed(call: RawCall) -> Proof:
    if call.closed and call.arguments.lstrip().startswith("{") and parse_arguments(call.arguments) is None:
        return Proof("model_bad_arguments", "The call in the raw tokens is not valid JSON.")
    return Proof("unknown", "The model wrote a call that lacks a part of its format. `inspect --show` prints it.")


def _interruption(raw: RawOutput) -> Proof | None:
    """What ended an output that lacks an end token."""
    reply, calls = raw.reply, raw.generation.calls
    if raw.ends_the_turn:
        return None
    if isinstance(reply.stop_reason, str):
        return stop_string(reply)
    if reply.stop_reason is not None:
        return Proof("stop_string", f"Generation stopped at token {reply.stop_reason}, which does not end a turn.")
    # Some versions report `tool_calls` in place of `length` once a call has begun.
    if reply.finish_reason == "tool_calls" and calls and not calls[-1].closed:
        return Proof("length", "The raw tokens stop inside a call, with no end token.")
    return None


def _invalid_arguments(raw: RawOutput) -> Proof | None:
    invalid = any(parse_arguments(call.arguments) is None for call in raw.generation.calls if not call.bad_id)
    return _BAD_ARGUMENTS if invalid and raw.is_fully_read else None


def _end_of_turn(generation: Generation) -> Proof:
    if generation.calls:
        if generation.calls[-1].malformed:
            return _why_malformed(generation.calls[-1])
        if parse_arguments(generation.calls[-1].arguments or "{}") is None:
            return _BAD_ARGUMENTS
        return Proof("eos_after_think", "The model ended its turn inside a call that it never closed.")
    if generation.closed_thinking:
        return Proof(
            "eos_after_think", "The raw tokens end after the thinking is closed. They hold no text and no call."
        )
    return Proof("eos_in_think", "The raw tokens end before the thinking is closed.")
