"""Verdicts, as pure functions of the record."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from swarm.diagnose.billing import unaccounted_tokens
from swarm.diagnose.cause import proof_of
from swarm.diagnose.facts import Facts, loaded
from swarm.diagnose.raw_output import Obstacle
from swarm.diagnose.suspicions import suspicions_of
from swarm.diagnose.symptom import symptom_of
from swarm.diagnose.unparsed import read_unparsed
from swarm.diagnose.vocabulary import INFRASTRUCTURE, Proof, Symptom, Verdict
from swarm.formats import Format, format_named
from swarm.formats.detection import detect_format
from swarm.formats.tokenizer import Decoder
from swarm.record import Attempt, Recording, RunInfo
from swarm.text import inline_code
from swarm.validation import convert
from swarm.wire import Exchange, Reply, RequestTerms
from swarm.wire.engine_signs import engine_in
from swarm.wire.token_sources import why_no_tokens

PROMPT_TAIL_TOKENS = 16

_NO_TERMS = RequestTerms()
_END_OF_K3_CALLS = "<|close|>tools<|sep|>"
_FOREIGN_TOKENS = "Some raw tokens are not in the tokenizer, so a lost call may pass as ok. Give the model's own."
_ONLY_COUNTED = "The proxy kept only this verdict. With `--keep failures` it keeps the reply too."
_GIVE_THE_FORMAT = "Give the model's own --tokenizer or --format, or read the raw output with `inspect --show`."
_ASK_VLLM = "In vLLM the field is `return_token_ids`, or `enable_response_messages` on the Responses API."


@dataclass(frozen=True, slots=True)
class JudgedAttempt:
    attempt: Attempt
    verdict: Verdict

    @property
    def is_think_only_stop(self) -> bool:
        """The primary outcome: kimi-code's failure with `finishReason=completed`.

        A record that does not show the finish reason, such as a pasted fragment, cannot clear a think-only reply.
        """
        reply = self.attempt.reply
        return self.verdict.symptom == "think_only" and (reply.ended_normally or not reply.finish_reason)

    @property
    def counts_as_first(self) -> bool:
        """Whether it is in the first-attempt rate. Retries, hang-ups and infrastructure failures are not."""
        attempt = self.attempt
        is_first = attempt.retry == 0 and not attempt.asked_by
        has_no_outcome = attempt.reply.client_left or attempt.reply.pending
        return is_first and self.verdict.symptom not in INFRASTRUCTURE and not has_no_outcome

    @property
    def delivered(self) -> str | None:
        """The symptom of what the client got. None for a proxy's own further try, which no client saw."""
        if self.attempt.asked_by:
            return None
        return self.attempt.delivery.symptom if self.attempt.delivery else self.verdict.symptom

    def engine(self) -> str | None:
        """The engine's name, where its reply shows it. This loads the attempt's bytes."""
        return engine_in(sent.response) if (sent := _as_sent(self.attempt)) else None


def judge(
    reply: Reply,
    generated: str | None = None,
    format: Format | None = None,
    *,
    terms: RequestTerms | None = None,
    prompt_tail: str | None = None,
    replayed: bool = False,
    exchange: Callable[[], Exchange | None] = lambda: None,
) -> Verdict:
    """Give a reply its symptom and cause. The arguments are as in `Attempt`. The format is detected if None."""
    attempt = Attempt(
        reply=reply, generated=generated, terms=terms, prompt_tail=prompt_tail, replayed=replayed, exchange=exchange
    )
    return judge_attempt(attempt, format)


def judge_attempt(attempt: Attempt, format: Format | None = None) -> Verdict:
    """Judge an attempt on all that its record holds."""
    if attempt.counted_as:
        symptom, cause = attempt.counted_as
        evidence = "" if symptom == "ok" else _ONLY_COUNTED
        counted = {"symptom": symptom, "cause": cause, "evidence": evidence, "suspicions": attempt.counted_suspicions}
        return convert(counted, Verdict, "A recorded verdict")
    reply, terms = attempt.reply, attempt.terms or _NO_TERMS
    if reply.stop_reason == _END_OF_K3_CALLS and reply.stop_reason not in terms.stops:
        # SGLang sets this stop string itself. It comes after all the calls, so it cuts nothing.
        reply = replace(reply, stop_reason=None)
    facts = Facts(attempt, reply, terms, format or detect_format(reply.model, attempt.generated))
    symptom = symptom_of(facts)
    if symptom == "ok":
        return Verdict("ok", "none", suspicions=suspicions_of(reply, terms))
    cause, evidence = proof_of(symptom, facts) or _no_proof(symptom, facts)
    unaccounted = unaccounted_tokens(reply) if cause == "unknown" and _shows_all_it_bills(symptom, facts) else None
    if unaccounted is not None:
        billed = reply.usage.completion_tokens
        evidence = f"About {unaccounted} of {billed} billed tokens are unaccounted for. {evidence}"
    return Verdict(symptom, cause, evidence, unaccounted)


