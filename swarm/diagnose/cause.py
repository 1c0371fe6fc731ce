"""The cause: what the evidence proves. Each function returns None when its kind of evidence proves nothing."""

from swarm.diagnose.call_faults import call_fault
from swarm.diagnose.calls import disagreeing_account, is_broken
from swarm.diagnose.facts import Facts
from swarm.diagnose.refusals import cause_of_error
from swarm.diagnose.token_causes import shown_by_a_replay, shown_by_tokens, shown_in_any_format, stop_string
from swarm.diagnose.vocabulary import NOTHING_DELIVERED, Proof, Symptom
from swarm.text import short_code
from swarm.wire import Reply
from swarm.wire.reply import ServerError


def proof_of(symptom: Symptom, facts: Facts) -> Proof | None:
    """The kinds of evidence, from the strongest down."""
    if symptom == "http_error" or (symptom == "cut" and not facts.loop):
        return _fault_of_the_exchange(facts.reply)
    if symptom == "malformed_reply":
        return Proof("bad_reply_shape", " ".join(facts.shape_faults))
    if proof := _shown_by_the_ending(symptom, facts) or _shown_by_the_reasoning(symptom, facts):
        return proof
    if facts.raw:
        proof = shown_by_tokens(symptom, facts, facts.raw.up_to_the_stop_string())
    elif replay := facts.raw_of_a_replay:
        proof = _shown_by_the_reply(symptom, facts) or shown_by_a_replay(symptom, replay)
    # The model's own mistake explains why a call was passed on as text.
    if proof and proof.cause in ("bad_call_id", "model_bad_arguments"):
        return proof
    proof = _shown_by_the_text(symptom, facts) or proof or _shown_by_the_reply(symptom, facts)
    if not proof and facts.tokens and symptom in NOTHING_DELIVERED:
        return shown_in_any_format(facts, facts.tokens)
    return proof


def _fault_of_the_exchange(reply: Reply) -> Proof:
    if reply.error is None:
        return Proof("transport", f"The reply was cut: {reply.cut}.")
    if reply.server_error or (reply.status or 0) >= 400:
        return Proof(cause_of_error(reply.server_error or ServerError(reply.error, reply.status)), reply.error)
    return Proof("unknown" if reply.in_unknown_form else "transport", reply.error)


def _shown_by_the_ending(symptom: Symptom, facts: Facts) -> Proof | None:
    """A loop or the limit, which no token could overturn."""
    if loop := facts.loop:
        cut = f" The reply was cut: {facts.reply.cut}." if facts.reply.cut else ""
        repeats = f"{loop.repeats:,} repeats of {short_code(repr(loop.unit))}"
        return Proof("degenerate_output", f"The output ends in {repeats}.{cut}")
    if symptom == "degenerate":
        return Proof("degenerate_output", "The server ended the reply because it repeated itself.")
    if facts.reply.truncated and facts.filled_the_context:
        return Proof("context_full", "The prompt and the reply filled the context before the token limit was reached.")
    if facts.reply.truncated:
        return Proof("length", "The server reports that the token limit was reached.")
    if symptom == "truncated" or (symptom == "broken_call" and facts.at_the_limit and _ends_in_a_stub(facts)):
        finish = short_code(str(facts.reply.finish_reason))
        return Proof("length", f"It used all {facts.terms.limit} allowed tokens, though its finish reason is {finish}.")
    return None


def _ends_in_a_stub(facts: Facts) -> bool:
    """Whether the last call lacks its end. A server may close the arguments that it has so far."""
    calls = facts.reply.calls
    fault = call_fault(calls[-1], facts.terms) if calls else None
    return fault is not None and (fault.kind in ("syntax", "type", "schema") or not calls[-1].arguments.strip("{} "))


def _shown_by_the_reasoning(symptom: Symptom, facts: Facts) -> Proof | None:
    lacks_call = symptom in (*NOTHING_DELIVERED, "lost_call") and not facts.reply.calls
    if lacks_call and facts.call_in_reasoning is not None:
        return Proof("call_in_reasoning", "The reasoning that the client received holds a whole call.")
    if symptom == "think_only" and facts.reasoning_is_the_requested_json:
        return Proof("answer_in_reasoning", "The reasoning is nothing but the JSON that the request asked for.")
    return None


def _shown_by_the_text(symptom: Symptom, facts: Facts) -> Proof | None:
    """A whole call in the text says more than that a marker leaked or a call was lost."""
    if symptom in ("leaked_marker", "lost_call") and facts.call_in_text is not None:
        return Proof("call_in_text", f"The text holds a whole call to {short_code(facts.call_in_text)}.")
    if symptom == "lost_call" and (name := facts.damaged_call_in_text):
        return Proof("model_bad_arguments", f"The text is a call to {short_code(name)} that is not valid JSON.")
    return None


def _shown_by_the_reply(symptom: Symptom, facts: Facts) -> Proof | None:
    """What is left to go on without raw tokens."""
    reply = facts.reply
    if symptom == "broken_call" and (fault := facts.call_fault) and fault.cause:
        return Proof(fault.cause, fault.sentence)
    if (
        symptom == "leaked_marker"
        and (after := facts.text_after_thinking) is not None
        and (after.strip() or reply.calls)
    ):
        return Proof("parser_leak", "The thinking came in the text, with its tags.")
    if symptom in NOTHING_DELIVERED and facts.shape_faults:
        return Proof("bad_reply_shape", " ".join(facts.shape_faults))
    if isinstance(reply.stop_reason, str) and symptom != "leaked_marker":
        return stop_string(reply)
    if (account := disagreeing_account(reply)) and _has_a_sound_account(reply):
        return Proof("parser_dropped", f"The stream's finished items and its {account} hold different calls.")
    if symptom in NOTHING_DELIVERED and (reply.final_text or "").strip():
        return Proof("parser_dropped", "The final response holds text that was not streamed.")
    return _answer_in_reasoning(facts) if symptom == "think_only" else None


def _has_a_sound_account(reply: Reply) -> bool:
    return any(calls and not any(map(is_broken, calls)) for calls in (reply.calls, *reply.other_accounts.values()))


def _answer_in_reasoning(facts: Facts) -> Proof | None:
    if facts.prompt_closed_thinking:
        evidence = "The prompt had already closed the thinking, so this reasoning is the answer."
    elif facts.reasoning_goes_past_its_close:
        evidence = "The reasoning holds the marker that ends the thinking, and text after it."
    else:
        return None
    return Proof("answer_in_reasoning", evidence)
