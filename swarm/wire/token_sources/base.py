"""How an engine gives up the tokens behind a reply."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

from swarm.wire.apis import WireApi
from swarm.wire.documents import Json
from swarm.wire.exchange import Exchange
from swarm.wire.memory import Memory
from swarm.wire.reply import Reply
from swarm.wire.token_sources.carrying import carries_over

if TYPE_CHECKING:
    from swarm.wire.client import Client


class _HasStatus(Protocol):
    @property
    def status(self) -> int | None: ...


Sent = TypeVar("Sent", bound=_HasStatus)


class RawText(NamedTuple):
    """What a model wrote, markers included, from an engine that gives tokens as text."""

    generated: str
    prompt: str | None = None


class ServedTemplate(NamedTuple):
    text: str
    special_tokens: dict[str, str]


class AddedKeys(NamedTuple):
    """Where asking for raw tokens puts them in a reply, or in each event of a stream."""

    top: tuple[str, ...] = ()
    """On Responses, these are keys of the response object, which an event holds under `response`."""
    choice: tuple[str, ...] = ()
    filled_by: tuple[str, ...] = ()
    """The fields with which a client itself asks for something under these keys."""

    def are_used_by(self, request: Json) -> bool:
        return any(map(request.get, self.filled_by))


class TokenSource(ABC):
    """One server's raw tokens. Each method gives None where the server does not tell."""

    engine: ClassVar[str]
    hangs_up_as: ClassVar[str | None] = None
    """The `Server` header of an engine that closes connections which it has promised to keep."""
    replays_unparsed: ClassVar[bool] = False
    """Whether a reply's own tokens may lack markers, which `replay_unparsed` then shows."""
    carried_fields: ClassVar[frozenset[str]] = frozenset()
    """The fields that mean the same on `/v1/completions` as in a conversation's request."""
    spent_fields: ClassVar[frozenset[str]] = frozenset()
    """The engine's own fields that only shape the prompt, or how the reply is delivered."""
    keys_by_api: ClassVar[Mapping[str, AddedKeys]] = {}
    """What `asking` adds to a reply."""

    def __init__(self, client: "Client") -> None:
        self.client = client
        self.memory = Memory[Any]()
        """What the server has told of its models."""

    def using(self, client: "Client") -> Self:
        """A view that sends its queries with another client, and shares all that this one learns."""
        view = copy.copy(self)
        view.client = client
        return view

    @abstractmethod
    async def version(self) -> str | None:
        """The engine's version, or None if the server is not this engine."""

    @classmethod
    @abstractmethod
    def asking(cls, api: WireApi) -> Json:
        """The fields that make a reply bring its tokens. Without any, evidence can only come from a replay."""

    @classmethod
    def added_keys(cls, api: WireApi) -> AddedKeys:
        return cls.keys_by_api.get(api.name, AddedKeys())

    @classmethod
    def has_tokens_for(cls, request: bytes) -> bool:
        """False for a request on which `asking` is in vain. Its evidence comes from a unary replay."""
        return True

    @classmethod
    def why_no_tokens(cls, exchange: Exchange) -> str | None:
        """For a reply that shows itself to be this engine's: what kept its tokens back, and what would help."""
        return None

    async def deliver(self, send: Callable[[], Awaitable[Sent]]) -> Sent:
        """Send one request. Override it for an engine that loses requests before it has read them."""
        return await send()

    def token_ids(self, exchange: Exchange, reply: Reply) -> list[int] | None:
        """The generated tokens. Override it for an engine that puts them where `assemble` does not look."""
        return reply.token_ids

    async def written(self, exchange: Exchange, reply: Reply) -> RawText | None:
        """The generated tokens of a reply that has no ids."""
        return None

    async def with_token_names(self, exchange: Exchange) -> Exchange:
        """A unary reply whose logprobs give each token's text, where the engine leaves some blank."""
        return exchange

    async def replay_unparsed(self, request: Json) -> tuple[Reply, RawText] | None:
        """Generate again for a Chat Completions request, past the tool parser."""
        return None

    async def decode(self, token_ids: Sequence[int], model: str | None) -> str | None:
        """The text of tokens, markers included."""
        return None

    async def encode(self, text: str, model: str | None) -> list[int] | None:
        """The tokens of a text, with nothing added."""
        return None

    async def count_arrived(self, exchange: Exchange, reply: Reply) -> int | None:
        """How many tokens the reply's reasoning and text have."""
        tokens = await self.encode(reply.reasoning + reply.text, reply.model)
        return None if tokens is None else len(tokens)

    def template(self) -> ServedTemplate | None:
        """The Jinja chat template, if the server gave it along with its version."""
        return None

    async def render(self, api: WireApi, request: Json) -> list[int] | None:
        """The prompt that a request should give, without generating anything."""
        return None

    async def prompt_text(self, request: Json) -> str | Exchange | None:
        """The prompt of a Chat Completions request as text, or else the query that failed."""
        return None

    @classmethod
    def completing(cls, request: Json, prompt: list[int], limit: int, least: int = 0) -> Json | None:
        """A Completions request for at least `least` raw tokens after `prompt`, with the fields that carry over."""
        if not cls.carried_fields:
            return None
        carried = {key: value for key, value in request.items() if key in cls.carried_fields and value is not None}
        # The route's own default limit is 16 tokens, so one is always sent.
        asked = {"prompt": prompt, "max_tokens": limit, "skip_special_tokens": False}
        return carried | asked | ({"min_tokens": least} if least else {})

    @classmethod
    def continuing(cls, request: Json, prompt: list[int], limit: int, least: int = 0) -> Json | None:
        """Like `completing`, but None unless all that `request` means is known to carry over."""
        is_whole = carries_over(request, cls.carried_fields | cls.spent_fields)
        return cls.completing(request, prompt, limit, least) if is_whole else None

    @classmethod
    def shows_deltas(cls, api: WireApi) -> bool:
        """Whether a stream shows how many tokens each of its deltas held."""
        return False
