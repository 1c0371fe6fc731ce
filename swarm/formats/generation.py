"""What a model's raw output means."""

import msgspec

from swarm.wire import parse_arguments


class RawCall(msgspec.Struct, frozen=True, kw_only=True):
    """A call as the model wrote it."""

    name: str | None
    """None where the call does not say."""
    arguments: str
    """As JSON, if the model wrote them properly."""
    id: str | None = None
    bad_id: bool = False
    """The id lacks the shape that the server's parser needs."""
    closed: bool = True
    """The model wrote the call's end marker."""
    malformed: bool = False
    """It lacks another part that the format requires, so no parser need read it."""
    untyped: bool = False
    """Every value was written as text, and the server gives it a type from the tool's schema."""
    span: tuple[int, int] | None = None
    """From `calls_in`: where the call starts and ends in the text."""
    unmarked: bool = False
    """From `calls_in`: no markup frames it. It may be ordinary data, unless it names a tool that was offered."""

    @property
    def is_whole(self) -> bool:
        return self.closed and not self.malformed and parse_arguments(self.arguments) is not None


class Generation(msgspec.Struct, frozen=True, kw_only=True):
    """What the model meant by its raw output."""

    reasoning: str = ""
    closed_thinking: bool = False
    """The answer began outside the thinking: that was closed, or never open."""
    text: str = ""
    calls: tuple[RawCall, ...] = ()
    text_after_calls: str = ""
    """Text that follows a call, where the family's parser is known to leave it out. It is not part of `text`."""
