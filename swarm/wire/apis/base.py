"""All that differs between one API and another."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import ClassVar

import msgspec

from replay_formats import BodyForm, Conversation, ReplayFormat, RequestOptions, build_body
from swarm.wire.apis.writing import EventParts, StreamWriter
from swarm.wire.documents import Json, member, parse, parse_event
from swarm.wire.reply import ReceivedCall, Reply
from swarm.wire.terms import RequestTerms


class WireApi(ABC):
    """A route, and how its replies are read."""

    name: ClassVar[str]
    """What flags, plans and records call it."""
    title: ClassVar[str]
    route: ClassVar[str]
    """The path below `/v1`."""
    limit_fields: ClassVar[tuple[str, ...]]
    """The request's fields that limit a reply's tokens, the usual one first."""
    signature: ClassVar[re.Pattern[bytes] | None] = None
    """Finds what only this API's replies hold."""

    @abstractmethod
    def assemble(self, payloads: list[bytes], reply: Reply) -> tuple[bool, int]:
        """Fill in `reply` from its events, or its one body. Returns whether it ended, and how many were unreadable."""

    @abstractmethod
    def decode_terms(self, request: bytes) -> RequestTerms:
        """It may raise whatever decoding JSON raises."""

    def read_terms(self, request: bytes) -> RequestTerms | None:
        """What the request asked for, or None if it cannot be read."""
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            return self.decode_terms(request)
        # JavaScript clients send half a surrogate pair after cutting a string, and msgspec refuses that.
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            if document := parse(request):
                return self.decode_terms(json.dumps(document, ensure_ascii=False).encode(errors="replace"))
        return None

    def headers(self, key: str | None) -> dict[str, str]:
        """What a request needs besides the bearer key."""
        return {}

    def echoes(self, reply: bytes) -> Iterator[re.Match[bytes]]:
        """Where a reply repeats its request, as named groups. A record stores those parts once."""
        return iter(())

    def with_limit(self, request: Json, limit: int) -> Json:
        """The same request with another limit on its reply."""
        names = [name for name in self.limit_fields if request.get(name) is not None] or self.limit_fields[:1]
        return request | dict.fromkeys(names, limit)


class AgentApi(WireApi):
    """An API that takes a conversation and tools. The proxy can also write its replies."""

    form: ClassVar[BodyForm]
    writer: ClassVar[type[StreamWriter]]
    usual_events: ClassVar[Mapping[str, re.Pattern[bytes]]]
    """For `reasoning`, `text` and `call`: a whole event that only adds a token. Group 1 is its raw token ids."""
    last_line: ClassVar[bytes] = b""
    """What follows a stream's events."""
    output_count: ClassVar[str] = "output_tokens"
    """The key of the generated tokens in `usage`."""
    stop_fields: ClassVar[tuple[str, ...]] = ("stop", "stop_token_ids")
    default_limit: ClassVar[int | None] = None
    """Set where a request must have a limit."""
    stores_replies: ClassVar[bool] = False
    """A request may build on an earlier reply that the server kept."""
    takes_bad_words: ClassVar[bool] = False
    streams_own_ids: ClassVar[bool] = False
    """vLLM makes up the ids of streamed calls, in place of the model's."""

    def build_body(self, conversation: Conversation, replay: ReplayFormat, options: RequestOptions) -> Json:
        return build_body(conversation, replay, options, self.form)

    @abstractmethod
    def is_whole(self, reply: Json) -> bool:
        """Whether a unary reply is a finished one. Anything else must not be given a clean end."""

    @abstractmethod
    def as_stream(self, reply: Json, request: Json) -> bytes:
        """The events of a whole reply to the client's streaming request."""

    @abstractmethod
    def error_event(self, error: Json) -> Json:
        """The event that carries an error once a stream's status has been sent."""

    @abstractmethod
    def parts_of(self, event: Json) -> EventParts:
        """What an event adds to its reply."""

    def read_event(self, event: bytes) -> EventParts:
        """The same for an event as it came. This runs for every token."""
        return self.parts_of(parse_event(event))

    @abstractmethod
    def calls_as_written(self, documents: list[Json]) -> dict[str, Json]:
        """The calls in a unary reply or in events, by their ids."""

    @abstractmethod
    def with_answer(self, document: Json, before: Reply, answer: Reply) -> Json:
        """The unary reply `document`, which reads as `before`, changed only so far that it reads as `answer`."""

    def whole_reply(self, text: str, calls: list[ReceivedCall], reasoning: str = "") -> Json:
        """A unary reply with nothing but these."""
        ending = "tool_calls" if calls else "stop"
        answer = Reply(reasoning=reasoning, text=text, calls=calls, chat_finish_reason=ending)
        return self.with_answer({}, Reply(), answer)

    def add_usage(self, document: Json, tokens: int) -> bool:
        """Add generated tokens to the usage in a reply or an event. Returns whether it has one."""
        usage = member(document, "usage") or member(member(document, "response"), "usage")
        counts = [key for key in (self.output_count, "total_tokens") if isinstance(usage.get(key), int)]
        usage |= {key: usage[key] + tokens for key in counts}
        return bool(counts)

    def as_chat(self, request: Json) -> Json | None:
        """For an API without raw tokens: a Chat Completions request that should give the same prompt."""
        return None
