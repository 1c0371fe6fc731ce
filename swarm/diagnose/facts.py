"""The facts about one reply. Each is worked out at most once, when first needed, so that a healthy reply is cheap."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import msgspec

from swarm.diagnose.call_faults import CallFault, first_call_fault
from swarm.diagnose.calls import is_broken
from swarm.diagnose.markers import leaked_marker
from swarm.diagnose.raw_output import Obstacle, RawOutput, obstacle_to
from swarm.diagnose.repetition import Loop, endless_loop, was_asked_for
from swarm.diagnose.schema import misfit
from swarm.diagnose.stray_calls import stray_call
from swarm.errors import SwarmError
from swarm.formats import Format, RawCall, reader_of
from swarm.formats.quoting import without_quotes
from swarm.wire import Exchange, Reply, RequestTerms, parse_arguments

# An answer as short as this may be a name or a number, which needs no full stop.
_SHORTEST_SENTENCE = 20
_BREAKS_OFF = re.compile(r"[\w,:;(\[{=+/&<\-\uff0c\u3001\uff1a]\Z")

_END_OF_THINKING = r"</(?:\w{2,20}:)?think>|<channel\|>|\[/THINK\]"
_ENDS_THE_PROMPT = re.compile(rf"(?:{_END_OF_THINKING})\s*+\Z")
_BEFORE_AN_ANSWER = re.compile(rf"(?:{_END_OF_THINKING}|<\|channel\|>final<\|message\|>)\s*+[^<\s]")


@dataclass(kw_only=True)
class Facts:
    """The fields are the evidence, as in `Attempt`. The properties are what follows from it."""

    reply: Reply
    terms: RequestTerms
    format: Format | None
    generated: str | None
    replayed: bool
    prompt_tail: str | None
    load_exchange: Callable[[], Exchange | None]

    # The request

    @cached_property
    def exchange(self) -> Exchange | None:
        """The bytes, which are costly to load."""
        return loaded(self.load_exchange)

    @property
    def expects_call(self) -> bool:
        """Whether the server announced a call, or the request demanded one."""
        return self.reply.promises_call or (self.terms.tool_choice == "required" and self.reply.ended_normally)

    @property
    def prompt_closed_thinking(self) -> bool:
        """Whether the model began its turn with the thinking already behind it."""
        if not self.prompt_tail:
            return False
        by_format = self.format is not None and reader_of(self.format).prompt_state(self.prompt_tail) == "closes"
        return by_format or bool(_ENDS_THE_PROMPT.search(self.prompt_tail))

    # The raw tokens

    @cached_property
    def obstacle(self) -> Obstacle | None:
        is_of_a_replay = self.replayed and self.generated is not None
        return None if is_of_a_replay else obstacle_to(self.generated, self.reply, self.terms)

    @property
    def tokens(self) -> str | None:
        """All that the model generated for this very reply."""
        return None if self.replayed or self.obstacle else self.generated

    @cached_property
    def raw(self) -> RawOutput | None:
        if self.tokens is None or self.format is None:
            return None
        return RawOutput(self.tokens, self.format, self.prompt_tail, self.reply)

    @property
    def raw_of_a_replay(self) -> RawOutput | None:
        if not self.replayed or self.generated is None or self.format is None:
            return None
        return RawOutput(self.generated, self.format, self.prompt_tail, Reply())

    @cached_property
    def missing_calls(self) -> list[RawCall] | None:
        """The generated calls that did not arrive as written. None where the two cannot be compared."""
        is_unlike = self.reply.unknown_items or any(call.freeform for call in self.reply.calls)
        return None if is_unlike or self.raw is None or self.raw.may_be_misread else self.raw.missing_calls

    # The end of the reply

    @cached_property
    def at_the_limit(self) -> bool:
        """Every allowed token was used, and no end of the turn is known to be among them."""
        reply = self.reply
        # A server that went past the limit did not apply it.
        used_up = (reply.usage.completion_tokens or len(reply.token_ids or ())) == self.terms.limit
        return reply.truncated or (used_up and reply.stop_reason is None and not (self.raw and self.raw.ends_the_turn))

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
        answered = bool(self.reply.calls or self.reply.text.strip())
        loop = endless_loop(self._last_output(answered), at_the_limit=self.at_the_limit, answered=answered)
        may_be_meant = loop and answered and not self.at_the_limit
        return None if loop and may_be_meant and self.exchange and was_asked_for(loop, self.exchange.request) else loop

    def _last_output(self, answered: bool) -> str:
        reply = self.reply
        if reply.calls:
            last = reply.calls[-1]
            is_open = (self.at_the_limit or not last.arguments.endswith("}")) and is_broken(last)
            return last.arguments if is_open else reply.text
        # A flood of special tokens is left out of the reply.
        return reply.reasoning + reply.text or self.tokens or ""

    # The calls

    @property
    def lacks_call(self) -> bool:
        """An item that cannot be read may be the call."""
        return not (self.reply.unknown_items or any(call.name.strip() or call.freeform for call in self.reply.calls))

    @cached_property
    def call_fault(self) -> CallFault | None:
        return first_call_fault(self.reply, self.terms, as_written=self.missing_calls == [])

    @cached_property
    def call_in_text(self) -> str | None:
        """The name of a whole call that arrived as text."""
        return self.call_in(self.reply.text)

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

    @cached_property
    def marker(self) -> str | None:
        """A control marker in the text that is neither quoted as code nor inside the JSON that was asked for."""
        text, own = self.reply.text, self.format.control_markers if self.format else ()
        if not leaked_marker(text, own) or self._is_requested_json(text):
            return None
        return leaked_marker(without_quotes(text), own)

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


def _breaks_off(text: str) -> bool:
    if text.startswith(('{"', "{\n", "{ ", "[{", '["', "[\n")):
        return parse_arguments(f'{{"answer": {text}}}') is None and not text.endswith(".")
    is_in_a_fence = text.count("```") % 2 == 1
    return is_in_a_fence or (len(text) >= _SHORTEST_SENTENCE and bool(_BREAKS_OFF.match(text[-1:])))
