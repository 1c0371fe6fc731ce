"""The engines whose raw tokens swarm can get. docs/contributing.md shows how to add one."""

from typing import TYPE_CHECKING

from swarm.wire.apis import APIS
from swarm.wire.documents import parse
from swarm.wire.exchange import Exchange
from swarm.wire.token_sources.base import TokenSource
from swarm.wire.token_sources.llama_cpp import LlamaCppTokens
from swarm.wire.token_sources.ollama import OllamaTokens
from swarm.wire.token_sources.sglang import SglangTokens
from swarm.wire.token_sources.vllm import VllmTokens

if TYPE_CHECKING:
    from swarm.wire.client import Client

__all__ = ["DEFAULT_SOURCE", "TOKEN_SOURCES", "TokenSource", "identify", "why_no_tokens"]

TOKEN_SOURCES: list[type[TokenSource]] = [VllmTokens, SglangTokens, LlamaCppTokens, OllamaTokens]
DEFAULT_SOURCE: type[TokenSource] = VllmTokens
"""For a server that does not say what it is. A gateway may hide vLLM's `/version` and still pass its fields on."""


async def identify(client: "Client") -> tuple[TokenSource, str | None]:
    """Ask the server what it is. Returns its source of tokens, and its version if it said."""
    for kind in TOKEN_SOURCES:
        source = kind(client)
        if version := await source.version():
            return source, version
    return DEFAULT_SOURCE(client), None


def why_no_tokens(exchange: Exchange) -> str | None:
    """Why a reply has no raw tokens. None if the exchange shows only that the request did not ask for them."""
    if reason := next(filter(None, (source.why_no_tokens(exchange) for source in TOKEN_SOURCES)), None):
        return reason
    request = parse(exchange.request)
    for source in TOKEN_SOURCES:
        fields = source.asking(APIS[exchange.api])
        if fields and fields.items() <= request.items():
            return (
                f"The reply has no raw tokens, though the request has {source.engine}'s `{next(iter(fields))}`. A "
                "gateway stripped them, or the engine is another. A request straight to the engine would settle it."
            )
    return None
