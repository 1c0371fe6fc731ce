"""Verdicts, as pure functions of the record."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from swarm.diagnose.billing import unaccounted_tokens
from swarm.diagnose.calls import is_broken, undelivered
from swarm.diagnose.cause import (
    NOTHING_DELIVERED,
    Proof,
    is_sound,
    shown_by_a_replay,
    shown_by_the_reply,
    shown_by_tokens,
    shown_in_any_format,
    shown_in_the_text,
    shown_on_the_wire,
)
from swarm.diagnose.context import NO_TERMS, Circumstances
from swarm.diagnose.limit import used_up_its_limit
from swarm.diagnose.repetition import Loop, endless_loop, was_asked_for
from swarm.diagnose.symptom import first_call_fault, symptom_of
from swarm.diagnose.tokenizer import Decoder
from swarm.diagnose.unparsed import read_unparsed
from swarm.diagnose.vocabulary import INFRASTRUCTURE, Symptom, Verdict
from swarm.errors import SwarmError
from swarm.formats import Format, Generation, format_named, reader_of
from swarm.formats.detection import detect_format
from swarm.record import Attempt, Recording, RunInfo
from swarm.text import inline_code
from swarm.validation import convert
from swarm.wire import Exchange, Reply, RequestTerms
from swarm.wire.engine_signs import engine_in
from swarm.wire.token_sources.absence import why_no_tokens

PROMPT_TAIL_TOKENS = 16

_END_OF_K3_CALLS = "<|close|>tools<|sep|>"
_SAMPLE_WORDS = 12
_SAMPLE_LETTERS = 8
_FOREIGN_TOKENS = "Some raw tokens are not in the tokenizer, so a lost call may pass as ok. Give the model's own."
_NO_TOKENS = (
    "The reply has no raw tokens. vLLM's `return_token_ids` (`enable_response_messages` on the Responses API) "
    "would settle it: `swarm run`, `swarm proxy --token-ids` and `swarm isolate` ask for them."
)
_ONLY_COUNTED = "The proxy kept only this verdict. With `--keep failures` it keeps the reply too."
_GIVE_THE_FORMAT = "Give the model's own --tokenizer or --format, or read the raw output with `inspect --show`."
_UNEXPLAINED = f"The raw tokens do not explain the reply. {_GIVE_THE_FORMAT}"


@dataclass(frozen=True, slots=True)
class JudgedAttempt:
    """An attempt with its verdict."""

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
        return is_first and self.verdict.symptom not in INFRASTRUCTURE and not attempt.reply.client_left

    @property
    def delivered(self) -> str | None:
        """The symptom of what the client got. None for a proxy's own further try, which no client saw."""
        if self.attempt.asked_by:
            return None
        return self.attempt.delivery.symptom if self.attempt.delivery else self.verdict.symptom

    def engine(self) -> str | None:
        """The engine's name, where its reply shows it. This loads the attempt's bytes."""
        sent = None if self.attempt.rebuilt else _loaded(self.attempt.exchange)
        return engine_in(sent.response) if sent else None


