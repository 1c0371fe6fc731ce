"""The facts about one reply. Each is worked out at most once, when first needed, so that a healthy reply is cheap."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import inf

import msgspec

from swarm.diagnose.call_faults import CallFault, first_call_fault
from swarm.diagnose.calls import is_broken, undelivered
from swarm.diagnose.history import last_task, words_of_the_prompt
from swarm.diagnose.markers import PLAIN_THINKING_TAGS, leaked_marker
from swarm.diagnose.mending import mended_call
from swarm.diagnose.raw_output import Obstacle, RawOutput, obstacle_to
from swarm.diagnose.repetition import Loop, asks_for_several, endless_loop, repeated_call, was_asked_for
from swarm.diagnose.schema import misfit
from swarm.diagnose.stray_calls import damaged_call, stray_call
from swarm.errors import SwarmError
from swarm.formats import Format, RawCall, reader_of
from swarm.formats.quoting import without_quotes
from swarm.record import Attempt
from swarm.wire import Exchange, ReceivedCall, Reply, RequestTerms, parse_arguments
from swarm.wire.reply import ShapeFault

# An answer as short as this may be a name or a number, which needs no full stop.
_SHORTEST_SENTENCE = 20
_BREAKS_OFF = re.compile(r"[\w,:;(\[{=+/&<\-\uff0c\u3001\uff1a]\Z")

_END_OF_THINKING = r"</(?:\w{2,20}:)?think>|<channel\|>|\[/THINK\]"
_ENDS_THE_PROMPT = re.compile(rf"(?:{_END_OF_THINKING})\s*+\Z")
# After a space, a closing tag that nothing opened is only a word.
_THINKING_IN_TEXT = re.compile(
    rf"\s*+<(reasoning|thought)>.*?</\1>|(?:\s*+[<\[].*?|.*?(?<! ))(?:{_END_OF_THINKING})", re.DOTALL
)
_BEFORE_AN_ANSWER = re.compile(rf"(?:{_END_OF_THINKING}|<\|channel\|>final<\|message\|>)\s*+[^<\s]")


@dataclass
class Facts:
    """The fields are the evidence. The properties are what follows from it."""

    attempt: Attempt
    reply: Reply
    terms: RequestTerms
    format: Format | None

    # The request

    @cached_property
    def exchange(self) -> Exchange | None:
        """The bytes, which are costly to load."""
        return loaded(self.attempt.exchange)

    @property
    def expects_call(self) -> bool:
        """Whether the server announced a call, or the request demanded one."""
        return self.reply.promises_call or (self.terms.tool_choice == "required" and self.reply.ended_normally)

    @property
    def prompt_closed_thinking(self) -> bool:
        """Whether the model began its turn with the thinking already behind it."""
        if not (tail := self.attempt.prompt_tail):
            return False
        by_format = self.format is not None and reader_of(self.format).prompt_state(tail) == "closes"
        return by_format or bool(_ENDS_THE_PROMPT.search(tail))

    # The raw tokens

    @cached_property
    def obstacle(self) -> Obstacle | None:
        is_of_a_replay = self.attempt.replayed and self.attempt.generated is not None
        return None if is_of_a_replay else obstacle_to(self.attempt.generated, self.reply, self.terms)

    @property
    def tokens(self) -> str | None:
        """All that the model generated for this very reply."""
        return None if self.attempt.replayed or self.obstacle else self.attempt.generated

    @cached_property
    def raw(self) -> RawOutput | None:
        if self.tokens is None or self.format is None:
            return None
        return RawOutput(self.tokens, self.format, self.attempt.prompt_tail, self.reply)

    @property
    def raw_of_a_replay(self) -> RawOutput | None:
        if not self.attempt.replayed or self.attempt.generated is None or self.format is None:
            return None
        return RawOutput(self.attempt.generated, self.format, self.attempt.prompt_tail, Reply())

    @cached_property
    def missing_calls(self) -> list[RawCall] | None:
        """The generated calls that arrived neither as written nor mended. None where the two cannot be compared."""
        is_unlike = self.reply.unknown_items or any(call.freeform for call in self.reply.calls)
        if is_unlike or self.raw is None or self.raw.may_be_misread:
            return None
        # A parser or a proxy that gives the values the schema's types has lost nothing.
        if self.raw.missing_calls and undelivered(list(map(self._mended, self.raw.written_calls)), self.reply.calls):
            return self.raw.missing_calls
        return []

    def _mended(self, written: RawCall) -> RawCall:
        if written.name is None or not written.arguments:
            return written
        call = mended_call(ReceivedCall("", written.name, written.arguments), self.terms)
        return msgspec.structs.replace(written, name=call.name, arguments=call.arguments)

    @property
    def misses_an_allowed_call(self) -> bool:
        return bool(self.missing_calls) and self.terms.tool_choice != "none"

    # The end of the reply

    @cached_property
    def at_the_limit(self) -> bool:
        """Every allowed token was used, and no end of the turn is known to be among them."""
        reply = self.reply
        # A server that went past the limit did not apply it.
        used_up = (reply.usage.completion_tokens or len(reply.token_ids or ())) == self.terms.limit
        return reply.truncated or (used_up and reply.stop_reason is None and not (self.raw and self.raw.ends_the_turn))

    @property
    def filled_the_context(self) -> bool:
        """Whether a truncated reply stopped short of its own limit, exactly where a context window would end."""
        prompt, generated = self.reply.usage.prompt_tokens, self.reply.usage.completion_tokens
        if self.reply.finish_reason in ("model_context_window_exceeded", "model_length"):
            return True
        # A round number of generated tokens is a limit of the server's own.
        if not prompt or generated is None or generated >= (self.terms.limit or inf) or _is_round(generated):
            return False
        return _is_round(prompt + generated) or _is_round(prompt + generated + 1)

    @property
    def is_unfinished(self) -> bool:
        """Whether a reply without calls lacks its end. A finished one may use up the limit by chance."""
        reply = self.reply
        if self.call_in_text is not None if reply.text else self.call_in_reasoning is not None:
            return False
        if not reply.text.strip():
            return not self.reasoning_is_the_requested_json
        lacks_end_token = self.raw is not None and not self.raw.may_be_misread and bool(reply.token_ids)
        return lacks_end_token or self.expects_call or _breaks_off(reply.text.strip())

    @cached_property
    def loop(self) -> Loop | None:
        """The repetition in which the output ends."""
        if loop := repeated_call(self.reply.calls):
            is_finished = self.reply.cut is None and not self.at_the_limit
            return None if is_finished and asks_for_several(last_task(self.terms), loop) else loop
        loop = endless_loop(self._last_output(), at_the_limit=self.at_the_limit, answered=self.reply.has_answer)
        if loop and self.reply.has_answer and not self.at_the_limit and self.exchange:
            return None if was_asked_for(loop, self.exchange.request) else loop
        return loop

    def _last_output(self) -> str:
        reply = self.reply
        if reply.calls:
            last = reply.calls[-1]
            is_open = self.at_the_limit or not last.arguments.endswith("}") or '}{"' in last.arguments
            return last.arguments if is_open and is_broken(last) else reply.text
        # Servers remove special tokens from a reply, so a flood of them shows only in the raw tokens.
        return reply.reasoning + reply.text or self.tokens or ""

    # The calls

    @property
    def lacks_call(self) -> bool:
        """False for a reply with an item of an unknown type, which may be a call."""
        return not (self.reply.unknown_items or any(call.name.strip() or call.freeform for call in self.reply.calls))

    @property
    def shape_faults(self) -> list[ShapeFault]:
        """Servers end a call that the request forced with `stop`, and clients expect that."""
        is_forced = self.terms.tool_choice == "required"
        return [fault for fault in self.reply.shape_faults if not (is_forced and fault is ShapeFault.STOP_AFTER_CALL)]

    @cached_property
    def call_fault(self) -> CallFault | None:
        return first_call_fault(self.reply, self.terms, as_written=self.missing_calls == [])

    @cached_property
    def call_in_text(self) -> str | None:
        """The name of a whole call that arrived as text."""
        return None if self._markup_was_asked_for else self.call_in(self.reply.text)

    @property
    def damaged_call_in_text(self) -> str | None:
        """The name of the tool, if the text is nothing but a call to it in JSON that cannot be read."""
        may_call = self.terms.tool_choice != "none" and not self.terms.wants_json
        return damaged_call(self.reply.text, self.terms.tools or ()) if may_call else None

    @cached_property
    def call_in_reasoning(self) -> str | None:
        return self.call_in(self.reply.reasoning)

    def call_in(self, text: str) -> str | None:
        """The name of a whole call in a text."""
        tools = self.terms.tools
        if not self.reply.calls and self.expects_call:
            # Nothing else can be the call, so even one in a fence counts.
            unfenced = text.strip().removeprefix("```json").removeprefix("```xml").strip("`")
            return stray_call(text, tools, self.format) or stray_call(unfenced, tools, self.format)
        if self._is_requested_json(text):
            return None
        may_call = self.terms.tool_choice != "none" and not self.reply.calls
        return stray_call(text, (tools or ()) if may_call else (), self.format)

    # The text and the reasoning

    @property
    def marker(self) -> str | None:
        """A control marker in the text that is not quoted as code, and not a part of what the request asked for."""
        return None if self._markup_was_asked_for else self._first_marker

    @cached_property
    def _first_marker(self) -> str | None:
        text, own = self.reply.text, self.format.control_markers if self.format else ()
        if not leaked_marker(text, own) or self._is_requested_json(text):
            return None
        return leaked_marker(without_quotes(text), own)

    @cached_property
    def _markup_was_asked_for(self) -> bool:
        """A client that declares no tools may teach the model a syntax, and read it from the text itself."""
        marker = self._first_marker
        if marker is None or (self.terms.tools and marker not in PLAIN_THINKING_TAGS):
            return False
        stem = re.split("[= ]", marker)[0]
        return any(stem in words for words in words_of_the_prompt(self.terms))

    @property
    def text_after_thinking(self) -> str | None:
        """What follows the thinking, where that came in the text, with its closing tag."""
        closed = _THINKING_IN_TEXT.match(without_quotes(self.reply.text))
        return self.reply.text[closed.end() :] if closed and not self.reply.reasoning.strip() else None

    @property
    def reasoning_is_the_requested_json(self) -> bool:
        if not self.terms.wants_json:
            return False
        try:
            value = msgspec.json.decode(self.reply.reasoning.strip().removeprefix("```json").strip("`"))
        except (ValueError, msgspec.DecodeError, RecursionError):
            return False
        return isinstance(value, dict | list) and misfit(value, self.terms.response_schema) is None

    @property
    def reasoning_goes_past_its_close(self) -> bool:
        """Whether it holds the end of the thinking, and text after that. After a space the marker is only a word."""
        plain = without_quotes(self.reply.reasoning)
        return any(plain[found.start() - 1 : found.start()] != " " for found in _BEFORE_AN_ANSWER.finditer(plain))

    def _is_requested_json(self, text: str) -> bool:
        return self.terms.wants_json and parse_arguments(text) is not None


def loaded(load_exchange: Callable[[], Exchange | None]) -> Exchange | None:
    """None for damaged bytes, which do not spoil the verdict on a reply that was read."""
    try:
        return load_exchange()
    except SwarmError:
        return None


def _is_round(tokens: int) -> bool:
    return tokens > 0 and (tokens % 512 == 0 or tokens % 1000 == 0)


def _breaks_off(text: str) -> bool:
    if text.startswith(('{"', "{\n", "{ ", "[{", '["', "[\n")):
        return parse_arguments(f'{{"answer": {text}}}') is None and not text.endswith(".")
    is_in_a_fence = text.count("```") % 2 == 1
    return is_in_a_fence or (len(text) >= _SHORTEST_SENTENCE and bool(_BREAKS_OFF.match(text[-1:])))
