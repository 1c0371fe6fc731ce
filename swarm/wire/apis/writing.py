"""What the proxy needs in order to follow a stream as it passes, and to carry it on in the server's place."""

from abc import ABC, abstractmethod
from typing import Literal, TypeAlias

import msgspec

from swarm.wire.documents import Json
from swarm.wire.reply import ReceivedCall, Reply

Channel: TypeAlias = Literal["reasoning", "text"]
EventKind: TypeAlias = Literal["plain", "opening", "call", "ending", "last"]
"""An `opening` begins a block that has no words yet. An `ending` says how the reply ended. Nothing follows `last`."""


PLAIN_WORDS = rb'"(?:[^"\\<\[\]{\xe2\n]|\\["nt\\/]){0,40}+"'
"""A short JSON string with nothing in it that could begin markup."""
ANY_WORDS = rb'"(?:[^"\\\n]|\\.)*+"'


class EventParts(msgspec.Struct, gc=False):
    """What one event adds to a reply."""

    kind: EventKind = "plain"
    reasoning: str = ""
    text: str = ""
    ends_with_a_call: bool = False
    """An `ending` that brings a part of a call too."""

    @property
    def has_call(self) -> bool:
        return self.kind == "call" or self.ends_with_a_call


class StreamWriter(ABC):
    """Makes one valid stream of the events of several replies, and of words and calls that it is given."""

    @abstractmethod
    def note(self, event: Json) -> None:
        """Take account of an event that the client has been sent as it was."""

    @abstractmethod
    def forward(self, event: Json) -> list[Json]:
        """A server's event, fitted into the stream. What it says of the reply's ending is left out."""

    @abstractmethod
    def begin_reply(self) -> None:
        """The events that follow are those of another reply."""

    @abstractmethod
    def say(self, channel: Channel, words: str) -> list[Json]:
        """Add to the reasoning or the text."""

    @abstractmethod
    def call(self, call: ReceivedCall, original: Json) -> list[Json]:
        """Add a whole call. It keeps the other keys of `original`, which is the call as the server wrote it."""

    @abstractmethod
    def end(self, answer: Reply, unsent: list[Json]) -> list[Json]:
        """End as `answer` does. The usage and the like come from the server's `unsent` events."""

    @abstractmethod
    def sign_of_life(self) -> list[Json]:
        """Events that add nothing. Unlike comments, they reset a client's idle timer."""


def words(value: object) -> str:
    return value if isinstance(value, str) else ""