def judge_recording(
    recording: Recording, decoder: Decoder | None = None, dialect: Format | str | None = None
) -> Iterator[JudgedAttempt]:
    """Judge each attempt in turn. `decoder` reads the raw tokens that were not decoded when they were recorded.

    `dialect` is a format, or the name of a shipped one.
    """
    given = format_named(dialect) if dialect and isinstance(dialect, str) else dialect or None
    info = recording.info
    chosen = given or recorded_format(info)
    for attempt in recording.attempts():
        if attempt.segment and attempt.segment is not info:
            info = attempt.segment
            chosen = given or recorded_format(info)
        if decoder:
            _decode(attempt, decoder, recording.notes)
        model = attempt.reply.model
        format = chosen or (None if model else detect_format(info.model, attempt.generated))
        if attempt.unparsed and (format := format or detect_format(model, attempt.generated)):
            read_unparsed(attempt, format)
        yield JudgedAttempt(attempt, judge_attempt(attempt, format))


def recorded_format(info: RunInfo) -> Format | None:
    """The format that was given, learned or chosen when the record was made."""
    if info.format:
        return convert(info.format, Format, "The recorded format")
    return format_named(info.dialect) if info.dialect else None


def _decode(attempt: Attempt, decoder: Decoder, notes: list[str]) -> None:
    reply = attempt.reply
    if reply.token_ids and attempt.generated is None:
        attempt.generated = decoder(reply.token_ids)
        if attempt.generated is None and _FOREIGN_TOKENS not in notes:
            notes.append(_FOREIGN_TOKENS)
    lacks_tail = attempt.prompt_tail is None and not reply.has_answer
    if lacks_tail and (ids := reply.last_prompt_tokens(PROMPT_TAIL_TOKENS)):
        attempt.prompt_tail = decoder(ids)


def _shows_all_it_bills(symptom: Symptom, facts: Facts) -> bool:
    """Thinking that the request hides is billed all the same."""
    hides_its_count = facts.terms.hides_reasoning and not facts.reply.usage.reasoning_tokens
    return symptom not in INFRASTRUCTURE and not hides_its_count


def _no_proof(symptom: Symptom, facts: Facts) -> Proof:
    """What is wrong, and what would settle why."""
    if facts.obstacle is Obstacle.ABSENT:
        lacking = _why_absent(_as_sent(facts.attempt))
    elif facts.obstacle:
        lacking = facts.obstacle
    else:
        reason = "The raw tokens do not explain the reply." if facts.format else "No format fits this model."
        lacking = f"{reason} {_GIVE_THE_FORMAT}"
    return Proof("unknown", f"{_observation(symptom, facts)} {lacking}".lstrip())


def _observation(symptom: Symptom, facts: Facts) -> str:
    """What is wrong, where the symptom's name does not say."""
    reply = facts.reply
    if symptom == "leaked_marker":
        return f"The text holds {inline_code(facts.marker or '')}."
    if symptom == "broken_call" and facts.call_fault:
        return facts.call_fault.sentence
    if symptom == "lost_call" and not reply.calls and facts.expects_call:
        promise = "finish reason announces" if reply.promises_call else "request demands"
        return f"The {promise} a call, and none arrived."
    return "The server says that it withheld the reply." if reply.was_filtered else ""


def _why_absent(sent: Exchange | None) -> str:
    if reason := sent and why_no_tokens(sent):
        return reason
    may_be_vllm = sent is None or engine_in(sent.response) in (None, "vLLM")
    return f"{Obstacle.ABSENT} {_ASK_VLLM}" if may_be_vllm else Obstacle.ABSENT


def _as_sent(attempt: Attempt) -> Exchange | None:
    """Enough of its bytes to show the settings and the engine. A rebuilt request shows neither."""
    return None if attempt.rebuilt else loaded(attempt.abridged or attempt.exchange)
