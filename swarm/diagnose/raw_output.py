"""What the model generated, read by its format and held against the reply."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

from swarm.diagnose.calls import undelivered
from swarm.formats import Format, Generation, RawCall, reader_of
from swarm.wire import Reply, RequestTerms

_SAMPLE_WORDS = 12
_SAMPLE_LETTERS = 6


class Obstacle(StrEnum):
    """Why raw tokens cannot serve as evidence, and what would mend that."""

    ABSENT = "The reply has no raw tokens. `swarm run`, `swarm proxy` and `swarm isolate` ask the server for them."
    HIDDEN = "With `include_reasoning: false` vLLM leaves out raw tokens. The request without it would settle it."
    UNDECODED = "The reply has raw tokens, but they were not decoded. Give the model's own --tokenizer."
    PARTIAL = "Only some of the raw tokens arrived. The same request without streaming would settle it."
    MISMATCHED = "The decoded tokens do not match the reply. Give the model's own --tokenizer."


def obstacle_to(generated: str | None, reply: Reply, terms: RequestTerms) -> Obstacle | None:
    """None if `generated` is all that the model wrote for this reply."""
    if terms.hides_reasoning and len(reply.token_ids or ()) != reply.usage.completion_tokens:
        return Obstacle.HIDDEN
    if generated is None:
        return Obstacle.UNDECODED if reply.token_ids else Obstacle.ABSENT
    if reply.token_ids and len(reply.token_ids) < (reply.usage.completion_tokens or 0):
        return Obstacle.PARTIAL
    words = (reply.reasoning or reply.text).split(maxsplit=_SAMPLE_WORDS)[:_SAMPLE_WORDS]
    found = [word for word in words if word[:_SAMPLE_LETTERS] in generated]
    return Obstacle.MISMATCHED if 2 * len(found) < len(words) else None


@dataclass
class RawOutput:
    """Decoded raw tokens, with the reply that the server made of them."""

    text: str
    format: Format
    prompt_tail: str | None
    reply: Reply

    def up_to_the_stop_string(self) -> "RawOutput":
        """The server cuts the text there, but returns the rest of that step's tokens too."""
        stop = self.reply.stop_reason
        return replace(self, text=self.text[: max(0, self.text.find(stop))]) if isinstance(stop, str) else self

    @cached_property
    def generation(self) -> Generation:
        return reader_of(self.format).read(self.text, self.prompt_tail)

    @property
    def written_calls(self) -> list[RawCall]:
        calls = self.generation.calls
        return [call for call in calls[:-1] if not _is_noise(call)] + list(calls[-1:])

    @cached_property
    def missing_calls(self) -> list[RawCall]:
        """Those that did not arrive, or arrived changed."""
        return undelivered(self.written_calls, self.reply.calls)

    @cached_property
    def is_fully_read(self) -> bool:
        """What the format cannot read proves nothing against the model or the parser."""
        return reader_of(self.format).accounts_for(self.text, self.prompt_tail)

    @property
    def ends_the_turn(self) -> bool:
        return self.format.end_token_of(self.text) is not None

    @property
    def lost_whole_calls(self) -> list[RawCall]:
        """The missing calls that the model surely finished."""
        finished = (call for call in self.missing_calls if call.closed or (call.bad_id and self.ends_the_turn))
        return [call for call in finished if call.bad_id or call.is_whole or self.is_fully_read]

    @property
    def may_be_misread(self) -> bool:
        """Whether calls seem lost only because the format does not fit."""
        doubtful = [call for call in self.generation.calls if not (call.bad_id or call.is_whole)]
        return bool(doubtful and undelivered(doubtful, self.reply.calls)) and not self.is_fully_read

    @property
    def shows_where_thinking_ends(self) -> bool:
        """Whether that is proven, and not only the family's habit."""
        never_thinks = self.format.thinking is None
        return never_thinks or bool(self.prompt_tail) or reader_of(self.format).shows_thinking(self.text)


def _is_noise(call: RawCall) -> bool:
    """Whether it is only words that stand between the markers of a section and its first call."""
    return call.name is None and call.malformed and not call.closed and "{" not in call.arguments