def judge(
    reply: Reply,
    generated: str | None = None,
    dialect: Format | None = None,
    *,
    terms: RequestTerms | None = None,
    prompt_tail: str | None = None,
    replayed: bool = False,
    exchange: Callable[[], Exchange | None] = lambda: None,
    rebuilt: bool = False,
) -> Verdict:
    """Give a reply its symptom and cause. The arguments are as in `Attempt`. The dialect is detected if None."""
    dialect, terms = dialect or detect_format(reply.model, generated), terms or NO_TERMS
    if reply.stop_reason == _END_OF_K3_CALLS and reply.stop_reason not in terms.stops:
        # SGLang sets this stop string itself. It comes after all the calls, so it cuts nothing.
        reply = replace(reply, stop_reason=None)
    obstacle = _obstacle(reply, generated, terms, replayed)
    tokens = None if obstacle else generated
    own_tokens = None if replayed else tokens
    ended = own_tokens is not None and dialect is not None and dialect.end_token_of(own_tokens) is not None
    at_the_limit = reply.truncated or (used_up_its_limit(reply, terms) and not ended)
    loop = _loop(reply, own_tokens, at_the_limit, exchange)
    context = Circumstances(terms=terms, dialect=dialect, prompt_tail=prompt_tail, at_the_limit=at_the_limit, loop=loop)
    symptom = symptom_of(reply, _generation(reply, own_tokens, context), context)
    if symptom == "ok":
        return Verdict("ok", "none")
    if proof := _proof(symptom, reply, tokens, replayed, context):
        cause, sentence = proof
    else:
        obstacle = _absence(exchange) if obstacle is _NO_TOKENS and not rebuilt else obstacle
        lacking = obstacle or (_UNEXPLAINED if dialect else f"No format fits this model. {_GIVE_THE_FORMAT}")
        cause, sentence = "unknown", f"{_observation(symptom, reply, context)} {lacking}".lstrip()
    if cause != "unknown" or symptom in INFRASTRUCTURE:
        return Verdict(symptom, cause, sentence)
    # Thinking that the request hides is billed all the same.
    unaccounted = None if terms.hides_reasoning and not reply.usage.reasoning_tokens else unaccounted_tokens(reply)
    if unaccounted is not None:
        billed = reply.usage.completion_tokens
        sentence = f"About {unaccounted} of {billed} billed tokens are unaccounted for. {sentence}"
    return Verdict(symptom, "unknown", sentence, unaccounted)


def judge_attempt(attempt: Attempt, dialect: Format | None = None) -> Verdict:
    """Judge an attempt on all that its record holds."""
    if attempt.counted_as:
        symptom, cause = attempt.counted_as
        counted = {"symptom": symptom, "cause": cause, "evidence": _ONLY_COUNTED * (symptom != "ok")}
        return convert(counted, Verdict, "A recorded verdict")
    return judge(
        attempt.reply,
        attempt.generated,
        dialect,
        terms=attempt.terms,
        prompt_tail=attempt.prompt_tail,
        replayed=attempt.replayed,
        exchange=attempt.exchange,
        rebuilt=attempt.rebuilt,
    )


def judge_recording(
    recording: Recording, decoder: Decoder | None = None, dialect: Format | str | None = None
) -> Iterator[JudgedAttempt]:
    """Judge each attempt in turn. `decoder` reads the raw tokens that were not decoded when they were recorded."""
    given = format_named(dialect) if dialect and isinstance(dialect, str) else dialect or None
    info = recording.info
    chosen = given or recorded_dialect(info)
    for attempt in recording.attempts():
        reply = attempt.reply
        if attempt.segment and attempt.segment is not info:
            info = attempt.segment
            chosen = given or recorded_dialect(info)
        if decoder and reply.token_ids and attempt.generated is None:
            attempt.generated = decoder(reply.token_ids)
            if attempt.generated is None and _FOREIGN_TOKENS not in recording.notes:
                recording.notes.append(_FOREIGN_TOKENS)
        lacks_tail = attempt.prompt_tail is None and not (reply.text.strip() or reply.calls)
        if decoder and lacks_tail and (ids := reply.last_prompt_tokens(PROMPT_TAIL_TOKENS)):
            attempt.prompt_tail = decoder(ids)
        its_dialect = chosen or (None if reply.model else detect_format(info.model, attempt.generated))
        if attempt.unparsed and (its_dialect := its_dialect or detect_format(reply.model, attempt.generated)):
            read_unparsed(attempt, its_dialect)
        yield JudgedAttempt(attempt, judge_attempt(attempt, its_dialect))


def recorded_dialect(info: RunInfo) -> Format | None:
    """The format that was given, learned or chosen when the record was made."""
    if info.format:
        return convert(info.format, Format, "The recorded format")
    return format_named(info.dialect) if info.dialect else None


def _loop(reply: Reply, tokens: str | None, at_the_limit: bool, exchange: Callable[[], Exchange | None]) -> Loop | None:
    answered = bool(reply.calls or reply.text.strip())
    if reply.calls and (at_the_limit or not reply.calls[-1].arguments.endswith("}")) and is_broken(reply.calls[-1]):
        output = reply.calls[-1].arguments
    elif answered:
        output = reply.text if reply.calls else reply.reasoning + reply.text
    else:
        # A flood of special tokens is left out of the reply.
        output = reply.reasoning + reply.text or tokens or ""
    loop = endless_loop(output, at_the_limit=at_the_limit, answered=answered)
    if loop and answered and not at_the_limit:
        try:
            sent = exchange()
        except SwarmError:
            return loop  # A damaged request does not spoil the verdict on its reply.
        return None if sent and was_asked_for(loop, sent.request) else loop
    return loop


def _generation(reply: Reply, tokens: str | None, context: Circumstances) -> Generation | None:
    """What the model meant, unless the calls that seem lost are only misread."""
    if tokens is None or context.dialect is None:
        return None
    generation = reader_of(context.dialect).read(tokens, context.prompt_tail)
    doubtful = [call for call in generation.calls if not is_sound(call)]
    is_misread = undelivered(doubtful, reply.calls) if doubtful else False
    return (
        None if is_misread and not reader_of(context.dialect).accounts_for(tokens, context.prompt_tail) else generation
    )


def _proof(symptom: Symptom, reply: Reply, tokens: str | None, replayed: bool, context: Circumstances) -> Proof | None:
    if proof := shown_on_the_wire(symptom, reply, context):
        return proof
    if tokens is not None and context.dialect and replayed:
        proof = shown_by_the_reply(symptom, reply, context) or shown_by_a_replay(
            symptom, tokens, context.dialect, context
        )
    elif tokens is not None and context.dialect:
        proof = shown_by_tokens(symptom, reply, tokens, context.dialect, context)
    # The model's own mistake explains why a call was passed on as text.
    if proof and proof[0] in ("bad_call_id", "model_bad_arguments"):
        return proof
    proof = shown_in_the_text(symptom, reply, context) or proof or shown_by_the_reply(symptom, reply, context)
    if not proof and tokens and not replayed and symptom in NOTHING_DELIVERED:
        return shown_in_any_format(reply, tokens, context)
    return proof


def _observation(symptom: Symptom, reply: Reply, context: Circumstances) -> str:
    """What is wrong, where the symptom's name does not say."""
    if symptom == "leaked_marker":
        return f"The text holds {inline_code(context.marker_in_text(reply) or '')}."
    if symptom == "broken_call" and (fault := first_call_fault(reply, context)):
        return fault.sentence
    if symptom == "lost_call" and not reply.calls and context.expects_call(reply):
        return (
            f"The {'finish reason announces' if reply.promises_call else 'request demands'} a call, and none arrived."
        )
    return "The server says that it withheld the reply." if reply.was_filtered else ""


def _loaded(exchange: Callable[[], Exchange | None]) -> Exchange | None:
    try:
        return exchange()
    except SwarmError:
        return None


def _absence(exchange: Callable[[], Exchange | None]) -> str:
    """Why there are no raw tokens. It loads the attempt's bytes, so it waits until a cause stays unknown."""
    try:
        sent = exchange()
    except SwarmError:
        return _NO_TOKENS
    return (sent and why_no_tokens(sent)) or _NO_TOKENS


def _obstacle(reply: Reply, generated: str | None, terms: RequestTerms, replayed: bool) -> str | None:
    """Why the raw tokens cannot serve as evidence, and what would mend that."""
    if generated is not None and replayed:
        return None
    if terms.hides_reasoning and len(reply.token_ids or ()) != reply.usage.completion_tokens:
        return "With `include_reasoning: false` vLLM leaves out raw tokens. The request without it would settle it."
    if generated is None and reply.token_ids:
        return "The reply has raw tokens, but they were not decoded. Give the model's own --tokenizer."
    if generated is None:
        return _NO_TOKENS
    if reply.token_ids and len(reply.token_ids) < (reply.usage.completion_tokens or 0):
        return f"Only {len(reply.token_ids)} raw tokens arrived. The same request without streaming would settle it."
    words = (reply.reasoning or reply.text).split(maxsplit=_SAMPLE_WORDS)[:_SAMPLE_WORDS]
    if 2 * sum(word[:_SAMPLE_LETTERS] in generated for word in words) < len(words):
        return "The decoded tokens do not match the reply. Give the model's own --tokenizer."
    return None
